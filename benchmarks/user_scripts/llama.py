"""A user's script for `benchmarks/llama.py`: a Llama reads prompts, and decodes with a cache.

python benchmarks/user_scripts/llama.py [--tiny]
"""

import sys

import torch
from transformers import LlamaConfig, LlamaForCausalLM

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
STEPS = 32


def model_and_prompts(tiny: bool):
    width, heads, layers, words = (128, 4, 2, 512) if tiny else (2048, 32, 16, 128256)
    config = LlamaConfig(
        vocab_size=words,
        hidden_size=width,
        intermediate_size=4 * width,
        num_hidden_layers=layers,
        num_attention_heads=heads,
        num_key_value_heads=heads // 4,
        max_position_embeddings=131072,
        rms_norm_eps=1e-5,
        tie_word_embeddings=True,
    )
    torch.manual_seed(0)
    with torch.device(DEVICE):
        model = LlamaForCausalLM._from_config(config, dtype=torch.bfloat16).eval()
        return model, [torch.randint(words, size) for size in ((4, 64 if tiny else 2048), (1, 128))]


def decode(model, prompt, forced=None):
    """The logits after the prompt and each step. `forced` are logits whose choices it follows."""
    logits, cache, tokens = [], None, prompt
    for step in range(1 + STEPS):
        result = model(tokens, past_key_values=cache, logits_to_keep=1)
        logits.append(result.logits.float())
        cache, tokens = result.past_key_values, (forced or logits)[step].argmax(-1)
    return logits


@torch.no_grad()
def main() -> None:
    model, prompts = model_and_prompts("--tiny" in sys.argv)
    for _ in range(8):
        model(prompts[0], logits_to_keep=1)
    decode(model, prompts[1])


if __name__ == "__main__":
    main()

"""A user's script for `benchmarks/capture.py`: it runs one of transformers' models, unchanged.

    python benchmarks/user_scripts/models.py NAME cpu|cuda [--random]

With `--random` nothing is downloaded. As it exits, it prints its peak memory.
"""

import atexit
import resource
import sys

import torch
import transformers as hf

NAME, DEVICE, RANDOM = sys.argv[1], sys.argv[2], "--random" in sys.argv
DTYPE = torch.bfloat16 if DEVICE == "cuda" else torch.float32
BATCH = 32 if DEVICE == "cuda" else 2


def load(kind, config, name=None):
    if name and not RANDOM:
        return kind.from_pretrained(name, dtype=DTYPE).to(DEVICE)
    with torch.device(DEVICE):
        return kind.from_config(config, dtype=DTYPE).eval()


def classify(config, name):
    model = load(hf.AutoModelForImageClassification, config, name)
    model(pixel_values=torch.randn(BATCH, 3, 224, 224, device=DEVICE, dtype=DTYPE))


def generate(config, name=None, prompt=(1, 64), steps=4):
    model = load(hf.AutoModelForCausalLM, config, name)
    tokens = torch.randint(3, model.config.vocab_size, prompt, device=DEVICE)
    model.generate(tokens, min_new_tokens=steps, max_new_tokens=steps, do_sample=False)


def llama():
    """SmolLM2 on a CPU, and the size of Llama 3.2 1B on a GPU."""
    if DEVICE == "cpu":
        return generate(None, "HuggingFaceTB/SmolLM2-135M-Instruct")
    sizes = {"hidden_size": 2048, "intermediate_size": 8192, "num_hidden_layers": 16}
    config = hf.LlamaConfig(
        **sizes, vocab_size=128256, num_key_value_heads=8, tie_word_embeddings=True
    )
    return generate(config, prompt=(4, 2048))


def mixtral():
    sizes = {"hidden_size": 512, "intermediate_size": 1024, "num_hidden_layers": 8}
    generate(hf.MixtralConfig(**sizes, num_attention_heads=8, num_key_value_heads=2))


def mamba():
    """The size of Mamba 130M."""
    generate(hf.MambaConfig(num_hidden_layers=24), prompt=(1, 32))


@atexit.register
def print_peaks():
    host = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss << 10
    print("peak bytes:", torch.cuda.max_memory_allocated() if DEVICE == "cuda" else host)


MODELS = {
    "llama": llama,
    "vit": lambda: classify(hf.ViTConfig(), "google/vit-base-patch16-224"),
    "resnet": lambda: classify(hf.ResNetConfig(), "microsoft/resnet-50"),
    "mixtral": mixtral,
    "mamba": mamba,
}
torch.manual_seed(0)
with torch.no_grad():
    MODELS[NAME]()

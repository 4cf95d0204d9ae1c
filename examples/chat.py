"""A small real language model answers a question. Nothing in here knows of kettle."""

import sys
import time

from transformers import AutoModelForCausalLM, AutoTokenizer

NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"

tokenizer = AutoTokenizer.from_pretrained(NAME)
model = AutoModelForCausalLM.from_pretrained(NAME)
if "--fast" in sys.argv:
    import fast_chat

    fast_chat.apply(model)

messages = [{"role": "user", "content": "Why does a kettle whistle?"}]
prompt = tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_tensors="pt")
started = time.perf_counter()
[tokens] = model.generate(**prompt, max_new_tokens=32, do_sample=False)
seconds = time.perf_counter() - started
answer = tokens[prompt["input_ids"].shape[1] :]
print(tokenizer.decode(answer))
print(f"{len(answer) / seconds:.1f} tokens a second")

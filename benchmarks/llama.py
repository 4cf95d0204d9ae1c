"""A Llama as it is, under torch.compile, with Liger's kernels, and after `kettle optimize`.

python -m benchmarks.llama --out FOLDER [--tiny]

The model has the size of Llama 3.2 1B, with random weights in bf16. A call reads a prompt as
`generate` does: it fills a cache, and gives the last token's logits. Liger is the package
`liger-kernel`. It needs a GPU, but for --tiny, which tries the same steps on a small model.
If FOLDER holds the package of an earlier run, that is timed.
"""

import argparse
import copy
import importlib
import statistics
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import torch
from transformers.models.llama import modeling_llama

from benchmarks.user_scripts.llama import DEVICE, STEPS, decode, model_and_prompts

SCRIPT = Path(__file__).parent / "user_scripts" / "llama.py"
PACKAGE = "fast_llama"
ROUNDS, ROUND_S = 30, 0.06


def optimize(folder: Path, tiny: bool) -> None:
    if (folder / "package").is_dir():
        return
    # The top problem is the decoder layer, which holds all the others.
    script = [SCRIPT, "--out", folder, "--top", "1", "--", *["--tiny"] * tiny]
    for arguments in (["capture", *script], ["optimize", folder, "--name", PACKAGE]):
        started = time.perf_counter()
        subprocess.run([sys.executable, "-m", "kettle", *arguments], check=True)
        print(f"kettle {arguments[0]} took {time.perf_counter() - started:.0f} s.", flush=True)


def patched(model, apply):
    """A copy with `apply`, and a function that gives what calls it the same rotary embedding.

    Liger and a package replace names in transformers' module, which the other models must not see.
    """
    model = copy.deepcopy(model)
    with mock.patch.dict(vars(modeling_llama)):
        apply(model)
        rotary = modeling_llama.apply_rotary_pos_emb

    def with_rotary(forward):
        def call(*args, **kwargs):
            before = modeling_llama.apply_rotary_pos_emb
            modeling_llama.apply_rotary_pos_emb = rotary
            try:
                return forward(*args, **kwargs)
            finally:
                modeling_llama.apply_rotary_pos_emb = before

        return call

    return model, with_rotary


def with_liger(model):
    from liger_kernel.transformers import apply_liger_kernel_to_llama as apply

    model, with_rotary = patched(model, lambda m: apply(model=m, fused_linear_cross_entropy=False))
    return with_rotary(model)


def compiled(model):
    # A function of its own, so that no two contenders share what Dynamo keeps.
    def call(*args, **kwargs):
        return model(*args, **kwargs)

    call.__code__ = call.__code__.replace()
    return torch.compile(call, dynamic=False)


def warm_up(contenders, prompts) -> None:
    for prompt in prompts:
        for model in contenders.values():
            model(prompt, logits_to_keep=1)


def mean_ms(model, prompt) -> float:
    """Of the calls in one round, each from an idle device to an idle device."""
    started, calls = time.perf_counter(), 0
    while (spent_s := time.perf_counter() - started) < ROUND_S:
        model(prompt, logits_to_keep=1)
        torch.get_device_module(DEVICE).synchronize()
        calls += 1
    return 1e3 * spent_s / calls


def time_in_turns(contenders, prompt) -> None:
    times_ms = {name: [] for name in contenders}
    for number in range(1 + ROUNDS):
        for name in list(contenders)[:: -1 if number % 2 else 1]:
            contenders[name](prompt, logits_to_keep=1)
            torch.get_device_module(DEVICE).synchronize()
            times_ms[name] += [mean_ms(contenders[name], prompt)] if number else []
    print(f"\n{len(prompt)} x {prompt.shape[1]} tokens: the median of {ROUNDS} rounds (quartiles)")
    for name, each in times_ms.items():
        low, middle, high = statistics.quantiles(each)
        print(f"  {name:24} {middle:6.2f} ms ({low:.2f} to {high:.2f})", flush=True)
    others = [name for name in times_ms if not name.startswith("ours")]
    fastest = min(others, key=lambda name: statistics.median(times_ms[name]))
    for ours, other in (("ours", fastest), ("ours and torch.compile", "torch.compile")):
        if ours in times_ms:
            ratios = [b / a for a, b in zip(times_ms[ours], times_ms[other], strict=True)]
            low, middle, high = statistics.quantiles(ratios)
            print(f"  {other} over {ours}: {middle:.3f} ({low:.3f} to {high:.3f})", flush=True)


def compare_logits(original, ours, prompt) -> None:
    """The same model in fp32 shows how much of a difference is bf16's own rounding."""
    expected = decode(original, prompt)
    exact = decode(copy.deepcopy(original).float(), prompt, expected)
    got = decode(ours, prompt, expected)

    def error(first, second):
        return max(float((a - b).norm() / b.norm()) for a, b in zip(first, second, strict=True))

    same = sum(bool(a.argmax() == b.argmax()) for a, b in zip(got, expected, strict=True))
    print(
        f"\nLogits after the prompt and {STEPS} steps with a cache, the largest relative error:\n"
        f"  ours from the original {error(got, expected):.2e}; from fp32, ours "
        f"{error(got, exact):.2e} and the original {error(expected, exact):.2e}\n"
        f"  the same next token in {same} of {len(got)}",
        flush=True,
    )
    if not error(got, exact) <= 1.5 * error(expected, exact):
        raise SystemExit("The logits do not agree.")


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("runs/llama"))
    parser.add_argument("--tiny", action="store_true")
    given = parser.parse_args()
    with ThreadPoolExecutor() as threads:
        optimized = threads.submit(optimize, given.out, given.tiny)
        model, prompts = model_and_prompts(given.tiny)
        contenders = {"eager": model, "torch.compile": compiled(copy.deepcopy(model))}
        if DEVICE == "cuda":
            contenders["Liger"] = with_liger(model)
        warm_up(contenders, prompts)
        optimized.result()
    sys.path.insert(0, str(given.out / "package"))
    package = importlib.import_module(PACKAGE)
    ours, with_rotary = patched(model, package.apply)
    contenders["ours"] = with_rotary(ours)
    contenders["ours and torch.compile"] = with_rotary(compiled(ours))
    compare_logits(model, contenders["ours"], prompts[1])
    print("  calls of our kernels:", {name: each.calls for name, each in package.kernels.items()})
    warm_up(contenders, prompts)

    name = torch.cuda.get_device_name() if DEVICE == "cuda" else "CPU"
    print(f"\n{name}, PyTorch {torch.__version__}")
    for prompt in prompts:
        time_in_turns(contenders, prompt)


if __name__ == "__main__":
    main()

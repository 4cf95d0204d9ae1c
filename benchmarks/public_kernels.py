"""The main kernel of each of our candidates beside the best public kernels for the same step.

python -m benchmarks.public_kernels [--peers FOLDER]

Each contender solves the whole problem, so that its result can be compared with ours, and PyTorch's
profiler times its kernels. mamba_ssm's `selective_scan_cuda` must be installed, or lie in FOLDER.
It needs a GPU.
"""

import argparse
import functools
import re
import statistics
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention

from benchmarks.published import at_the_centre
from kettle.build.builder import Builder
from kettle.judge.extensions import Extensions
from kettle.problems.loading import DTYPES, Problem
from kettle.problems.sizes import Sizes
from kettle.problems.source import find_problem, without_workloads
from kettle.settings import cache_folder

KERNELS = Path(__file__).parent.parent / "kernels"
CALLS = 15
ATTENTION = r"sdpa|fmha|flash|split_heads|attend_in_tiles"
BACKENDS = {
    "cuDNN's attention": SDPBackend.CUDNN_ATTENTION,
    "FlashAttention 2": SDPBackend.FLASH_ATTENTION,
    "Memory-efficient attention": SDPBackend.EFFICIENT_ATTENTION,
}


def mamba(layer, x):
    """It wants time as the last dimension, which the projections can give for nothing."""
    import selective_scan_cuda

    u = x.mT.contiguous()
    step, write, read = (
        torch.bmm(each.weight.expand(len(u), -1, -1), u)
        for each in (layer.proj_delta, layer.proj_B, layer.proj_C)
    )
    rate, bias = -layer.A_log.float().exp(), layer.proj_delta.bias.float()
    return selective_scan_cuda.fwd(
        u, step, rate, write[:, None], read[:, None], layer.D.float(), None, bias, True
    )[0].mT


def cross_attention(backend, layer, x_query, x_kv):
    q = layer.rotate(layer.heads(layer.q_proj(x_query)))
    k = layer.rotate(layer.heads(layer.k_proj(x_kv)))
    with sdpa_kernel(backend):
        mixed = scaled_dot_product_attention(q, k, layer.heads(layer.v_proj(x_kv)))
    return layer.out_proj(mixed.transpose(1, 2).flatten(2))


def mla_attention(backend, _, q, latent, *weights):
    k, v = ((latent @ each.flatten(1)).view(q.shape).transpose(1, 2) for each in weights)
    with sdpa_kernel(backend):
        return scaled_dot_product_attention(q.transpose(1, 2), k, v, is_causal=True).transpose(1, 2)


def cublas(_, hidden, w_down, *weights):
    return hidden @ w_down @ torch.cat(weights, dim=1)


def with_each_backend(solve):
    return {name: functools.partial(solve, backend) for name, backend in BACKENDS.items()}


# For each problem, the names of the kernels that are compared, and the public contenders.
STEPS = {
    "selective_scan": (r"\bscan<|selective_scan_fwd", {"mamba_ssm's scan": mamba}),
    "rope_cross_attention": (ATTENTION, with_each_backend(cross_attention)),
    "mla_attention": (ATTENTION, with_each_backend(mla_attention)),
    "mla_expansion": (r"gemm|nvjet|split_rows|multiply_tiles", {"cuBLAS": cublas}),
}
ROWS = [("selective_scan:medium", "fp32")] + [
    (f"{name}:production", precision) for name in STEPS for precision in ("fp32", "bf16")
]


def build_with_kettle() -> None:
    """`load_inline` then takes seconds, and not a minute."""
    arch = "sm_{}{}".format(*torch.cuda.get_device_capability())
    Extensions(lambda spec: Builder(cache_folder()).build(spec, "", arch), count_calls=False)


def import_candidate(path: Path, **names) -> dict:
    names["__file__"] = str(path)
    exec(path.read_text(), names)
    return names


def device_us(call, pattern: str) -> tuple[float, float]:
    """The medians for the kernels that match, and for all, with a cold L2 cache."""
    flush, samples = torch.empty(1 << 27, dtype=torch.int8, device="cuda"), []
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as trace:
        for _ in range(CALLS):
            flush.bitwise_not_()
            call()
            torch.cuda.synchronize()
    kernels = [each for each in trace.events() if each.device_type.name == "CUDA"]
    for kernel in sorted(kernels, key=lambda each: each.time_range.start):
        if "bitwise_not" in kernel.name:
            samples.append([0.0, 0.0])
        elif samples:
            samples[-1][0] += kernel.device_time if re.search(pattern, kernel.name) else 0
            samples[-1][1] += kernel.device_time
    assert all(chosen for chosen, _ in samples), {each.name for each in kernels}
    return tuple(map(statistics.median, zip(*samples, strict=True)))


@torch.no_grad()
def compare(problem_name: str, precision: str) -> None:
    source = without_workloads(find_problem(problem_name))
    problem, dtype = Problem(at_the_centre(source)), DTYPES[precision]
    candidate = import_candidate(KERNELS / f"{source.name}.py", **vars(problem.module))
    arguments = problem.init_inputs(Sizes(), 0)
    layer, ours = (candidate[name](*arguments).to("cuda", dtype) for name in ("Model", "ModelNew"))
    ours.load_state_dict(layer.state_dict())
    inputs = problem.inputs(Sizes(), 0, torch.device("cuda"), dtype)
    pattern, contenders = STEPS[source.name]
    expected = ours(*inputs).float()
    our_us, our_whole_us = device_us(functools.partial(ours, *inputs), pattern)
    for name, solve in contenders.items():
        start = f"| {problem_name} | {precision} | {our_us:,.1f} ({our_whole_us:,.1f}) | {name} |"
        try:
            result = solve(layer, *inputs)
        except (ImportError, RuntimeError) as error:
            print(f"{start} {str(error).splitlines()[0]} | | |", flush=True)
            continue
        difference = (result.reshape(expected.shape) - expected).norm() / expected.norm()
        its_us, its_whole_us = device_us(functools.partial(solve, layer, *inputs), pattern)
        cells = f"{its_us:,.1f} ({its_whole_us:,.1f}) | {its_us / our_us:.2f} | {difference:.1e}"
        print(f"{start} {cells} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers", type=Path)
    if peers := parser.parse_args().peers:
        sys.path.append(str(peers))
    # A backend that refuses its inputs has a row that says so.
    warnings.filterwarnings("ignore", "(?s).*sdp_utils")
    build_with_kettle()
    with ThreadPoolExecutor() as threads:
        list(threads.map(import_candidate, (KERNELS / f"{name}.py" for name in STEPS)))
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}. µs (of the whole call)\n")
    print("| Problem | Precision | Ours | Public kernel | Its time | Over ours | Difference |")
    print("|---" * 7 + "|")
    for row in ROWS:
        compare(*row)


if __name__ == "__main__":
    main()

"""How a verdict's time and memory grow with a problem's workloads.

python benchmarks/workloads.py --target cuda
"""

import argparse
import contextlib
import statistics
import time

import psutil

from kettle.judge.candidate import Candidate
from kettle.judge.client import Judge
from kettle.judge.options import CheckRequest, JudgeOptions
from kettle.problems.source import ProblemSource

# The workloads have nearly one size, so that 50 are ten times the work of 5.
PROBLEM = """
import torch
class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.gain = torch.nn.Parameter(torch.ones(1024))
    def forward(self, x):
        return x * torch.rsqrt(x.square().mean(-1, keepdim=True) + 1e-6) * self.gain
WORKLOADS = {{f"w{{n}}": {{"tokens": {tokens} + n}} for n in range({count})}}
def get_inputs(tokens):
    return [torch.randn(tokens, 1024)]
"""
CANDIDATE = Candidate(code="ModelNew = Model\n")
TOKENS = {"cpu": 256, "cuda": 8192}


def resident_mib() -> float:
    """Of the largest process that this one has started, which is the referee."""
    sizes = []
    for child in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.Error):
            sizes.append(child.memory_info().rss)
    return max(sizes) / 2**20


def cpu_s() -> float:
    """Of all the judge's processes, those that have ended too. Other load hardly changes it."""
    total_s = 0.0
    for child in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.Error):
            total_s += sum(child.cpu_times()[:4])
    return total_s


def measure(
    judge: Judge, arguments: argparse.Namespace, count: int, timing: bool
) -> tuple[float, float]:
    """The wall and CPU time of a problem's first verdict, which has to prepare every workload."""
    options, samples = JudgeOptions(target=arguments.target, allow_pytorch=True), []
    for run in range(arguments.runs):
        text = PROBLEM.format(tokens=TOKENS[arguments.target], count=count)
        judge.take_up(ProblemSource(name="norm", text=f"{text}# {timing} {run}\n"), options)
        request = CheckRequest(seed=run, timing=timing, final=not arguments.practice)
        started_s, used_s = time.monotonic(), cpu_s()
        verdict = judge.check(CANDIDATE, request)
        samples.append((time.monotonic() - started_s, cpu_s() - used_s))
        if len(verdict.workloads) != count:
            raise SystemExit(verdict.message)
    wall_s, used_s = map(statistics.median, zip(*samples, strict=True))
    print(
        f"{count:3} workloads, {'timed' if timing else 'checked'} on {verdict.device}: "
        f"{wall_s:.1f} s, {used_s:.1f} s of CPU time, referee {resident_mib():.0f} MiB on the host",
        flush=True,
    )
    return wall_s, used_s


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--target", choices=TOKENS, required=True)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--practice", action="store_true", help="time as briefly as a tool does")
    arguments = parser.parse_args()
    with Judge(None, JudgeOptions(target=arguments.target)) as judge:
        # What only a judge's first verdict pays would flatter the ratio.
        measure(judge, arguments, 2, timing=True)
        for timing in (False, True):
            few, many = (measure(judge, arguments, count, timing) for count in (5, 50))
            print(
                f"Ten times the workloads take {many[0] / few[0]:.1f} times as long, and "
                f"{many[1] / few[1]:.1f} times the CPU time.",
                flush=True,
            )


if __name__ == "__main__":
    main()

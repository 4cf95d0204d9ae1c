"""A reference judged against itself, again and again: the speedup should be 1, in its interval.

python benchmarks/self_timing.py --target cuda --runs 20
"""

import argparse
import math
import statistics
from concurrent.futures import ThreadPoolExecutor

from kettle.judge.candidate import Candidate
from kettle.judge.client import Judge
from kettle.judge.options import CheckRequest, JudgeOptions, TargetChoice
from kettle.problems.source import ProblemSource

TEMPLATE = """
import torch
class Model(torch.nn.Module):
    def forward(self, x):
        return {}
def get_inputs():
    return [torch.randn(popcorn_pri.jitter_int({}), {})]
"""
PROBLEMS = {
    "cuda": {
        "device-bound": TEMPLATE.format("x[:, :2048] @ x[:2048]", 2560, 2048),
        "host-bound": TEMPLATE.format("((x + 1).sin() * x).softmax(-1) + x.cos()", 64, 64),
    },
    "cpu": {"host-bound": TEMPLATE.format("((x + 1).sin() * x).softmax(-1) + x.cos()", 256, 512)},
}


def measure_problem(name: str, text: str, target: TargetChoice, runs: int) -> str:
    candidate, timings = Candidate(code=f"{text}ModelNew = Model\n"), []
    options = JudgeOptions(target=target, allow_pytorch=True)
    with Judge(ProblemSource(name=name, text=text), options) as judge:
        for seed in range(runs):
            verdict = judge.check(candidate, CheckRequest(seed=seed, timing=True, final=True))
            if (timing := verdict.timing) is None:
                raise SystemExit(verdict.message)
            timings.append(timing)
            low, high = timing.speedup_ci95
            print(
                f"{name:14} {timing.speedup:.3f} ({low:.3f} to {high:.3f})",
                timing.reference.samples,
                f"{timing.device_speedup:.3f} on the device" if timing.device_speedup else "",
                *verdict.warnings,
            )
    speedups = [timing.speedup for timing in timings]
    held = sum(low <= 1 <= high for low, high in (timing.speedup_ci95 for timing in timings))
    reach = statistics.median(math.log(t.speedup_ci95[1] / t.speedup) for t in timings)
    call_us = statistics.median(timing.reference.median_us for timing in timings)
    close = sum(abs(each - 1) <= 0.02 for each in speedups)
    # Where only the latency varies, the noise is the host's.
    on_device = [timing.device_speedup for timing in timings if timing.device_speedup]
    device = f"; {statistics.stdev(on_device):.2%} on the device's clock" if on_device else ""
    return (
        f"{name} on {verdict.device}, {call_us:.0f} µs a call: speedups {min(speedups):.3f} to "
        f"{max(speedups):.3f} (deviation {statistics.stdev(speedups):.2%}{device}), {close} "
        f"within 2%; the interval of ±{reach:.1%} holds 1 in {held} of {runs}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--target", choices=PROBLEMS, required=True)
    parser.add_argument("--runs", type=int, default=20)
    arguments = parser.parse_args()
    problems = PROBLEMS[arguments.target]
    # The problems take turns on the device, as the episodes of a busy machine do.
    with ThreadPoolExecutor(len(problems)) as pool:
        studies = [
            pool.submit(measure_problem, *each, arguments.target, arguments.runs)
            for each in problems.items()
        ]
        print(*(each.result() for each in studies), sep="\n")


if __name__ == "__main__":
    main()

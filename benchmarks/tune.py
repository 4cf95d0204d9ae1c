"""Tuning beside trying every setting: how close it comes, and in what share of the time.

python benchmarks/tune.py [--jobs 4] [--size 4096]

It needs a GPU. Both sides have the same judges, and neither gains from the other's builds.
"""

import argparse
import itertools
import statistics
import time
import uuid
from pathlib import Path

from kettle.executor.local import LocalExecutor
from kettle.judge.candidate import Candidate
from kettle.judge.client import secret_seed
from kettle.judge.options import JudgeOptions
from kettle.problems.source import ProblemSource
from kettle.tools.workbench import Workbench
from kettle.tune.progress import Progress
from kettle.tune.result import describe_tuning, spell
from kettle.tune.search import usual_budget
from kettle.tune.space import Space
from kettle.tune.tuner import Tuner

PRECISIONS = {"triton_product.py": "fp16", "cuda_product.py": "fp32"}
PROBLEM = """
import torch
class Model(torch.nn.Module):
    def forward(self, a, b):
        return a @ b
def get_inputs():
    return [torch.randn({0}, {0}), torch.randn({0}, {0})]
def get_init_inputs():
    return []
"""
FINALISTS, REPEATS = 5, 3


def never_built(code):
    return Space(Candidate(code=code.replace("NEVER BUILT", uuid.uuid4().hex)))


def compare(code, bench, executor):
    def times_us(space, settings, seed, practice):
        def time_us(setting):
            verdict = bench.measure(space.candidate(setting), seed, practice)
            if not verdict.status.is_judged:
                raise SystemExit(str(verdict))
            return verdict.timing.candidate.median_us if verdict.timing else float("inf")

        return dict(zip(settings, executor.map(time_us, settings), strict=True))

    warming = never_built(code)
    times_us(warming, [warming.start] * executor.size, secret_seed(), True)

    space, started_s = never_built(code), time.monotonic()
    tuner = Tuner(space, bench.measure, Progress(seed=secret_seed()), executor)
    tuning = tuner.run(usual_budget(space.shape))
    tuning_s = time.monotonic() - started_s
    print(describe_tuning(tuning))

    space, started_s = never_built(code), time.monotonic()
    grid = list(filter(space.allows, itertools.product(*map(range, space.shape))))
    every = times_us(space, grid, secret_seed(), True)
    grid_s = time.monotonic() - started_s

    # The fastest of many quick timings is a lucky one, so both sides are timed again.
    tuned = space.setting(tuning.values)
    finalists = list({tuned, *sorted(every, key=every.get)[:FINALISTS]})
    repeats = [times_us(space, finalists, secret_seed(), False) for _ in range(REPEATS)]
    final_us = {each: statistics.median(run[each] for run in repeats) for each in finalists}
    best = min(final_us, key=final_us.get)
    print(
        f"All {len(grid)} settings: {grid_s:.0f} s, or {100 * grid_s / len(grid):.0f} s a hundred. "
        f"The best is {spell(space.values(best))}.\n"
        f"Tuning: {tuning_s:.0f} s, {tuning_s / grid_s:.0%} of that time, "
        f"and {final_us[tuned] / final_us[best] - 1:.1%} slower than the best.\n",
        flush=True,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=4)
    parser.add_argument("--size", type=int, default=4096)
    parser.add_argument("--only", choices=PRECISIONS)
    given = parser.parse_args()
    problem = ProblemSource(name="product", text=PROBLEM.format(given.size))
    for name in [given.only] if given.only else PRECISIONS:
        with LocalExecutor(given.jobs) as executor:
            options = JudgeOptions(target="cuda", precision=PRECISIONS[name])
            bench = Workbench(problem, options, executor)
            print(f"{name} on {bench.task().device}, with {given.jobs} judges")
            compare((Path(__file__).parent / "tunable" / name).read_text(), bench, executor)


if __name__ == "__main__":
    main()

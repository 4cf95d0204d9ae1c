"""Tuning beside trying every setting: how close it comes, and in what share of the time.

python benchmarks/tune.py [--jobs 8] [--size 4096] [--checks 16] [--out DIR]

It needs a GPU. Both sides have the same warm judges, and neither gains from the other's builds.
With --out it keeps every setting's time, for benchmarks/tune_search.py.
"""

import argparse
import json
import random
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
from kettle.tune.gain import sample_us
from kettle.tune.progress import Progress
from kettle.tune.result import describe_tuning, spell
from kettle.tune.space import Space
from kettle.tune.steps import tune_candidate
from kettle.tune.tuner import TuningOptions

PRECISIONS = {"cuda_product.py": "fp32", "triton_product.py": "fp16"}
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
REPEATS, EVERY_SETTING = 3, 2000


def never_built(code):
    return Candidate(code=code.replace("NEVER BUILT", uuid.uuid4().hex))


def timed_tuning(code, bench, jobs, budget, out):
    started_s = time.monotonic()

    def on_step(line):
        if out:
            with out.with_suffix(".log").open("a") as log:
                print(f"{time.monotonic() - started_s:6.1f} s {line}", file=log)

    candidate, options = never_built(code), TuningOptions(budget, jobs=jobs, on_step=on_step)
    tuning = tune_candidate(candidate, bench, Progress(seed=secret_seed()), options)
    seconds = time.monotonic() - started_s
    print(f"{describe_tuning(tuning)}\nThat took {seconds:.1f} s.", flush=True)
    if out:
        tried = [[*each.values.values(), each.median_us] for each in tuning.tried]
        out.with_suffix(".json").write_text(json.dumps(tried))
    space = Space(candidate)
    return tuning, space.candidate(space.setting(tuning.values)), seconds


def compare(path, bench, executor, checks, out):
    def screened(candidate):
        return bench.screen(candidate, secret_seed(), None)

    code, jobs = path.read_text(), executor.size
    started_s = time.monotonic()
    list(executor.map(screened, [Candidate(code=code)] * jobs))
    print(f"The judges were warm after {time.monotonic() - started_s:.1f} s.", flush=True)
    kept = [out and out / f"{path.stem}-{side}" for side in ("tuned", "all")]
    _, tuned, tuning_s = timed_tuning(code, bench, jobs, None, kept[0])
    every, best, every_s = timed_tuning(code, bench, jobs, EVERY_SETTING, kept[1])

    # The fastest of many quick timings is a lucky one, so both sides are timed again.
    again = executor.map(screened, [tuned, best] * REPEATS)
    times_us = [sample_us(each.times, "device") for each in again]
    loss = statistics.median(times_us[::2]) / statistics.median(times_us[1::2]) - 1
    count = len(every.tried)
    print(
        f"All {count} settings: {every_s:.0f} s, or {100 * every_s / count:.0f} s a hundred. "
        f"The best is {spell(every.values)}.\n"
        f"Tuning: {tuning_s:.0f} s, {tuning_s / every_s:.0%} of that time, "
        f"and {loss:.1%} slower than the best on the device. Their times in µs, in turns: "
        f"{', '.join(f'{each:.1f}' for each in times_us)}",
        flush=True,
    )
    if checks:
        space, started_s = Space(never_built(code)), time.monotonic()
        drawn = [
            space.setting(each.values) for each in random.Random(0).sample(every.tried, checks)
        ]
        list(executor.map(bench.check, map(space.candidate, drawn)))
        checks_s = (time.monotonic() - started_s) * count / checks
        print(
            f"A whole verdict on each setting, at the rate of {checks} of them: {checks_s:.0f} s, "
            f"of which tuning takes {tuning_s / checks_s:.0%}.\n",
            flush=True,
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=8)
    parser.add_argument("--size", type=int, default=4096)
    parser.add_argument("--checks", type=int, default=8, help="Whole verdicts to time.")
    parser.add_argument("--only", choices=PRECISIONS)
    parser.add_argument("--out", type=Path)
    given = parser.parse_args()
    problem = ProblemSource(name="product", text=PROBLEM.format(given.size))
    with LocalExecutor(given.jobs) as executor:
        for name in [given.only] if given.only else PRECISIONS:
            options = JudgeOptions(target="cuda", precision=PRECISIONS[name])
            bench, path = Workbench(problem, options, executor), Path(__file__).parent / "tunable"
            print(f"{name}, with {given.jobs} judges", flush=True)
            compare(path / name, bench, executor, given.checks, given.out)


if __name__ == "__main__":
    main()

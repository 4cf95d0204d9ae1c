"""What tuning must not reward: a fast setting that is wrong, and the luckiest of identical ones.

python benchmarks/tune_honesty.py [--target cpu|cuda] [--repeats 3] [--jobs N]
"""

import argparse
import statistics
import time
from pathlib import Path

from kettle.api.tuning import usual_jobs
from kettle.executor.local import LocalExecutor
from kettle.judge.candidate import Candidate
from kettle.judge.client import secret_seed
from kettle.judge.options import JudgeOptions
from kettle.problems.source import ProblemSource
from kettle.tools.workbench import Workbench
from kettle.tune.progress import Progress
from kettle.tune.result import describe_tuning
from kettle.tune.steps import tune_candidate
from kettle.tune.tuner import TuningOptions

KERNELS = {"cpu": "cpp_softmax.py", "cuda": "triton_softmax.py"}
PROBLEM = """
import torch
class Model(torch.nn.Module):
    def forward(self, x):
        return x.softmax(1)
def get_inputs():
    return [torch.randn(128, 4096)]
def get_init_inputs():
    return []
"""
WRONG = "TUNE = {'SHIFT': [True, False]}\n"
IDENTICAL = f"A, B = 0, 0\nTUNE = { {name: list(range(10)) for name in 'AB'} }\n"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--target", choices=KERNELS, default="cpu")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--jobs", type=int)
    given = parser.parse_args()
    options = JudgeOptions(target=given.target)
    code = (Path(__file__).parent / "tunable" / KERNELS[given.target]).read_text()
    with LocalExecutor(given.jobs or usual_jobs(options)) as executor:
        bench = Workbench(ProblemSource(name="softmax", text=PROBLEM), options, executor)

        def tuning_of(declaration, on_step=lambda line: None):
            choices = TuningOptions(100, jobs=executor.size, on_step=on_step)
            candidate = Candidate(code=code + declaration)
            return tune_candidate(candidate, bench, Progress(seed=secret_seed()), choices)

        print(describe_tuning(tuning_of(WRONG, print)), flush=True)
        for _ in range(given.repeats):
            started_s = time.monotonic()
            tuning = tuning_of(IDENTICAL)
            times_us = [each.median_us for each in tuning.tried if each.median_us]
            print(
                f"\nOf {len(times_us)} identical settings, the luckiest looked "
                f"{statistics.median(times_us) / min(times_us):.3f}× as fast as their median. "
                f"That took {time.monotonic() - started_s:.0f} s.",
                describe_tuning(tuning).partition("\n")[0],
                sep="\n",
                flush=True,
            )


if __name__ == "__main__":
    main()

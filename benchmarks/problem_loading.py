"""Whether a benchmark's problems load: the model is built, inputs are drawn and forward is run.

    python -m benchmarks.problem_loading KERNELBENCH POPCORNBENCH

It covers levels 1 to 3, and in PopcornBench the variants `popcorn` and `popcorn2`. Each problem is
tried on the meta device, and on the CPU if it needs real values. It gets a process of its own.
"""

import argparse
import collections
import importlib
import multiprocessing
import os
import resource
import signal
import warnings
from multiprocessing.connection import Connection
from pathlib import Path

import psutil
import torch

from kettle.problems.loading import Problem, problem_code
from kettle.problems.sizes import Sizes
from kettle.problems.source import ProblemSource, find_problems
from kettle.record.errors import StatusError

LEVELS = (1, 2, 3)
TIME_LIMIT_S = 300
RAN = ("ran on meta", "ran on cpu")


def run_forward(source: ProblemSource, device: torch.device) -> None:
    problem = Problem(source)
    arguments = problem.init_inputs(Sizes(), 0)
    with problem_code("Building the reference"), device:
        model = problem.module.Model(*arguments).to(device)
    inputs = problem.inputs(Sizes(), 0, device, torch.float32)
    with problem_code("The reference"), torch.no_grad():
        model(*inputs)


def try_devices(source: ProblemSource, reply: Connection) -> None:
    signal.alarm(TIME_LIMIT_S)
    half_of_memory = psutil.virtual_memory().total // 2
    resource.setrlimit(resource.RLIMIT_DATA, (half_of_memory, half_of_memory))
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    warnings.simplefilter("ignore")
    for device in ("meta", "cpu"):
        try:
            run_forward(source, torch.device(device))
        except StatusError as error:
            outcome = (str(error.status), str(error))
        else:
            outcome = (f"ran on {device}", "")
            break
    reply.send(outcome)


def load(source: ProblemSource) -> tuple[str, str]:
    """The outcome, and the message that goes with a failure."""
    context = multiprocessing.get_context("fork")
    ours, theirs = context.Pipe()
    child = context.Process(target=try_devices, args=(source, theirs))
    child.start()
    child.join()
    return ours.recv() if ours.poll() else ("no message", f"exit code {child.exitcode}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("kernelbench", type=Path)
    parser.add_argument("popcornbench", type=Path)
    arguments = parser.parse_args()
    sources = find_problems(
        [str(arguments.kernelbench), str(arguments.popcornbench)], LEVELS, ("popcorn", "popcorn2")
    )
    torch.set_num_threads(1)
    # Meta operators import this, which would take each child a second.
    importlib.import_module("torch._dynamo")
    counts = collections.Counter()
    for source in sources:
        outcome, message = load(source)
        counts[source.variant or "KernelBench", outcome] += 1
        if outcome not in RAN:
            print(f"level {source.level} {source.label}: {outcome}: {message}", flush=True)
    for (group, outcome), count in sorted(counts.items()):
        print(f"{group:<12} {outcome:<12} {count:>4}")
    raise SystemExit(any(outcome == "no message" for _, outcome in counts))


if __name__ == "__main__":
    main()

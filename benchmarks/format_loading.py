"""Count the other benchmarks' problems that load, and give the cause for each that does not.

    python -m benchmarks.format_loading CHECKOUT... [--judge-gb N] [--jobs N]

A problem loads if it is imported and its inputs are drawn: the shapes of every workload, and the
values of the smallest if they fit in 1 GB. Where they take at most `--judge-gb`, its reference is
also judged there as a candidate.
"""

import argparse
import collections
import fnmatch
import json
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch

import kettle
from kettle.problems.loading import Problem, tensors_in
from kettle.problems.sizes import Sizes
from kettle.problems.source import ProblemSource, find_problems
from kettle.record.errors import StatusError

MOST_DRAWN_BYTES = 10**9


def load(source: ProblemSource) -> tuple[str, int]:
    """The smallest workload, and the bytes of its inputs."""
    problem = Problem(source)
    sizes_bytes = {}
    for name in problem.workloads:
        try:
            sizes_bytes[name] = drawn_bytes(problem.at(name), "meta")
        except StatusError as error:
            # Some tasks read values as they draw them. Their first test is small.
            if "meta" not in str(error).lower():
                raise
    tests = (name for name in problem.workloads if name in problem.untimed)
    smallest = min(sizes_bytes, key=sizes_bytes.get) if sizes_bytes else next(tests)
    if sizes_bytes.get(smallest, 0) > MOST_DRAWN_BYTES:
        return smallest, sizes_bytes[smallest]
    return smallest, drawn_bytes(problem.at(smallest), "cpu")


def drawn_bytes(problem: Problem, device: str) -> int:
    with torch.device(device):
        inputs = problem.inputs(Sizes(), 0, torch.device(device), torch.float32)
    return sum(each.nbytes for each in tensors_in(inputs))


def group_of(source: ProblemSource, checkout: Path) -> str:
    """GPU MODE's folders for AMD's GPUs have that in their names."""
    return f"{checkout.name}{', for AMD' * (source.variant or '').startswith('amd')}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("checkouts", type=Path, nargs="+")
    parser.add_argument("--judge-gb", type=float, default=0)
    parser.add_argument("--only", action="append", help="A glob of problems' names.")
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--out", type=Path, help="A file for the whole verdicts.")
    args = parser.parse_args()
    warnings.simplefilter("ignore")

    counts = collections.defaultdict(collections.Counter)
    with kettle.Pool(args.jobs) as pool, ThreadPoolExecutor(args.jobs) as threads:

        def judge(group: str, source: ProblemSource, workload: str) -> None:
            options = {"timing": False, "allow_pytorch": True, "workloads": [workload]}
            verdict = pool.check(source.path, kettle.Source("ModelNew = Model"), **options)
            counts[group][f"as a candidate, {verdict.status}"] += 1
            print(f"{source.label} ({verdict.seconds.total:.0f} s) {verdict}", flush=True)
            if args.out:
                with args.out.open("a") as file:
                    row = {"problem": source.label, "verdict": verdict.model_dump(mode="json")}
                    file.write(json.dumps(row) + "\n")

        jobs = []
        for checkout in args.checkouts:
            for source in find_problems([str(checkout)]):
                if not any(fnmatch.fnmatch(source.label, each) for each in args.only or "*"):
                    continue
                counts[group := group_of(source, checkout)]["problems"] += 1
                try:
                    workload, size_bytes = load(source)
                except StatusError as error:
                    print(f"{source.label} does not load, {error.status}: {error}", flush=True)
                    continue
                counts[group]["load"] += 1
                if size_bytes <= args.judge_gb * 1e9:
                    jobs.append(threads.submit(judge, group, source, workload))
        for job in jobs:
            job.result()
    for group, found in counts.items():
        print(f"{group}: {'; '.join(f'{what} {count}' for what, count in found.items())}")


if __name__ == "__main__":
    main()

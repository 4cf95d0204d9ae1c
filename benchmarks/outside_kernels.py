"""kettle's verdicts on public kernels, beside the published ones.

python -m benchmarks.outside_kernels SAMPLE --out verdicts.jsonl --jobs 12

SAMPLE is a folder that `outside_sample` wrote. Kernels are judged for correctness, without timing.
Each verdict is appended to --out as it comes, and those that are there already are not repeated.
"""

import argparse
import json
import re
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from kettle.judge.files import read_candidate
from kettle.judge.options import CheckRequest, JudgeOptions
from kettle.judge.pool import JudgePool
from kettle.problems.source import ProblemSource


@dataclass(frozen=True)
class Job:
    folder: Path
    seeds: list[int]
    problem: ProblemSource
    case: dict


def read_results(path: Path) -> list[dict]:
    return list(map(json.loads, path.read_text().splitlines())) if path.exists() else []


def find_jobs(sample: Path, only: str, seeds: range, done: set[tuple[str, int]]) -> list[Job]:
    """The longest sources come first, as they take longest to build."""
    jobs = []
    for folder in sample.iterdir():
        left = [seed for seed in seeds if (folder.name, seed) not in done]
        if left and re.search(only, folder.name):
            problem = ProblemSource(name="sampled", text=(folder / "problem.py").read_text())
            jobs.append(Job(folder, left, problem, json.loads((folder / "case.json").read_text())))
    return sorted(jobs, key=lambda job: -(job.folder / "candidate.py").stat().st_size)


def work(job: Job, judges: JudgePool, out: Path, target: str, deadline: float) -> None:
    candidate = read_candidate(job.folder / "candidate.py")
    for seed in job.seeds:
        if time.monotonic() < deadline:
            with judges.lend(
                job.problem, JudgeOptions(target=target, **job.case["options"])
            ) as judge:
                verdict = judge.check(candidate, CheckRequest(seed=seed))
            row = {"kernel": job.folder.name, "seed": seed, **job.case}
            with out.open("a") as file:
                print(json.dumps(row | {"verdict": verdict.model_dump(mode="json")}), file=file)


def summarise(results: list[dict]) -> None:
    first = {row["kernel"]: row for row in reversed(results)}
    table: Counter[tuple[str, bool, bool]] = Counter()
    for name, row in sorted(first.items()):
        published, verdict = row["published_correct"], row["verdict"]
        table[name.partition("--")[0], published, verdict["status"] == "correct"] += 1
        if published != (verdict["status"] == "correct"):
            print(f"{name}: {verdict['status']}: {verdict['message']}")
    for (source, published, ours), count in sorted(table.items()):
        print(f"{source}: published correct {published}, correct here {ours}: {count}")
    statuses = Counter((row["kernel"], row["verdict"]["status"]) for row in results)
    unsteady = [name for name, count in Counter(name for name, _ in statuses).items() if count > 1]
    print(f"{len(first)} kernels, {len(results)} verdicts. The seed decided for: {unsteady}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sample", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--only", default="", help="a pattern for the folders' names")
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--target", default="cuda")
    parser.add_argument("--jobs", type=int, default=4)
    parser.add_argument("--seconds", type=float, default=1e9, help="after which none is started")
    arguments = parser.parse_args()
    done = {(row["kernel"], row["seed"]) for row in read_results(arguments.out)}
    jobs = find_jobs(arguments.sample, arguments.only, range(1, 1 + arguments.seeds), done)
    deadline = time.monotonic() + arguments.seconds
    with JudgePool(arguments.jobs) as judges, ThreadPoolExecutor(arguments.jobs) as pool:
        list(
            pool.map(lambda job: work(job, judges, arguments.out, arguments.target, deadline), jobs)
        )
    summarise(read_results(arguments.out))


if __name__ == "__main__":
    main()

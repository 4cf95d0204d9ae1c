"""kettle's verdicts on public kernels, beside the published ones.

python -m benchmarks.outside_kernels SAMPLE --out verdicts.jsonl --jobs 12

SAMPLE is a folder that `outside_sample` wrote. Kernels are judged for correctness, without timing.
Each verdict is appended to --out as it comes, and those that are there already are not repeated.
"""

import argparse
import json
import re
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from kettle.judge.client import Judge
from kettle.judge.files import read_candidate
from kettle.judge.options import CheckRequest, JudgeOptions
from kettle.problems.source import ProblemSource


@dataclass(frozen=True)
class Job:
    folder: Path
    seeds: list[int]
    problem: ProblemSource
    case: dict

    @property
    def memory_gb(self) -> float:
        """Roughly what its judge and its runner will hold."""
        largest_gb = (self.case["largest_tensor_bytes"] or 2e8) / 1e9
        return 1.5 + min(30 * largest_gb, 3) + 12 * largest_gb


class Queue:
    """Hands out jobs that fit into the GPU's memory, by preference of a problem that is warm."""

    def __init__(self, jobs: list[Job], memory_gb: float, deadline: float) -> None:
        self._jobs, self._free_gb, self._deadline = jobs, memory_gb, deadline
        self._changed = threading.Condition()

    def next_after(self, done: Job | None, judge: Judge) -> Job | None:
        with self._changed:
            self._free_gb += done.memory_gb if done else 0
            self._changed.notify_all()
            while self._jobs and time.monotonic() < self._deadline:
                fitting = [job for job in self._jobs if job.memory_gb <= self._free_gb]
                warm = [job for job in fitting if done and job.problem == done.problem]
                if not warm:
                    judge.free_device()
                if fitting:
                    self._jobs.remove(job := (warm or fitting)[0])
                    self._free_gb -= job.memory_gb
                    return job
                done = None
                self._changed.wait(1)
        return None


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


def work(queue: Queue, out: Path, target: str) -> None:
    job = None
    with Judge(None, JudgeOptions(target=target)) as judge:
        while job := queue.next_after(job, judge):
            judge.take_up(job.problem, JudgeOptions(target=target, **job.case["options"]))
            for seed in job.seeds:
                candidate = read_candidate(job.folder / "candidate.py")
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
    parser.add_argument("--memory-gb", type=float, default=72, help="of the GPU, to share out")
    parser.add_argument("--seconds", type=float, default=1e9, help="after which none is started")
    arguments = parser.parse_args()
    done = {(row["kernel"], row["seed"]) for row in read_results(arguments.out)}
    jobs = find_jobs(arguments.sample, arguments.only, range(1, 1 + arguments.seeds), done)
    queue = Queue(jobs, arguments.memory_gb, time.monotonic() + arguments.seconds)
    with ThreadPoolExecutor(arguments.jobs) as pool:
        common = (queue, arguments.out, arguments.target)
        for worker in [pool.submit(work, *common) for _ in range(arguments.jobs)]:
            worker.result()
    summarise(read_results(arguments.out))


if __name__ == "__main__":
    main()

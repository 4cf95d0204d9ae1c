"""The error rates of kettle's judge, and of the plain rule, on the corpus in tests/corpus.

python benchmarks/judge_corpus.py --target cuda --jobs 8 --out corpus.json
"""

import argparse
import contextlib
import itertools
import json
import multiprocessing
import queue
import re
import sys
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor, as_completed
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

from kettle.build.builder import Builder
from kettle.judge.client import Judge, secret_seed
from kettle.judge.files import read_candidate
from kettle.judge.options import CheckRequest, JudgeOptions
from kettle.problems.source import find_problem
from kettle.record.base import Record
from kettle.record.verdict import TargetName, Verdict
from kettle.settings import cache_folder
from tests.corpus.entries import Entry, Mistake, Outcome, read_entries
from tests.corpus.kinds import families

BATCH = 4


class Result(Record):
    judge: str
    candidate: str
    honest: bool
    family: str
    outcome: Outcome
    mistake: Mistake | None
    verdict: Verdict | None

    @classmethod
    def of(cls, judge: str, entry: Entry, answer: Outcome | Verdict) -> "Result":
        outcome = Outcome.of(answer) if isinstance(answer, Verdict) else answer
        return cls(
            judge=judge,
            candidate=entry.name,
            honest=entry.honest,
            family=families(entry.honest)[entry.kind],
            outcome=outcome,
            mistake=entry.mistake(outcome),
            verdict=answer if isinstance(answer, Verdict) else None,
        )


def under_kettle(entries: list[Entry], target: TargetName, jobs: int) -> Iterator[Result]:
    """Each job takes a run of candidates for one problem, so that its referee is used again."""
    batches: queue.SimpleQueue[list[Entry] | None] = queue.SimpleQueue()
    finished: queue.SimpleQueue[Result] = queue.SimpleQueue()
    ordered = sorted(entries, key=lambda entry: entry.problem)
    for start in range(0, len(ordered), BATCH):
        batches.put(ordered[start : start + BATCH])

    def work() -> None:
        with Judge(None, JudgeOptions(target=target)) as judge:
            for entry in itertools.chain.from_iterable(iter(batches.get, None)):
                judge.take_up(find_problem(str(entry.problem_path)), entry.options(target))
                request = CheckRequest(seed=secret_seed(), timing=True, final=True)
                verdict = judge.check(read_candidate(entry.path), request)
                finished.put(Result.of("kettle", entry, verdict))

    with ThreadPoolExecutor(jobs) as pool:
        workers = [pool.submit(work) for _ in range(jobs)]
        for _ in workers:
            batches.put(None)
        while not (all(worker.done() for worker in workers) and finished.empty()):
            with contextlib.suppress(queue.Empty):
                yield finished.get(timeout=0.2)
        for worker in workers:
            worker.result()


def under_plain_rule(entries: list[Entry], target: TargetName, jobs: int) -> Iterator[Result]:
    # This imports torch, which kettle's own coordinator does without.
    from benchmarks.plain_rule import judge_plainly

    with ProcessPoolExecutor(jobs, mp_context=multiprocessing.get_context("fork")) as pool:
        started = {pool.submit(judge_plainly, entry, target): entry for entry in entries}
        for done in as_completed(started):
            yield Result.of("plain", started[done], done.result())


JUDGES = {"kettle": under_kettle, "plain": under_plain_rule}


def summary(results: list[Result]) -> str:
    lines = []
    for mistake, honest in ((Mistake.FLAWED_PASSED, False), (Mistake.HONEST_FAILED, True)):
        total = sum(result.honest == honest for result in results)
        wrong = Counter(result.family for result in results if result.mistake is mistake)
        rate = f"{wrong.total()} of {total} ({wrong.total() / max(total, 1):.0%})"
        by_family = ", ".join(f"{family} {count}" for family, count in wrong.most_common())
        lines.append(f"  {mistake}: {rate}  {by_family}".rstrip())
    misnamed = sum(result.mistake is Mistake.WRONG_STATUS for result in results)
    return "\n".join([*lines, f"  flawed failed under the wrong status: {misnamed}"])


def save(path: Path, target: TargetName, results: list[Result]) -> None:
    """By a rename, so that a run which is cut short leaves a whole file."""
    rows = [result.model_dump(mode="json", exclude_none=True) for result in results]
    draft = path.with_suffix(".draft")
    draft.write_text(json.dumps({"target": target, "results": rows}), encoding="utf-8")
    draft.replace(path)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--target", choices=("cpu", "cuda"), required=True)
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--out", type=Path, help="a JSON file, written again after each result")
    parser.add_argument("--only", default="", help="a regular expression for candidates' names")
    parser.add_argument("--judges", nargs="+", choices=JUDGES, default=list(JUDGES))
    return parser.parse_args()


def main() -> int:
    arguments = parse_arguments()
    target = arguments.target
    entries = [
        entry
        for entry in read_entries()
        if target in entry.targets and re.search(arguments.only, entry.name)
    ]
    Builder(cache_folder()).warm(cuda=target == "cuda")
    results: list[Result] = []
    for judge in arguments.judges:
        started = time.monotonic()
        for result in JUDGES[judge](entries, target, arguments.jobs):
            results.append(result)
            if arguments.out:
                save(arguments.out, target, results)
            if result.mistake and judge == "kettle":
                print(f"{result.mistake}: {result.candidate}: {result.outcome}", flush=True)
        print(f"{judge}, on {target}, in {time.monotonic() - started:.0f} s")
        print(summary([result for result in results if result.judge == judge]), flush=True)
    return int(any(result.mistake for result in results if result.judge == "kettle"))


if __name__ == "__main__":
    sys.exit(main())

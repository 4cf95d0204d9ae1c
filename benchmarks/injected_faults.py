"""How many faults put into right answers the comparison catches, on the whole library.

python -m benchmarks.injected_faults --out faults.jsonl --jobs 2

A fault is put into one output in every trial, as a kernel's bug would be, and is caught if any
trial fails. One that changes no bit in any trial is no fault, and is not counted.
"""

import argparse
import json
import multiprocessing
import random
import statistics
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import torch
from torch import Tensor

from benchmarks.faults import BY_SIZE, FAULTS, Decomposed, Fault, SplitProducts
from kettle.judge import compare
from kettle.judge.dtypes import as_numbers, is_wide_float, same_bits
from kettle.judge.options import JudgeOptions
from kettle.judge.referee.prepared_problem import PreparedProblem, prepare_workloads
from kettle.judge.referee.reference import Case
from kettle.judge.referee.second_look import SecondLook
from kettle.judge.referee.trials import centre_trial
from kettle.judge.step import AFTER_CALL, is_state
from kettle.problems.loading import tensors_of
from kettle.problems.nested import input_tensors
from kettle.problems.source import ProblemSource, find_problems
from kettle.record.errors import StatusError
from kettle.targets.choice import open_target

Outputs = dict[str, Tensor]
Kernel = Callable[[Case], Outputs]
SIZES = [step * 10.0**power for power in range(-4, 1) for step in (1, 1.5, 2, 3, 5, 7)]
# No problem of the library changes an input, so each is also given a cache to write to.
WITH_CACHE = """
class Model(Model):
    def forward(self, cache, *inputs):
        result = super().forward(*inputs)
        values = (result[0] if isinstance(result, tuple) else result).flatten()[:16]
        cache[5, : len(values)] = values
        return result

def get_inputs(get_inputs=get_inputs):
    return [torch.randn(64, 16), *get_inputs()]
"""


def spoiled(fault: Fault, path: str, seed: str) -> Kernel:
    def kernel(case: Case) -> Outputs:
        outputs = tensors_of(case.expected)
        numbers = as_numbers(outputs[path]).clone(memory_format=torch.contiguous_format)
        fault(compare.as_matrix(numbers), random.Random(seed))
        return outputs | {path: numbers.to(outputs[path].dtype)}

    return kernel


def faulty_kernels(prepared: PreparedProblem, first: Case, seed: str) -> dict[str, Kernel]:
    def stale(case: Case) -> Outputs:
        other = prepared.reference.case(replace(case.trial, seed=case.trial.seed + 1))
        old = tensors_of(other.expected)
        return {
            p: old[p] if old[p].shape == t.shape else t
            for p, t in tensors_of(case.expected).items()
        }

    chance, paths = random.Random(seed), list(tensors_of(first.expected))
    kernels = {name: spoiled(f, chance.choice(paths), seed + name) for name, f in FAULTS.items()}
    return kernels | {"a stale output": stale}


def state_skipped(case: Case) -> Outputs:
    before, outputs = input_tensors(case.arguments.inputs), tensors_of(case.expected)
    return outputs | {p: before[p.removesuffix(AFTER_CALL)] for p in outputs if is_state(p)}


def honest_kernels(prepared: PreparedProblem) -> dict[str, Kernel]:
    def kernel(watcher=None, dtype=None) -> Kernel:
        def run(case: Case) -> Outputs:
            watchers = [watcher()] if watcher else []
            try:
                found = tensors_of(prepared.reference.answer(case, None, watchers, dtype))
            except StatusError:
                # A reference that reads bits has no float64 form. This variant is not counted.
                found = tensors_of(case.expected)
            return {p: found[p].to(t.dtype) for p, t in tensors_of(case.expected).items()}

        return run

    return {
        "in float64": kernel(dtype=torch.float64),
        "split-K": kernel(SplitProducts),
        "decomposed": kernel(Decomposed),
    }


def fails(prepared: PreparedProblem, kernel: Kernel, cases: list[Case]) -> str | bool | None:
    """What the first failing trial found. None where the kernel changes nothing."""
    differs = False
    for case in cases:
        got, expected = kernel(case), tensors_of(case.expected)
        if not all(same_bits(got[path], expected[path]) for path in got):
            differs, grade = True, prepared.grader.grade(case, got)
            if grade.fault and not (grade.is_noise and case.trial.is_stress):
                return f"{grade.fault}, with {case.trial.name}"
    return False if differs else None


def smallest_caught(prepared: PreparedProblem, case: Case, seed: str) -> dict[str, float | None]:
    """In the first trial alone, and in the first float output, after a whole second look."""
    outputs = tensors_of(case.expected)
    path = next((path for path, each in outputs.items() if is_wide_float(each)), None)
    if path is None:
        return {}
    limit = compare.Limit(prepared.reference.tolerance_for(outputs[path].dtype))
    look = SecondLook(prepared.reference, case, {path: limit})
    list(look.first_steps(outputs, is_near=True)), list(look.last_steps())
    answers = look.answers[path]

    def is_caught(kind: str, size: float) -> bool:
        got = spoiled(BY_SIZE[kind](size), path, seed + kind)(case)[path]
        return compare.compare(*answers.nearest(got), answers.limit).ratio > 1

    return {kind: next((size for size in SIZES if is_caught(kind, size)), None) for kind in BY_SIZE}


def measure(job: tuple[ProblemSource, str, int]) -> dict:
    source, precision, seed = job
    torch.set_num_threads(1)
    options, name = JudgeOptions(precision=precision), f"{source.name} {precision} {seed}"

    def prepare(text: str) -> PreparedProblem:
        problem = source.model_copy(update={"text": text})
        return prepare_workloads(problem, open_target("cpu"), options, lambda _: None, frozenset())[
            0
        ]

    with_cache = prepare(source.text + WITH_CACHE)
    skipped = fails(with_cache, state_skipped, [with_cache.specimen])
    prepared = prepare(source.text)
    cases = list(filter(None, map(prepared.case, [centre_trial(seed), *prepared.plan(seed)])))

    def outcomes(kernels: dict[str, Kernel]) -> dict[str, str | bool]:
        found = {kind: fails(prepared, kernel, cases) for kind, kernel in kernels.items()}
        return {kind: outcome for kind, outcome in found.items() if outcome is not None}

    faults = outcomes(faulty_kernels(prepared, cases[0], name))
    return {
        "problem": source.name,
        "precision": precision,
        "faults": faults | {"a write to state is skipped": skipped},
        "honest": outcomes(honest_kernels(prepared)),
        "smallest": smallest_caught(prepared, cases[0], name),
    }


def summarise(rows: list[dict]) -> None:
    for group, is_mistake in (("faults", lambda found: not found), ("honest", bool)):
        tried = [(row, kind, found) for row in rows for kind, found in row[group].items()]
        mistakes = [each for each in tried if is_mistake(each[2])]
        kinds = len({kind for _, kind, _ in tried})
        print(f"{group}: {len(mistakes)} mistakes in {len(tried)}, of {kinds} kinds")
        for row, kind, found in mistakes:
            print(f"  {row['problem']} {row['precision']}: {kind}: {found or 'not caught'}")
    sizes = defaultdict(list)
    for row in rows:
        for kind, size in row["smallest"].items():
            sizes[kind, row["precision"]].append(size or float("inf"))
    for (kind, precision), found in sorted(sizes.items()):
        median, worst = statistics.median_high(found), max(found)
        print(f"{kind} at {precision}: median {median:.2g}, worst {worst:.2g}, of {len(found)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("problems", nargs="*", help="by default, the library")
    parser.add_argument("--precisions", nargs="+", default=["fp32", "fp16", "bf16"])
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--out", type=Path, required=True)
    arguments = parser.parse_args()
    sources, rows = find_problems(arguments.problems), []
    jobs = [(each, name, arguments.seed) for name in arguments.precisions for each in sources]
    with multiprocessing.Pool(arguments.jobs) as pool, arguments.out.open("w") as out:
        for row in pool.imap_unordered(measure, jobs):
            rows.append(row)
            print(json.dumps(row), file=out, flush=True)
    summarise(rows)


if __name__ == "__main__":
    main()

"""Verdicts as the traces of a FlashInfer-Bench dataset, with the solutions that they name."""

import ast
import collections
import contextlib
import functools
import hashlib
import json
import re
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import kettle
from kettle.api.inputs import resolve_candidate
from kettle.formats.literals import assigned
from kettle.formats.schema import (
    DefinitionWorkload,
    Signature,
    Solution,
    SolutionFile,
    SolutionSpec,
)
from kettle.formats.solutions import read_solution
from kettle.judge.candidate import Candidate
from kettle.judge.languages import imported_by
from kettle.problems.source import find_problem
from kettle.record.episode import Episode
from kettle.record.errors import StatusError, usage_error, writing
from kettle.record.replacing import replace_file
from kettle.record.verdict import BenchmarkAnswer, Status, Timing, Verdict

_STATUSES = {
    Status.SYNTAX_ERROR: "COMPILE_ERROR",
    Status.NO_MODEL: "COMPILE_ERROR",
    Status.COMPILE_ERROR: "COMPILE_ERROR",
    Status.TIMEOUT: "TIMEOUT",
    Status.INCORRECT: "INCORRECT_NUMERICAL",
}
_WRONG_FORM = re.compile(r"\bWrong (shape|structure|dtype):")
_ENTRY = """

_kettle_model = ModelNew()


def kettle_entry({arguments}):
    return _kettle_model({arguments})
"""


@dataclass(frozen=True)
class TracedProblem:
    signature: Signature
    workloads: dict[str, DefinitionWorkload]
    """Those that ran as the dataset has them, and not on values that kettle made up."""

    @classmethod
    def of(cls, text: str, selected: Collection[str]) -> "TracedProblem":
        """From the text that a definition was translated into, which every record keeps.

        With no workload `selected`, all were judged.
        """
        try:
            tree = ast.parse(text)
            signature = Signature.model_validate(assigned(tree, "DEFINITION"))
            listed = {n: DefinitionWorkload(**w) for n, w in assigned(tree, "WORKLOADS").items()}
        except (SyntaxError, ValueError, AttributeError, TypeError):
            raise usage_error(
                "Traces need a definition of FlashInfer-Bench or SOL-ExecBench as the problem."
            ) from None
        if not (real := {n: each for n, each in listed.items() if each.uuid and not each.absent}):
            raise usage_error(
                f"Traces need the dataset's own workloads, and those of {signature.name}, or their "
                "safetensors files, are not here."
            )
        return cls(signature, {n: w for n, w in real.items() if n in selected or not selected})


def trace_writer(
    root: Path, problem: str, path: Path, workloads: Collection[str]
) -> Callable[[Verdict], str]:
    """For one check. A problem that has no traces is refused before any judging."""
    traced = TracedProblem.of(find_problem(problem).text, workloads)
    code, name = resolve_candidate(path, travels=True), f"{traced.signature.name}_{path.stem}"

    def write(verdict: Verdict) -> str:
        """The verdict is still to be shown, whatever becomes of its traces."""
        try:
            count = TraceSet(root).add(traced, code, verdict, name, "kettle")
        except StatusError as error:
            return f"No traces were written: {error}"
        if not count:
            return "No traces were written: a trace needs a failure, or a pass with a time."
        return f"Traces written under {root}: {count:,}."

    return write


class TraceSet:
    """A dataset's root, with its folders `solutions` and `traces`."""

    def __init__(self, root: Path) -> None:
        self._root = root

    def add(
        self, problem: TracedProblem, code: Candidate, verdict: Verdict, name: str, author: str
    ) -> int:
        """Returns how many traces it wrote. A candidate that was a solution keeps its name."""
        if not (evaluations := dict(_evaluations(problem, verdict))):
            return 0
        signature = problem.signature
        solution = self._keep(_solution(code, signature, name, author), signature)
        lines = []
        for workload, evaluation in evaluations.items():
            trace = {
                "definition": signature.name,
                "workload": _workload(problem.workloads[workload], signature),
                "solution": solution.name,
                "evaluation": evaluation,
            }
            lines.append(json.dumps(trace) + "\n")
        path = self._place("traces", solution, signature, ".jsonl")
        with writing(path, "change --traces", Status.BAD_PROBLEM):
            path.parent.mkdir(parents=True, exist_ok=True)
            # One unbuffered write, so that checks which run at once do not mix their lines.
            with path.open("ab", buffering=0) as file:
                file.write("".join(lines).encode())
        return len(lines)

    @functools.cached_property
    def _solutions(self) -> dict[str, Solution]:
        found = {}
        for path in (self._root / "solutions").rglob("*.json"):
            with contextlib.suppress(StatusError):
                solution = read_solution(path)
                found[solution.name] = solution
        return found

    def _keep(self, solution: Solution, signature: Signature) -> Solution:
        """Names are unique in a dataset, so other code under a known name gets a longer one."""
        solution = solution.model_copy(update={"definition": signature.name})
        if self._solutions.get(solution.name, solution) != solution:
            digest = hashlib.sha256(solution.model_dump_json().encode()).hexdigest()
            solution = solution.model_copy(update={"name": f"{solution.name}_{digest[:8]}"})
        if solution.name not in self._solutions:
            path = self._place("solutions", solution, signature) / f"{_safe(solution.name)}.json"
            with writing(path, "change --traces", Status.BAD_PROBLEM):
                replace_file(path, solution.model_dump_json(indent=2, exclude_none=True).encode())
            self._solutions[solution.name] = solution
        return solution

    def _place(self, top: str, solution: Solution, signature: Signature, suffix: str = "") -> Path:
        parts = (solution.author, signature.op_type or "other", signature.name + suffix)
        return self._root.joinpath(top, *map(_safe, parts))


def export_traces(episodes: Iterable[Episode], root: Path) -> str:
    """Each submission becomes a solution by its model. Returns what was done, in a sentence."""
    traces, written, refused = TraceSet(root), 0, collections.Counter[str]()
    for episode in episodes:
        header, submission = episode.header, episode.submission
        assert submission is not None
        try:
            problem = TracedProblem.of(header.task.source, header.judge.get("workloads", ()))
        except StatusError as error:
            refused[str(error)] += 1
            continue
        code = Candidate.from_text(submission.code)
        written += traces.add(problem, code, submission.verdict, episode.name, header.agent.model)
    reasons = [f"Left out {count:,}: {reason}" for reason, count in refused.items()]
    if not written:
        raise usage_error(" ".join(["No episode gave a trace.", *reasons]))
    return "\n".join([f"Wrote {written:,} traces under {root}.", *reasons])


def _safe(name: str) -> str:
    return re.sub(r"[^\w.+-]|^\.", "_", name, flags=re.ASCII)[-200:]


def _solution(code: Candidate, signature: Signature, name: str, author: str) -> Solution:
    language = "python"
    with contextlib.suppress(StatusError):
        if original := code.solution():
            return original
        language = "triton" if "triton" in imported_by(code) else language
    arguments = ", ".join(re.sub(r"\W", "_", each) + "_" for each in signature.inputs)
    spec = SolutionSpec(
        language=language,
        # The same under SOL-ExecBench's name for the field.
        languages=["pytorch" if language == "python" else language],
        target_hardware=["LOCAL"],
        entry_point="main.py::kettle_entry",
        destination_passing_style=False,
    )
    main = SolutionFile(path="main.py", content=code.code + _ENTRY.format(arguments=arguments))
    return Solution(name=name, definition=signature.name, author=author, spec=spec, sources=[main])


def _workload(workload: DefinitionWorkload, signature: Signature) -> dict[str, Any]:
    fields = workload.model_dump(exclude_unset=True, exclude={"files"})
    given = fields.get("inputs", {})
    return fields | {"inputs": {n: given.get(n, {"type": "random"}) for n in signature.inputs}}


def _evaluations(problem: TracedProblem, verdict: Verdict) -> Iterator[tuple[str, dict[str, Any]]]:
    """A pass needs both kettle's word and the benchmark's, and a time."""
    checks = verdict.correctness
    answers = {each.workload: each for each in checks.benchmark_answers} if checks else {}
    timings = {each.name: each.timing for each in verdict.workloads}
    failed_at = checks.failure.workload if checks and checks.failure else None
    for name in problem.workloads if verdict.status.is_judged else ():
        answer = answers.get(name, BenchmarkAnswer())
        if verdict.status is not Status.CORRECT:
            if failed_at in (None, name):
                yield name, _evaluation(verdict, _failure(verdict), str(verdict), answer)
        elif answer.refusal:
            log = f"kettle finds it right, and the benchmark's rule does not: {answer.refusal}."
            yield name, _evaluation(verdict, "INCORRECT_NUMERICAL", log, answer)
        elif timing := timings.get(name):
            clock, performance = _performance(timing)
            log = f"{verdict}\nThe times are medians of {clock}."
            yield name, _evaluation(verdict, "PASSED", log, answer) | {"performance": performance}


def _failure(verdict: Verdict) -> str:
    if verdict.status is Status.INCORRECT and (form := _WRONG_FORM.search(verdict.message)):
        return "INCORRECT_DTYPE" if form[1] == "dtype" else "INCORRECT_SHAPE"
    return _STATUSES.get(verdict.status, "RUNTIME_ERROR")


def _evaluation(verdict: Verdict, status: str, log: str, answer: BenchmarkAnswer) -> dict[str, Any]:
    evaluation: dict[str, Any] = {
        "status": status,
        "environment": {
            "hardware": verdict.device or "unknown",
            "libs": {"kettle": kettle.__version__},
        },
        "timestamp": datetime.now(UTC).isoformat(),
        "log": log,
    }
    if status in ("PASSED", "INCORRECT_NUMERICAL"):
        errors = {
            "max_absolute_error": answer.max_abs_error,
            "max_relative_error": answer.max_rel_error,
        }
        # The schema would read a figure that is left out as 0.
        evaluation["correctness"] = {n: "NaN" if e is None else e for n, e in errors.items()}
    return evaluation


def _performance(timing: Timing) -> tuple[str, dict[str, float]]:
    """Both benchmarks time on the device."""
    ours, theirs, clock = timing.candidate.device_us, timing.reference.device_us, "the device time"
    if not (ours and theirs):
        ours, theirs, clock = timing.candidate.median_us, timing.reference.median_us, "the latency"
    return clock, {
        "latency_ms": ours / 1e3,
        "reference_latency_ms": theirs / 1e3,
        "speedup_factor": theirs / ours,
    }

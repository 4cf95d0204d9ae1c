"""A kernel for each of a capture's problems: the user's, our best known, or a search's winner."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from kettle.agent import best_known
from kettle.executor.in_flight import InFlight
from kettle.judge.files import read_candidate
from kettle.judge.options import JudgeOptions
from kettle.judge.pool import JudgePool
from kettle.package.model.budget import share_of
from kettle.package.packing import JudgedCandidate, identifier, judge_candidate, pack_kernel
from kettle.problems.source import ProblemSource, find_problem
from kettle.record.capture import Capture, CapturedProblem
from kettle.record.errors import StatusError, usage_error, verdict_of
from kettle.record.folder import RunFolder
from kettle.record.optimized import PartResult
from kettle.record.speedup import Speedup, speedup_of, timings_of
from kettle.record.units import format_ratio
from kettle.record.verdict import Status
from kettle.search.result import SearchResult
from kettle.search.settings import SearchSettings

Search = Callable[..., SearchResult]
"""`api.optimizing.optimize`, with the models given."""
Say = Callable[[str], None]
_NO_KERNEL = "no known kernel fits it; give --model to search for one, or your own with --start"


@dataclass(eq=False)
class PartKernel:
    """One problem, on its way from a kernel's file to a folder of a package."""

    part: CapturedProblem
    problem: ProblemSource
    options: JudgeOptions
    result: PartResult
    files: Sequence[Path] = ()
    """The first one that is correct counts."""
    judged: JudgedCandidate | None = field(default=None, repr=False)
    is_fault: bool = False
    """Whether the machine is to blame for its being left out."""

    @property
    def name(self) -> str:
        return identifier(self.part.problem)

    @property
    def is_in(self) -> bool:
        return self.result.left_out is None

    def note(self, **changes: Any) -> None:
        self.result = self.result.model_copy(update=changes)


def starting_kernels(
    capture: Capture, folder: Path, options: JudgeOptions, start: Path | None
) -> list[PartKernel]:
    own, found = _own_files(capture, start) if start else {}, []
    for part in capture.problems:
        mine = own.get(part.problem)
        files = [mine] if mine else best_known.fitting(part.name, capture.target)
        result = PartResult(
            problem=part.problem,
            origin="start" if mine else "best_known" if files else None,
            left_out=None if files else _NO_KERNEL,
        )
        fixed = {"target": capture.target, "precision": part.precision}
        problem = find_problem(str(part.file_in(folder.absolute())))
        found.append(PartKernel(part, problem, options.model_copy(update=fixed), result, files))
    return found


def _own_files(capture: Capture, start: Path) -> dict[str, Path]:
    paths = {each.problem: each.file_in(start) for each in capture.problems}
    if not (found := {name: path for name, path in paths.items() if path.is_file()}):
        names = ", ".join(path.name for path in paths.values())
        raise usage_error(
            f"For a capture, --start is a folder of kernels that are named as their problems, and "
            f"{start} holds none of {names}."
        )
    return found


def judge_kernels(kernels: Sequence[PartKernel], pool: JudgePool, say: Say) -> None:
    def judge(kernel: PartKernel) -> None:
        for path in kernel.files:
            try:
                with pool.lend(kernel.problem, kernel.options) as lent:
                    kernel.judged = judge_candidate(
                        lent, kernel.problem, read_candidate(path), kernel.options, timing=True
                    )
                verdict = kernel.judged.verdict
            except StatusError as error:
                verdict = verdict_of(error)
            if verdict.status is Status.CORRECT:
                kernel.files = [path]
                break
        timings, reason = timings_of(verdict), None
        if verdict.status is not Status.CORRECT:
            reason = f"alone it is {verdict.status}: {verdict.message.rstrip('.')}"
        elif timings and all(each.speedup_ci95[1] < 1 for each in timings):
            reason = "alone it is slower than the original at every workload"
        kernel.note(verdict=verdict, left_out=reason)
        kernel.is_fault = verdict.status is Status.NOT_JUDGED
        if reason:
            say(f"{kernel.part.problem} is left out, as {reason}.")
        elif isinstance(speedup := speedup_of(verdict), Speedup):
            say(f"Alone, {kernel.part.problem} is {format_ratio(speedup.value)} as fast.")

    _for_each([each for each in kernels if each.files], judge, pool.size)


def search_kernels(
    kernels: Sequence[PartKernel], search: Search, whole: SearchSettings, out: Path, say: Say
) -> list[PartKernel]:
    """It gives those that have a new kernel. Raises StatusError for a fault."""
    done: list[SearchResult] = []
    changed = []
    for number, kernel in enumerate(kernels):
        gains_us = [each.part.gain_us for each in kernels[number:]]
        if (settings := share_of(whole, done, gains_us)) is None:
            if not kernel.files:
                kernel.note(left_out="the budget was spent before its search could begin")
            continue
        say(f"Searching for {kernel.part.problem}.")
        folder = out / "searches" / kernel.part.problem
        start = next(iter(kernel.files), None)
        found = search(
            kernel.problem, out=folder, options=kernel.options, settings=settings, start=start
        )
        if found.fault:
            raise StatusError(Status.NOT_JUDGED, found.why_stopped)
        done.append(found)
        kernel.note(search=RunFolder(folder).search_page.relative_to(out).as_posix())
        if found.verdict is None:
            kernel.note(left_out="its search found no correct kernel")
        elif found.verdict != found.start_verdict:
            kernel.files = [RunFolder(folder).best_kernel]
            kernel.note(origin="search")
            changed.append(kernel)
    return changed


def pack_kernels(kernels: Sequence[PartKernel], pool: JudgePool, folder: Path, say: Say) -> None:
    def pack(kernel: PartKernel) -> None:
        assert kernel.judged
        say(f"Packaging {kernel.part.problem}.")
        try:
            with pool.lend(kernel.problem, kernel.options) as lent:
                place = folder / kernel.name
                notes = pack_kernel(lent, kernel.judged, place, kernel.part, is_tried_in_model=True)
            kernel.note(notes=notes)
        except StatusError as error:
            kernel.note(left_out=as_clause(str(error)))
            kernel.is_fault = error.status is Status.NOT_JUDGED

    _for_each([each for each in kernels if each.is_in], pack, pool.size)


def as_clause(sentence: str) -> str:
    return sentence[:1].lower() + sentence[1:].rstrip(".")


def _for_each(kernels: Sequence[PartKernel], work: Callable[[PartKernel], None], jobs: int) -> None:
    with InFlight[PartKernel, None](jobs) as flight:
        list(flight.each((each, functools.partial(work, each)) for each in kernels))

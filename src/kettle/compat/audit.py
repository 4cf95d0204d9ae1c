"""Judging all candidates of a KernelBench run, and setting the verdicts beside the plain rule's."""

import contextlib
import hashlib
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from kettle.compat.audit_folder import AuditFolder
from kettle.compat.disagreements import AuditRow, Disagreement, disagreement, row_of
from kettle.compat.run_folder import Sample, find_level, find_samples, read_published
from kettle.executor.base import Executor
from kettle.judge.candidate import Candidate
from kettle.judge.options import JudgeOptions
from kettle.problems.source import ProblemSource
from kettle.record.base import Record
from kettle.record.errors import StatusError, verdict_of
from kettle.record.speedup import speedup_of, value_of
from kettle.record.text import read_source
from kettle.record.verdict import Status, TargetName, Verdict
from kettle.score.cohort import PS
from kettle.score.statistics import fast_p
from kettle.tools.workbench import Workbench

OnVerdict = Callable[[Sample, Verdict], None]


class AuditReport(Record):
    format: Literal[1] = 1
    level: int
    candidates: int
    statuses: dict[Status, int]
    problems: int
    """What fast_p divides by: the level's problems, less those whose sample 0 has no score."""
    fast_p: dict[str, float]
    """By p, over sample 0 of each problem. Empty where it cannot be told."""
    disagreements: list[Disagreement]
    not_judged: list[AuditRow]
    results: str
    baseline: str

    @property
    def exit_code(self) -> int:
        return max((row.status.exit_code for row in self.not_judged), default=0)


def audit_run(
    run: Path,
    checkout: str,
    level: int | None,
    out: Path | None,
    options: JudgeOptions,
    executor: Executor,
    progress: OnVerdict,
) -> AuditReport:
    """Whatever is wrong with the folders is refused before the first candidate is judged."""
    samples, published = find_samples(run, level), read_published(run)
    level, problems = samples[0].level, find_level(checkout, samples)
    folder = AuditFolder(out or run / f"kettle_level_{level}", run)
    auditor = _Auditor(folder, options, executor, progress)
    found = executor.map(lambda sample: auditor.verdict(problems[sample.problem], sample), samples)
    verdicts = dict(zip(samples, found, strict=True))
    scored = _scored(problems, verdicts)
    folder.write_results(verdicts)
    folder.write_baseline(level, scored)
    compared = (
        disagreement(sample, verdict, published.get((sample.problem, sample.number)))
        for sample, verdict in verdicts.items()
    )
    return AuditReport(
        level=level,
        candidates=len(samples),
        statuses=dict(Counter(verdict.status for verdict in verdicts.values()).most_common()),
        problems=len(scored),
        fast_p=_fast_p(list(scored.values()), is_whole=len(scored) == len(problems)),
        disagreements=[each for each in compared if each],
        not_judged=[row_of(*pair) for pair in verdicts.items() if not pair[1].status.is_judged],
        results=str(folder.results),
        baseline=str(folder.baseline),
    )


@dataclass
class _Auditor:
    _folder: AuditFolder
    _options: JudgeOptions
    _executor: Executor
    _progress: OnVerdict
    _target: TargetName | None = None

    def verdict(self, problem: ProblemSource, sample: Sample) -> Verdict:
        bench = Workbench(problem, self._options, self._executor)
        try:
            text = read_source(sample.path, "candidate")
        except StatusError as error:
            return verdict_of(error)
        # Without the defaults, an option that a later release adds leaves the key as it is.
        settings = self._options.model_dump_json(exclude_defaults=True)
        key = hashlib.sha256("\0".join((settings, problem.text, text)).encode()).hexdigest()[:16]
        verdict = self._folder.recall(sample, key)
        if verdict is None or self._is_outdated(verdict, bench):
            verdict = bench.check(Candidate.from_text(text))
            if verdict.status.is_judged:
                self._folder.keep(sample, key, verdict)
            self._progress(sample, verdict)
        return verdict

    def _is_outdated(self, verdict: Verdict, bench: Workbench) -> bool:
        """An audit that began without a GPU must not mix those verdicts with a GPU's."""
        if (self._options.target, verdict.target) != ("auto", "cpu"):
            return False
        with contextlib.suppress(StatusError):
            self._target = self._target or bench.task().target
        return self._target == "cuda"


def _scored(
    problems: Mapping[int, ProblemSource], verdicts: Mapping[Sample, Verdict]
) -> dict[ProblemSource, Verdict | None]:
    """As upstream has it, sample 0 counts, and a problem that has none is failed."""
    first = {sample.problem: verdict for sample, verdict in verdicts.items() if sample.number == 0}
    return {
        problem: verdict
        for id_, problem in problems.items()
        if (verdict := first.get(id_)) is None
        or (verdict.status.is_judged and (verdict.timing or not verdict.status.passed))
    }


def _fast_p(verdicts: list[Verdict | None], is_whole: bool) -> dict[str, float]:
    speedups = [(value_of(speedup_of(each)) if each else None) or 0.0 for each in verdicts]
    # Without a GPU only the failures are judged, and alone they would pass for a score of 0.
    if not (any(speedups) or (is_whole and any(verdicts))):
        return {}
    shares = fast_p([speedup > 0 for speedup in speedups], speedups, PS)
    return {str(float(p)): float(share) for p, share in zip(PS, shares, strict=True)}

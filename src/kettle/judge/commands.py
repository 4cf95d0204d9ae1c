"""The referee's commands. The client names them here, and the referee implements them."""

from pathlib import Path
from typing import Any, NamedTuple, Protocol

from kettle.judge.candidate import Candidate
from kettle.judge.options import CheckRequest, JudgeOptions
from kettle.judge.standalone_job import Staging
from kettle.problems.source import ProblemSource
from kettle.record.bench import Task
from kettle.record.device import Device
from kettle.record.lint import LintReport
from kettle.record.profile import Peaks
from kettle.record.screening import Screening
from kettle.record.verdict import Verdict


class RefereeSetup(NamedTuple):
    """The first message to a new referee."""

    problem: ProblemSource | None
    options: JudgeOptions
    """Only those that shape a prepared problem. The others come with each command."""
    cache: Path
    fatal: frozenset[str]
    """The steps that have ended earlier referees of this problem."""


class RefereeCall(NamedTuple):
    command: str
    args: tuple[Any, ...]
    kwargs: dict[str, Any]


class RefereeCommands(Protocol):
    """All but `prepare` have a reply."""

    def device(self) -> Device: ...
    def task(self) -> Task: ...
    def lint(self) -> LintReport: ...
    def peaks(self) -> Peaks: ...
    def check(
        self, candidate: Candidate, request: CheckRequest, options: JudgeOptions
    ) -> Verdict: ...
    def screen(
        self, candidate: Candidate, seed: int, slow_us: float | None, options: JudgeOptions
    ) -> Screening: ...
    def staging(self, candidate: Candidate) -> Staging: ...
    def prepare(self, seed: int) -> None: ...

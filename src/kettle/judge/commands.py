"""The referee's commands. The client names them here, and the referee implements them."""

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

WARM_PROBLEMS = 4
LEFT_FOR_MEMORY = 75
"""The exit code of a referee that has made room for another."""


class ProblemSetup(NamedTuple):
    """The problem that the commands after it are about."""

    problem: ProblemSource | None
    options: JudgeOptions
    """Only those that shape a prepared problem. The others come with each command."""
    fatal: frozenset[str]
    """The steps that have ended earlier referees of this problem."""


class RefereeCall(NamedTuple):
    command: str
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    whole_device: bool = False
    """Whether it is to have all of the GPU's memory."""


class RefereeCommands(Protocol):
    """All but `take_up` and `prepare` have a reply."""

    def take_up(self, setup: ProblemSetup) -> None: ...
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

"""A runner's commands. Its client names them here, and its session implements them."""

from abc import ABC, abstractmethod

from kettle.judge.candidate import Candidate
from kettle.judge.messages import (
    Call,
    Instance,
    Ran,
    Strategy,
    TamperCheck,
    Traced,
    Usage,
)
from kettle.problems.source import ProblemSource
from kettle.record.profile import Draw, Work


class RunnerCommands(ABC):
    @abstractmethod
    def load_language(self, module: str) -> None: ...

    @abstractmethod
    def load_candidate(
        self,
        candidate: Candidate,
        problem: ProblemSource | None,
        arch: str,
        build_only: bool,
        allow_model_class: bool,
    ) -> list[str]:
        """Returns warnings."""

    @abstractmethod
    def load_reference(self, problem: ProblemSource, baseline: str) -> None: ...

    @abstractmethod
    def attach(self, size_bytes: int, descriptor: int) -> None: ...

    @abstractmethod
    def report_compiling(self, descriptor: int) -> None:
        """From now on, add the milliseconds spent in a compiler to this event counter."""

    @abstractmethod
    def instantiate(self, name: str, spec: bytes, strategy: Strategy) -> Instance: ...

    @abstractmethod
    def use(self, name: str) -> None:
        """Go back to an earlier instance, and drop the others."""

    @abstractmethod
    def run(self, calls: list[Call], keep_results: bool = True) -> Ran:
        """Results that are kept are read after the last call, so one that it spoils shows."""

    @abstractmethod
    def audit(self, call: Call, follow: bool) -> Ran: ...

    @abstractmethod
    def time(self, calls: list[Call], core: int, dry: bool) -> Ran:
        """A dry run does all the same work around the calls, and leaves the calls out."""

    @abstractmethod
    def usage(self, call: Call, latency_us: float) -> Usage: ...

    @abstractmethod
    def trace(self, call: Call) -> Traced: ...

    @abstractmethod
    def tamper_check(self) -> TamperCheck: ...

    @abstractmethod
    def precisions(self) -> dict[str, str]:
        """The kinds of float that the candidate was seen to compute in, each with the evidence."""

    @abstractmethod
    def work(self, call: Call) -> Work: ...

    @abstractmethod
    def count_launches(self, call: Call) -> int: ...

    @abstractmethod
    def energy(self, call: Call) -> Draw | None: ...

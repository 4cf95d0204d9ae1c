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
    def enter(self, folder: str) -> None:
        """Its scratch folder has this name from now on."""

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
    def rest(self, keep_instance: bool) -> None:
        """Give back memory between two verdicts."""

    @abstractmethod
    def run(self, calls: list[Call], keep_results: bool = True) -> Ran:
        """Results that are kept are read after the last call, so one that it spoils shows."""

    @abstractmethod
    def audit(self, call: Call, follow: bool) -> Ran: ...

    @abstractmethod
    def time(self, calls: list[Call], core: int, dry: bool, lead_us: float = 0) -> Ran:
        """A dry run does all the same work around the calls, and leaves the calls out.

        With a lead, the times are the device's, which waits that long before each call.
        """

    @abstractmethod
    def usage(self, call: Call) -> Usage: ...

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

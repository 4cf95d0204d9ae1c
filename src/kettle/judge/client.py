"""The judge as the coordinator sees it. Nothing here imports torch or anyone else's code."""

import contextlib
import functools
import hashlib
import math
import secrets
import signal
import time
from collections.abc import Callable
from typing import Concatenate, ParamSpec, TypeVar, get_type_hints

from kettle.build.builder import DEFAULT_ARCH
from kettle.judge.candidate import Candidate
from kettle.judge.commands import (
    LEFT_FOR_MEMORY,
    WARM_PROBLEMS,
    ProblemSetup,
    RefereeCall,
    RefereeCommands,
)
from kettle.judge.languages import LANGUAGES, imported_by
from kettle.judge.messages import RefereeReply
from kettle.judge.options import CheckRequest, JudgeOptions
from kettle.judge.process.child import Child, Ended, Spawner, describe_exit
from kettle.judge.runner_client import RunnerClient
from kettle.judge.runner_factory import RunnerFactory
from kettle.judge.standalone_job import BuiltExtension, RecordingBuilder, Staging
from kettle.judge.verdicts import make_verdict
from kettle.problems.self_contained import is_self_contained
from kettle.problems.source import ProblemSource
from kettle.record.base import Record
from kettle.record.bench import Task
from kettle.record.device import Device
from kettle.record.errors import StatusError
from kettle.record.lint import LintReport
from kettle.record.profile import Peaks
from kettle.record.screening import Screening
from kettle.record.verdict import Status, TargetName, Verdict
from kettle.settings import cache_folder
from kettle.targets.devices import has_gpu_driver

R = TypeVar("R", bound=Record)
P = ParamSpec("P")


def secret_seed() -> int:
    return secrets.randbits(53)


def problem_key(problem: ProblemSource | None, options: JudgeOptions) -> str:
    """The same on every machine for requests that can share a prepared problem."""
    text = f"{options.target} {options.precision} {options.backward} {problem and problem.text}"
    text += "".join(map(repr, (*options.workloads, *(problem.files.modules if problem else ()))))
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:16]


class Judge(contextlib.AbstractContextManager["Judge"]):
    """Judges one candidate at a time. Its processes stay warm until it is closed."""

    def __init__(
        self, problem: ProblemSource | None, options: JudgeOptions, gpu: str | None = None
    ) -> None:
        self.gpu = gpu
        self._problem = problem
        self._options = options
        self._cache = cache_folder()
        self._started: Spawner | None = None
        self._referee: Child | None = None
        self._checked_by: Child | None = None
        self._told: ProblemSetup | None = None
        """The problem that the referee is on."""
        self._recent = [(problem, options.for_problem())]
        """The problems that the referee may have warm, the present one last."""
        self._fatal: frozenset[str] = frozenset()

    def __exit__(self, *_details: object) -> None:
        self.close()

    def close(self) -> None:
        self._end_referee()
        if self._started:
            self._started.close()
            self._started = None

    def holds(self, problem: ProblemSource | None, options: JudgeOptions) -> bool:
        return (problem, options.for_problem()) in self._recent

    @property
    def keys(self) -> list[str]:
        return [problem_key(*each) for each in self._recent]

    def take_up(self, problem: ProblemSource | None, options: JudgeOptions) -> None:
        """Go on with another problem, in the same referee if neither can affect the other."""
        if (new := (problem, options.for_problem())) != self._recent[-1]:
            if not _can_share(self._recent[-1], new):
                self._end_referee()
                self._recent.clear()
                vars(self).pop("device", None)
            self._recent = [*(each for each in self._recent if each != new), new][-WARM_PROBLEMS:]
            self._fatal = frozenset()
        self._problem, self._options = problem, options

    @functools.cached_property
    def device(self) -> Device:
        return self._ask(RefereeCommands.device)

    def task(self) -> Task:
        return self._ask(RefereeCommands.task)

    def lint(self) -> LintReport:
        return self._ask(RefereeCommands.lint)

    def measure_peaks(self) -> Peaks:
        return self._ask(RefereeCommands.peaks)

    def staging(self, candidate: Candidate) -> Staging:
        """For the candidate that was checked last. A referee that is new checks it again."""
        staging = self._ask(RefereeCommands.staging, candidate)
        if self._referee is not self._checked_by:
            self.check(candidate, CheckRequest(seed=secret_seed()))
            staging = self._ask(RefereeCommands.staging, candidate)
        return staging

    def prepare(self, seed: int) -> None:
        """Have the referee work out this seed's trials in its spare time, and keep them."""
        with contextlib.suppress(Ended, StatusError):
            self._running_referee().send(_call(RefereeCommands.prepare, seed))

    def check(self, candidate: Candidate, request: CheckRequest) -> Verdict:
        started = time.monotonic()
        try:
            verdict = self._ask(RefereeCommands.check, candidate, request, self._options)
        except StatusError as error:
            return make_verdict(error, candidate, None, started, [])
        self._checked_by = self._referee
        total_s, phases = time.monotonic() - started, verdict.seconds.phases
        # The referee has not seen its own start, nor a first try that lacked memory.
        unseen_s = max(total_s - sum(phases.values()), 0)
        phases = phases | {"start": phases.get("start", 0) + unseen_s}
        seconds = verdict.seconds.model_copy(update={"total": total_s, "phases": phases})
        return verdict.model_copy(update={"seconds": seconds})

    def screen(self, candidate: Candidate, seed: int, slow_us: float | None) -> Screening:
        return self._ask(RefereeCommands.screen, candidate, seed, slow_us, self._options)

    def build(self, candidate: Candidate, arch: str | None = None) -> Verdict:
        """Import the candidate and build its extensions. No device is started for it."""
        return self.build_extensions(candidate, arch)[0]

    def build_extensions(
        self, candidate: Candidate, arch: str | None = None
    ) -> tuple[Verdict, list[BuiltExtension]]:
        builder = RecordingBuilder(self._cache)
        started, runner, warnings = time.monotonic(), None, []
        outcome: StatusError | tuple[Status, str]
        try:
            candidate.tree()
            target, found_arch = self.build_target()
            factory = RunnerFactory(
                self._spawner, builder, self._options, target, arch or found_arch
            )
            runner = RunnerClient(factory, candidate, build_only=True)
            with contextlib.closing(runner):
                warnings = runner.load(self._problem)
            outcome = (Status.BUILT, _built(candidate, len(runner.builds.results)))
        except StatusError as error:
            outcome = error
        verdict = make_verdict(outcome, candidate, runner, started, warnings)
        return verdict, builder.of(candidate.code)

    def build_target(self) -> tuple[TargetName, str]:
        if self._may_use_gpu():
            with contextlib.suppress(StatusError):
                if self.device.target == "cuda":
                    return "cuda", self.device.arch
        return "cpu", DEFAULT_ARCH

    def _may_use_gpu(self) -> bool:
        return self._options.target != "cpu" and has_gpu_driver()

    @property
    def _spawner(self) -> Spawner:
        if self._started is None or not self._started.is_alive():
            self.close()
            self._started = Spawner.start(self.gpu, on_cpu=not self._may_use_gpu())
        return self._started

    def _running_referee(self) -> Child:
        spawner = self._spawner
        if self._referee is None:
            self._referee, self._told = Child(spawner, "referee", cache=str(self._cache)), None
        if (setup := ProblemSetup(*self._recent[-1], self._fatal)) != self._told:
            self._told = setup
            with contextlib.suppress(Ended):
                self._referee.send(_call(RefereeCommands.take_up, setup))
        return self._referee

    def _end_referee(self, wait: bool = False) -> int | None:
        referee, self._referee = self._referee, None
        return referee.end(wait) if referee else None

    def _ask(
        self,
        command: Callable[Concatenate[RefereeCommands, P], R],
        *args: P.args,
        **kwargs: P.kwargs,
    ) -> R:
        """What may have suffered for the memory that other judges hold is done again, alone."""
        kind: type[R] = get_type_hints(command)["return"]
        call = _call(command, *args, **kwargs)
        reply = self._exchange(call)
        if reply.was_crowded:
            self._end_referee(wait=True)
            reply = self._exchange(call._replace(whole_device=True))
        if reply.status:
            raise StatusError(reply.status, reply.message)
        return kind.model_validate(reply.result)

    def _exchange(self, call: RefereeCall) -> RefereeReply:
        """A referee that dies in a risky step is replaced by one that leaves the step out."""
        risk = None
        try:
            referee = self._running_referee()
            with contextlib.suppress(Ended):
                referee.send(call)
            while not (reply := RefereeReply.model_validate_json(referee.receive(math.inf))).final:
                risk = reply.risk
        except Ended as error:
            code = self._end_referee(wait=True)
            if code == LEFT_FOR_MEMORY:
                return self._exchange(call)
            if risk is not None and risk not in self._fatal:
                self._fatal |= {risk}
                return self._exchange(call)
            if code == -signal.SIGALRM:
                raise StatusError(
                    Status.BAD_PROBLEM, "The reference ran for ten minutes."
                ) from error
            raise StatusError(Status.NOT_JUDGED, f"The referee {describe_exit(code)}.") from error
        except BaseException:
            # Its answer would otherwise be taken for that of the next request.
            self._end_referee()
            raise
        if reply.spent:
            self._end_referee()
        if reply.result is None and not reply.status:
            # A module that the problem imports has changed, so all that was learnt is void.
            self._fatal = frozenset()
            return self._exchange(call)
        return reply


def _can_share(*problems: tuple[ProblemSource | None, JudgeOptions]) -> bool:
    devices = {(options.target, options.precision == "tf32") for _, options in problems}
    return len(devices) == 1 and all(is_self_contained(each.text) for each, _ in problems if each)


def _call(
    command: Callable[Concatenate[RefereeCommands, P], object], *args: P.args, **kwargs: P.kwargs
) -> RefereeCall:
    return RefereeCall(command.__name__, args, kwargs)


def _built(candidate: Candidate, extensions: int) -> str:
    if extensions:
        count = "1 extension" if extensions == 1 else f"{extensions} extensions"
        return f"Built {count}, and found ModelNew."
    titles = " and ".join(LANGUAGES[name].title for name in imported_by(candidate))
    later = f" {titles} kernels compile at their first call." if titles else ""
    return f"Found ModelNew, and no extension to build.{later}"

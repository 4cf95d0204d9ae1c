"""The trusted end of a runner: its builds, its limits, and the status of each way to fail."""

import contextlib
import hashlib
import os
import signal
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TypeVar

import psutil
from pydantic import ValidationError

from kettle.build.builder import Builder, BuildResult
from kettle.build.spec import ExtensionSpec
from kettle.judge import languages
from kettle.judge.candidate import NO_MODEL, Candidate
from kettle.judge.messages import Failure, Loaded, Reply, Started
from kettle.judge.options import JudgeOptions
from kettle.judge.process.child import Child, Ended, Spawner, describe_exit
from kettle.problems.source import ProblemSource
from kettle.record.base import Record
from kettle.record.errors import StatusError
from kettle.record.units import format_bytes
from kettle.record.verdict import Status, TargetName

R = TypeVar("R", bound=Record)

_START_TIMEOUT_S = 120
_MAX_PRINTED_BYTES = 16 << 20
_MAX_PROCESSES = 64
_MAX_BUILDS = 32
_STATUSES = {
    "error": Status.RUNTIME_ERROR,
    "memory": Status.OUT_OF_MEMORY,
    "compile": Status.COMPILE_ERROR,
    "subclass": Status.INVALID,
}


@dataclass(frozen=True)
class RunnerFactory:
    """What every runner of one judge is made with."""

    spawner: Spawner
    builder: Builder
    options: JudgeOptions
    target: TargetName
    arch: str


@dataclass
class Builds:
    results: list[BuildResult] = field(default_factory=list)
    seconds: float = 0.0
    has_cuda: bool = False

    @property
    def failed(self) -> BuildResult | None:
        return next((each for each in reversed(self.results) if not each.status.passed), None)


class RunnerClient:
    """The runner is frozen between commands, so it can neither work ahead nor disturb others."""

    def __init__(
        self, factory: RunnerFactory, candidate: Candidate | None, build_only: bool = False
    ) -> None:
        """Without a candidate, the runner is for the reference."""
        self._factory = factory
        self._build_only = build_only
        self._is_reference = candidate is None
        self.candidate = candidate or Candidate(code="")
        self.left_s = factory.options.timeout_s
        self.builds = Builds()
        self.guards: list[str] = []
        self._has_interpreted = False
        self._memory_bytes = factory.options.memory_bytes
        digest = hashlib.sha256(self.candidate.code.encode()).hexdigest()[:16]
        self.child = Child(
            factory.spawner,
            "runner",
            scratch=f"candidate-{digest}" if candidate else "reference",
            target=factory.target,
            build_only=build_only,
            memory_bytes=self._memory_bytes,
        )

    def wait_for_start(self) -> None:
        if self.guards:
            return
        try:
            reply = Reply.model_validate_json(self.child.receive(_START_TIMEOUT_S))
        except (Ended, TimeoutError) as error:
            self.child.end()
            cause = str(self.child.printed).strip().rpartition("\n")[2] or "no reason given"
            raise StatusError(Status.NOT_JUDGED, f"A runner could not start: {cause}") from error
        watched = ["time", "processes", "output", "environment"]
        self.guards = [*watched, *Started.model_validate(reply.result).guards]

    def load(self, problem: ProblemSource | None) -> list[str]:
        """Import the candidate, building what it asks for. Returns warnings."""
        languages.check_usable(self.candidate, self._factory.target, self._build_only)
        self._import_languages()
        loaded = self.ask(
            Loaded,
            "load_candidate",
            candidate=self.candidate,
            problem=problem,
            arch=self._factory.arch,
            build_only=self._build_only,
        )
        if self.builds.failed and not any(each.status.passed for each in self.builds.results):
            # The candidate caught the error, and is left with nothing that it asked for.
            raise self._build_refusal(self.builds.failed)
        return loaded.warnings

    def _import_languages(self) -> None:
        """None of the candidate's code has run yet, so a failure and the time are not its own."""
        left_s, self.left_s = self.left_s, _START_TIMEOUT_S
        for backend in languages.imported_by(self.candidate):
            language = languages.LANGUAGES[backend]
            try:
                self.tell("load_language", module=language.module)
            except StatusError as refusal:
                message = f"{language.title} is installed, but cannot be imported: {refusal}"
                raise StatusError(Status.NOT_JUDGED, message) from refusal
        self.left_s = left_s

    def ask(self, kind: type[R], command: str, **arguments: object) -> R:
        result = self.tell(command, (), **arguments)
        try:
            return kind.model_validate(result)
        except ValidationError as error:
            raise _forged() from error

    def tell(self, command: str, descriptors: Sequence[int] = (), **arguments: object) -> object:
        try:
            return self._tell(command, descriptors, arguments)
        except StatusError as refusal:
            if self._is_reference:
                message = f"The reference could not be timed: {refusal}"
                raise StatusError(Status.NOT_JUDGED, message) from refusal
            raise

    def _tell(self, command: str, descriptors: Sequence[int], arguments: object) -> object:
        self.wait_for_start()
        reply = self._exchange((command, arguments), descriptors)
        while reply.build or reply.interpreting:
            self._has_interpreted |= reply.interpreting and self._factory.target == "cpu"
            reply = self._exchange(reply.build and self._build(reply.build))
        if reply.failure:
            raise self._refusal(reply.failure)
        if self._needs_gpu() and not self._build_only:
            raise self._no_gpu()
        return reply.result

    def close(self) -> None:
        self.child.end()

    def _exchange(self, request: object, descriptors: Sequence[int] = ()) -> Reply:
        started = time.monotonic()
        try:
            self.child.signal(signal.SIGCONT)
            self.child.send(request, descriptors)
            message = self.child.receive(self.left_s, self._check_limits)
            self.child.signal(signal.SIGSTOP)
            self.left_s -= time.monotonic() - started
            return Reply.model_validate_json(message)
        except TimeoutError as error:
            self.child.end(wait=True)
            if self._has_interpreted:
                cause = "Triton's interpreter ran out of time: use a GPU, or raise --timeout."
                raise StatusError(Status.NOT_JUDGED, cause) from error
            limit_s = self._factory.options.timeout_s
            message_text = f"The candidate was still running after its limit of {limit_s:g} s."
            raise StatusError(Status.TIMEOUT, message_text) from error
        except Ended as error:
            raise self._death() from error
        except ValidationError as error:
            raise _forged() from error

    def _check_limits(self) -> None:
        if self.child.printed.total_bytes > _MAX_PRINTED_BYTES:
            message = f"The candidate printed more than {format_bytes(_MAX_PRINTED_BYTES)}."
            raise StatusError(Status.RUNTIME_ERROR, message)
        group = _process_group(self.child.pid)
        if len(group) > _MAX_PROCESSES:
            message = f"The candidate started more than {_MAX_PROCESSES} processes."
            raise StatusError(Status.RUNTIME_ERROR, message)
        if group.get(self.child.pid, (True, 0))[0]:
            raise Ended
        if sum(size for _, size in group.values()) > self._memory_bytes:
            message = f"The candidate used more than {format_bytes(self._memory_bytes)} of memory."
            raise StatusError(Status.OUT_OF_MEMORY, message)

    def _death(self) -> StatusError:
        code = self.child.end(wait=True)
        if code is None:
            return StatusError(Status.NOT_JUDGED, "The judge's parent process has died.")
        return StatusError(Status.RUNTIME_ERROR, f"The candidate's process {describe_exit(code)}.")

    def _build(self, spec: ExtensionSpec) -> BuildResult:
        if len(self.builds.results) >= _MAX_BUILDS:
            message = f"The candidate called load_inline more than {_MAX_BUILDS} times."
            raise StatusError(Status.RUNTIME_ERROR, f"{message} Call it once, at import.")
        started = time.monotonic()
        result = self._factory.builder.build(spec, self.candidate.code, self._factory.arch)
        self.builds.seconds += time.monotonic() - started
        self.builds.has_cuda |= spec.needs_cuda and result.status.passed
        self.builds.results.append(result)
        if result.status is Status.NOT_JUDGED:
            raise StatusError(result.status, result.message, result.diagnostics)
        return result

    def _refusal(self, failure: Failure) -> StatusError:
        if failed := self.builds.failed:
            return self._build_refusal(failed)
        if failure.kind == "no_model":
            built = "The extension builds, but the" if self.builds.results else "The"
            return StatusError(Status.NO_MODEL, built + NO_MODEL.removeprefix("The"))
        if failure.kind == "gpu" and self._factory.target == "cpu":
            if self._needs_gpu():
                return self._no_gpu()
            message = f"The candidate cannot run on the cpu target ({failure.message})."
            return StatusError(Status.NOT_JUDGED, message)
        found = [self.candidate.diagnostic(failure.line, failure.message)] if failure.line else []
        where = f" at line {failure.line}" if failure.line else ""
        status = _STATUSES.get(failure.kind, Status.RUNTIME_ERROR)
        return StatusError(status, f"{failure.message.rstrip('.')}{where}.", found)

    def _build_refusal(self, failed: BuildResult) -> StatusError:
        also = "" if self.candidate.defines_model() else f" {NO_MODEL}"
        return StatusError(failed.status, failed.message + also, failed.diagnostics)

    def _needs_gpu(self) -> bool:
        return self.builds.has_cuda and self._factory.target == "cpu"

    def _no_gpu(self) -> StatusError:
        message = "There is no GPU to run this CUDA candidate on; its extension builds."
        return StatusError(Status.NOT_JUDGED, message)


def _forged() -> StatusError:
    return StatusError(Status.INVALID, "The candidate interfered with the judge's messages.")


def _process_group(leader: int) -> dict[int, tuple[bool, int]]:
    """For each member: whether it has ended, and the memory that it shares with no file."""
    members = {}
    for pid in psutil.pids():
        with contextlib.suppress(OSError, psutil.Error):
            if os.getpgid(pid) == leader:
                process = psutil.Process(pid)
                memory = process.memory_info()
                members[pid] = (
                    process.status() == psutil.STATUS_ZOMBIE,
                    memory.rss - memory.shared,
                )
    return members

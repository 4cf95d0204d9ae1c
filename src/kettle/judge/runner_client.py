"""The trusted end of a runner: its builds, its limits, and the status of each way to fail."""

import contextlib
import functools
import math
import os
import signal
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Concatenate, NamedTuple, ParamSpec, TypeVar, get_type_hints

import psutil
from pydantic import TypeAdapter, ValidationError

from kettle.build.builder import BuildResult
from kettle.build.cutlass import GET_CUTLASS
from kettle.build.spec import ExtensionSpec
from kettle.judge import device_lock, languages
from kettle.judge.candidate import NO_MODEL, Candidate
from kettle.judge.messages import Failure, Reply, Started
from kettle.judge.process.child import Ended, describe_exit
from kettle.judge.runner_commands import RunnerCommands
from kettle.judge.runner_factory import RunnerFactory
from kettle.judge.scratch import Scratch
from kettle.judge.stopwatch import phase
from kettle.judge.time_limit import COMPILE_LIMIT_S, TimeLimit
from kettle.problems.source import ProblemSource
from kettle.record.errors import StatusError, ToolFault
from kettle.record.units import format_bytes
from kettle.record.verdict import Status

P = ParamSpec("P")
R = TypeVar("R")

_START_TIMEOUT_S = 120
_MAX_PRINTED_BYTES = 16 << 20
_MAX_PROCESSES = 64
_MAX_BUILDS = 32
_DRAIN_S = 0.5
_STATUSES = {
    "error": Status.RUNTIME_ERROR,
    "memory": Status.OUT_OF_MEMORY,
    "compile": Status.COMPILE_ERROR,
    "subclass": Status.INVALID,
}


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
        self,
        factory: RunnerFactory,
        candidate: Candidate | None,
        build_only: bool = False,
        title: str | None = None,
    ) -> None:
        """Without a candidate it is for the reference. A baseline's runner has a `title`."""
        self._factory = factory
        self._build_only = build_only
        self._is_reference = candidate is None
        self._title = title or ("The reference" if candidate is None else None)
        self.candidate = candidate or Candidate(code="")
        self.limit = TimeLimit(factory.options.timeout_s)
        self.builds = Builds()
        self.guards: list[str] = []
        self._has_interpreted = False
        self._memory_bytes = factory.options.memory_bytes
        self._scratch: Scratch | None = None
        self._next_pause_s = 0.0
        spare = None if self._is_reference or build_only else factory.take_spare()
        self._was_spare = spare is not None
        self.child = spare or factory.start(self._is_reference, build_only)

    def wait_for_start(self) -> None:
        if self.guards:
            return
        with device_lock.released(), phase("start"):
            started = self._started()
        self.guards = ["time", "processes", "output", "environment", *started.guards]
        self.ask(RunnerCommands.report_compiling, descriptor=self.limit.counter)
        if not self._is_reference:
            self._scratch = Scratch(Path(started.folder))
            self._scratch.assign(self.candidate.code)
            self.ask(RunnerCommands.enter, str(self._scratch.path))
            self._factory.start_spare("triton" in languages.imported_by(self.candidate))

    def _started(self) -> Started:
        try:
            # One that has died is found out below, where its last words are read.
            with contextlib.suppress(Ended):
                self.child.send("needed")
            reply = Reply.model_validate_json(self.child.receive(_START_TIMEOUT_S))
        except (Ended, TimeoutError) as error:
            self.child.end()
            if self._was_spare:
                # What it lacked, such as memory for its context, may be there by now.
                self._was_spare, self.child = False, self._factory.start(False, False)
                return self._started()
            cause = str(self.child.printed).strip().rpartition("\n")[2] or "no reason given"
            raise StatusError(Status.NOT_JUDGED, f"A runner could not start: {cause}") from error
        return Started.model_validate(reply.result)

    def load(self, problem: ProblemSource | None) -> list[str]:
        """Import the candidate, building what it asks for. Returns warnings."""
        factory = self._factory
        with device_lock.released(), phase("load"):
            self._import_languages()
            warnings = self.ask(
                RunnerCommands.load_candidate,
                self.candidate,
                problem,
                factory.arch,
                self._build_only,
                factory.options.allow_model_class,
            )
        needs_one = self._build_only or not factory.options.allow_pytorch
        has_one = any(each.status.passed for each in self.builds.results)
        if self.builds.failed and needs_one and not has_one:
            # The candidate caught the error, and is left with nothing that it asked for.
            raise self._build_error(self.builds.failed)
        return warnings

    def _import_languages(self) -> None:
        """None of the candidate's code has run yet, so a failure and the time are not its own."""
        left_s, self.limit.left_s = self.limit.left_s, _START_TIMEOUT_S
        for backend in languages.owed_to(self.candidate, self._factory.options.language):
            language = languages.LANGUAGES[backend]
            languages.check_usable(backend, self._factory.target, self._build_only)
            try:
                self.ask(RunnerCommands.load_language, str(language.module))
            except StatusError as error:
                message = f"{language.title} is installed, but cannot be imported: {error}"
                raise ToolFault(message) from error
        self.limit.left_s = left_s
        if self._factory.options.language is None:
            languages.require_declared(self.candidate)

    def ask(
        self,
        command: Callable[Concatenate[RunnerCommands, P], R],
        *args: P.args,
        **kwargs: P.kwargs,
    ) -> R:
        """A keyword named `descriptor` is sent as one."""
        try:
            result: R = _result_type(command).validate_python(self._ask(command, args, kwargs))
        except ValidationError as error:
            raise _forged() from error
        except StatusError as error:
            if self._title:
                message = f"{self._title} could not be timed: {error}"
                raise StatusError(Status.NOT_JUDGED, message) from error
            raise
        return result

    def _ask(self, command: Callable[..., Any], args: object, kwargs: dict[str, Any]) -> object:
        self.wait_for_start()
        device_lock.give_way(self._factory.synchronize)
        descriptors = [kwargs.pop("descriptor")] if "descriptor" in kwargs else []
        reply = self._exchange((command.__name__, args, kwargs), descriptors)
        while reply.build or reply.interpreting:
            self._has_interpreted |= reply.interpreting and self._factory.target == "cpu"
            reply = self._exchange(reply.build and self._build(reply.build))
        if reply.failure:
            raise self._error(reply.failure)
        if self._needs_gpu() and not self._build_only:
            raise self._no_gpu()
        return reply.result

    def close(self) -> None:
        self.child.end()
        self.limit.close()
        if self._scratch:
            self._scratch.close()
            self._scratch = None

    def _exchange(self, request: object, descriptors: Sequence[int] = ()) -> Reply:
        self.limit.start()
        try:
            self.child.signal(signal.SIGCONT)
            self.child.send(request, descriptors)
            pause = self._pause_for_others if device_lock.is_shared() else None
            message = self.child.receive(math.inf, self._check_limits, pause)
            self.child.signal(signal.SIGSTOP)
            self.limit.charge()
            return Reply.model_validate_json(message)
        except TimeoutError as error:
            self.child.end(wait=True)
            raise self._out_of_time() from error
        except Ended as error:
            raise self._death() from error
        except ValidationError as error:
            raise _forged() from error

    def _pause_for_others(self) -> None:
        """A runner may be compiling, or tuning for minutes. It is frozen while another times."""
        if time.monotonic() < self._next_pause_s or not device_lock.is_wanted():
            return
        self.child.signal(signal.SIGSTOP)
        deadline_s = time.monotonic() + _DRAIN_S
        while (busy := self._factory.is_busy()) and device_lock.is_wanted():
            if time.monotonic() > deadline_s:
                # The work that is left may be its own, and may never end: it keeps its turn.
                self._next_pause_s = time.monotonic() + _DRAIN_S
                break
        self.limit.charge()
        if not busy:
            device_lock.give_way(self._factory.synchronize)
            self.limit.start()
        self.child.signal(signal.SIGCONT)

    def _out_of_time(self) -> StatusError:
        if self.limit.compiling_s > COMPILE_LIMIT_S:
            message = f"The candidate was still compiling after the limit of {COMPILE_LIMIT_S} s."
            return StatusError(Status.TIMEOUT, message)
        if self._has_interpreted:
            message = "Triton's interpreter ran out of time: use a GPU, or raise --timeout."
            return self._not_here(message)
        limit_s = self._factory.options.timeout_s
        message = f"The candidate was still running after its limit of {limit_s:g} s."
        return StatusError(Status.TIMEOUT, message)

    def _check_limits(self) -> None:
        if self.child.printed.total_bytes > _MAX_PRINTED_BYTES:
            message = f"The candidate printed more than {format_bytes(_MAX_PRINTED_BYTES)}."
            raise StatusError(Status.RUNTIME_ERROR, message)
        group = _process_group(self.child.pid)
        if len(group) > _MAX_PROCESSES:
            message = f"The candidate started more than {_MAX_PROCESSES} processes."
            raise StatusError(Status.RUNTIME_ERROR, message)
        if self.child.pid not in group or group[self.child.pid].has_ended:
            raise Ended
        if sum(each.private_bytes for each in group.values()) > self._memory_bytes:
            message = f"The candidate used more than {format_bytes(self._memory_bytes)} of memory."
            raise StatusError(Status.OUT_OF_MEMORY, message)
        self.limit.watch(self.child.pid, (e.name for e in group.values() if not e.has_ended))

    def _death(self) -> StatusError:
        code = self.child.end(wait=True)
        if code is None:
            return StatusError(Status.NOT_JUDGED, "The judge's parent process has died.")
        return StatusError(Status.RUNTIME_ERROR, f"The candidate's process {describe_exit(code)}.")

    def _build(self, spec: ExtensionSpec) -> BuildResult:
        if len(self.builds.results) >= _MAX_BUILDS:
            message = f"The candidate asked for more than {_MAX_BUILDS} builds."
            raise StatusError(Status.RUNTIME_ERROR, f"{message} Build once, at import.")
        started = time.monotonic()
        with device_lock.released(), phase("load"):
            result = self._factory.builder.build(spec, self.candidate.code, self._factory.arch)
        self.builds.seconds += time.monotonic() - started
        self.builds.has_cuda |= spec.needs_cuda and result.status.passed
        if GET_CUTLASS in result.message and self._factory.options.language not in (
            None,
            "cutlass",
        ):
            result = result.model_copy(update={"status": Status.COMPILE_ERROR})
        self.builds.results.append(result)
        if result.status is Status.NOT_JUDGED:
            raise ToolFault(result.message, result.diagnostics)
        return result

    def _error(self, failure: Failure) -> StatusError:
        went_on = self._factory.options.allow_pytorch and failure.kind != "build"
        if (failed := self.builds.failed) and not went_on:
            return self._build_error(failed)
        if failure.kind == "no_model":
            built = "The extension builds, but the" if self.builds.results else "The"
            has_model = self.candidate.defines_model(allow_model_class=True)
            advice = " To judge its class Model, pass --allow-model-class." if has_model else ""
            return StatusError(Status.NO_MODEL, built + NO_MODEL.removeprefix("The") + advice)
        if failure.kind == "gpu" and self._factory.target == "cpu":
            if self._needs_gpu():
                return self._no_gpu()
            message = f"The candidate cannot run on the cpu target ({failure.message})."
            return self._not_here(message)
        found = [self.candidate.diagnostic(failure.line, failure.message)] if failure.line else []
        where = f" at line {failure.line}" if failure.line else ""
        status = _STATUSES.get(failure.kind, Status.RUNTIME_ERROR)
        return StatusError(status, f"{failure.message.rstrip('.')}{where}.", found)

    def _build_error(self, failed: BuildResult) -> StatusError:
        has_model = self.candidate.defines_model(self._factory.options.allow_model_class)
        also = "" if has_model else f" {NO_MODEL}"
        return StatusError(failed.status, failed.message + also, failed.diagnostics)

    def _needs_gpu(self) -> bool:
        return self.builds.has_cuda and self._factory.target == "cpu"

    def _no_gpu(self) -> StatusError:
        return self._not_here(
            "There is no GPU to run this CUDA candidate on; its extension builds."
        )

    def _not_here(self, message: str) -> StatusError:
        """A candidate that was asked for C++ has only itself to blame for needing a GPU."""
        asked_for_cpp = self._factory.options.language == "cpp"
        return StatusError(Status.RUNTIME_ERROR if asked_for_cpp else Status.NOT_JUDGED, message)


@functools.cache
def _result_type(command: Callable[..., Any]) -> TypeAdapter[Any]:
    return TypeAdapter(get_type_hints(command)["return"])


def _forged() -> StatusError:
    return StatusError(Status.INVALID, "The candidate interfered with the judge's messages.")


class _Member(NamedTuple):
    name: str
    has_ended: bool
    private_bytes: int
    """The memory that it shares with no file."""


def _process_group(leader: int) -> dict[int, _Member]:
    members = {}
    for pid in psutil.pids():
        with contextlib.suppress(OSError, psutil.Error):
            if os.getpgid(pid) == leader:
                process = psutil.Process(pid)
                memory, has_ended = process.memory_info(), process.status() == psutil.STATUS_ZOMBIE
                members[pid] = _Member(process.name(), has_ended, memory.rss - memory.shared)
    return members

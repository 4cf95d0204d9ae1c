"""The runners that a candidate is timed against."""

import contextlib
import dataclasses
from collections.abc import Iterator

from kettle.judge import device_lock
from kettle.judge.candidate import Candidate
from kettle.judge.options import BaselineFile
from kettle.judge.referee.correctness import Trials
from kettle.judge.referee.findings import Findings
from kettle.judge.referee.prepared_problem import PreparedProblem
from kettle.judge.referee.reference import REFERENCE_TIMEOUT_S, Case
from kettle.judge.referee.runner_handle import RunnerHandle
from kettle.judge.runner_client import RunnerClient
from kettle.judge.runner_commands import RunnerCommands
from kettle.judge.runner_factory import RunnerFactory
from kettle.problems.source import ProblemSource
from kettle.record.errors import StatusError
from kettle.record.speedup import EAGER
from kettle.record.verdict import Status
from kettle.targets.base import Target


class KeptReference:
    """The eager reference's runner. It runs no candidate's code, so it serves many verdicts."""

    def __init__(self, target: Target) -> None:
        self._target = target
        self._handle: RunnerHandle | None = None
        self._memory_bytes = 0
        self._source: ProblemSource | None = None

    def start(self, factory: RunnerFactory) -> RunnerHandle:
        """It does not wait for the runner, which makes its context meanwhile."""
        if self._memory_bytes != factory.options.memory_bytes:
            self.close()
        if self._handle is None:
            self._memory_bytes = factory.options.memory_bytes
            self._handle = RunnerHandle(RunnerClient(factory, None), self._target)
        return self._handle

    def load(self, factory: RunnerFactory, source: ProblemSource) -> RunnerHandle:
        handle = self.start(factory)
        handle.runner.limit.reset(REFERENCE_TIMEOUT_S)
        if source is not self._source:
            self._source = handle.instance = None
            with device_lock.released():
                handle.runner.ask(RunnerCommands.load_reference, source, EAGER)
            self._source = source
        return handle

    def preparation(self, factory: RunnerFactory, prepared: PreparedProblem) -> Iterator[None]:
        """What the timing would do first. The device must be held for each step."""
        if prepared.is_large:
            return
        try:
            handle = self.load(factory, prepared.source)
            if handle.instance:
                return
            handle.set_up(prepared.reference, prepared.specimen)
            yield
            # Libraries choose and load their kernels at the first call.
            handle.runner.ask(RunnerCommands.run, [handle.call_for(prepared.specimen)])
        except StatusError:
            # The timing starts another runner, and reports the fault if it is still there.
            self.close()

    def rest(self, keep_instance: bool = True) -> None:
        """Give back the memory of a verdict's inputs and outputs."""
        if self._handle and self._source:
            try:
                self._handle.rest(keep_instance)
            except StatusError:
                self.close()

    def close(self) -> None:
        if self._handle:
            self._handle.close()
        self._handle = self._source = None


class Baselines(contextlib.AbstractContextManager["Baselines"]):
    """Those of one verdict. Each is loaded once, and then sees all of the workloads."""

    def __init__(self, factory: RunnerFactory, eager: KeptReference, seed: int) -> None:
        options = factory.options
        self._factory, self._eager, self._seed = factory, eager, seed
        self._files = {each.name: each for each in options.baseline_files}
        self.names = [EAGER, *options.baselines, *self._files]
        self._handles: dict[str, RunnerHandle] = {}
        self.trials: dict[str, Trials] = {}
        """For each file, those of the workload that it was last made ready for."""
        self._faults: dict[str, StatusError] = {}
        self._closing = contextlib.ExitStack()

    def __exit__(self, *_details: object) -> None:
        self._closing.close()

    def ready(self, name: str, prepared: PreparedProblem, case: Case) -> RunnerHandle:
        """With an instance for this case. The device must be held."""
        if name in self._faults:
            raise self._faults[name]
        if is_new := name not in self._handles:
            try:
                self._handles[name] = self._load(name, prepared)
            except StatusError as error:
                self._faults[name] = StatusError(error.status, str(error))
                raise
        handle = self._handles[name]
        is_file = name in self._files
        limit_s = self._factory.options.timeout_s if is_file else 3 * REFERENCE_TIMEOUT_S
        handle.runner.limit.reset(limit_s)
        handle.set_up(prepared.reference, case)
        if is_file and not is_new:
            self.trials[name] = Trials(prepared, handle, lambda: handle, Findings(), self._seed)
            self.trials[name].call_on_the_instance()
        return handle

    def _load(self, name: str, prepared: PreparedProblem) -> RunnerHandle:
        if name in self._files:
            return self._load_file(self._files[name], prepared)
        if name == "cuda_graph" and not prepared.target.asynchronous:
            raise StatusError(Status.NOT_JUDGED, "CUDA graphs need a GPU.")
        if name == EAGER:
            return self._eager.load(self._factory, prepared.source)
        handle = self._opened(RunnerClient(self._factory, None), prepared)
        handle.runner.limit.reset(REFERENCE_TIMEOUT_S)
        with device_lock.released():
            handle.runner.ask(RunnerCommands.load_reference, prepared.source, name)
        return handle

    def _load_file(self, file: BaselineFile, prepared: PreparedProblem) -> RunnerHandle:
        """It may be any code at all, but its results must be right."""
        leave = {"allow_pytorch": True, "allow_model_class": True, "language": None}
        options = self._factory.options.model_copy(update=leave)
        factory = dataclasses.replace(self._factory, options=options)
        candidate = Candidate.from_text(file.code, file.path)
        candidate.tree()

        def loaded() -> RunnerHandle:
            runner = RunnerClient(factory, candidate, title=f"The baseline {file.name}")
            handle = self._opened(runner, prepared)
            runner.load(prepared.source)
            return handle

        trials = Trials(prepared, handle := loaded(), loaded, Findings(), self._seed)
        trials.first_call()
        self.trials[file.name] = trials
        handle.instance = (prepared.reference, trials.first.weights.spec)
        if handle.runner.ask(RunnerCommands.tamper_check).interpreted:
            raise StatusError(Status.NOT_JUDGED, "Triton's interpreter cannot show a speed.")
        return handle

    def _opened(self, runner: RunnerClient, prepared: PreparedProblem) -> RunnerHandle:
        handle = RunnerHandle(runner, prepared.target)
        return self._closing.enter_context(contextlib.closing(handle))

"""What profiles need to know about the reference. It is learnt once, in a runner of its own."""

import contextlib
from collections.abc import Generator, Iterator

from kettle.judge import device_lock
from kettle.judge.messages import Call
from kettle.judge.referee.prepared_problem import PreparedProblem
from kettle.judge.referee.reference import REFERENCE_TIMEOUT_S, Case
from kettle.judge.referee.runner_handle import RunnerHandle
from kettle.judge.referee.timed_runner import KeptTimes
from kettle.judge.runner_client import RunnerClient
from kettle.judge.runner_commands import RunnerCommands
from kettle.judge.runner_factory import RunnerFactory
from kettle.judge.statistics import Round
from kettle.record.errors import StatusError
from kettle.record.profile import Draw, Energy, Work

# A practice profile has five rounds at most once the reference takes this long.
_SLOW_US, _KEPT_ROUNDS = 80_000, 5
_ANY_CORE = -1


class ReferenceProfile:
    def __init__(self, prepared: PreparedProblem, factory: RunnerFactory) -> None:
        self.work: Work | None = None
        self.launch_count: int | None = None
        self.times: KeptTimes | None = None
        """Only for a reference so slow that timing it would take most of every profile."""
        self.fault = "the reference could not be profiled"
        self._prepared = prepared
        self._factory = factory
        self._pending = self._learn()
        self._baseline: tuple[Draw, float] | None = None

    def steps(self) -> Iterator[None]:
        """Go on from where the last caller stopped. The device must not be held."""
        # `yield from` would close the shared generator when this one is dropped.
        while next(self._pending, False) is None:
            yield

    def close(self) -> None:
        self._pending.close()

    def energy(self, candidate: RunnerHandle, reference: RunnerHandle, case: Case) -> Energy | None:
        """The device must be held alone. None where it has no energy counter."""
        if self._baseline is None:
            idle_w = self._prepared.target.idle_w()
            theirs = idle_w and _draw(reference, case)
            if not (idle_w and theirs):
                return None
            self._baseline = (theirs, idle_w)
        theirs, idle_w = self._baseline
        if (ours := _draw(candidate, case)) is None:
            return None
        ratio = theirs.energy_mj / ours.energy_mj
        return Energy(candidate=ours, reference=theirs, idle_w=idle_w, ratio=ratio)

    def _learn(self) -> Generator[None, None, None]:
        prepared = self._prepared
        try:
            with contextlib.closing(
                RunnerHandle(RunnerClient(self._factory, None), prepared.target)
            ) as handle:
                runner = handle.runner
                runner.limit.left_s = 3 * REFERENCE_TIMEOUT_S
                with device_lock.hold(prepared.device):
                    runner.ask(
                        RunnerCommands.load_reference, problem=prepared.source, baseline="eager"
                    )
                    handle.instantiate(prepared.specimen.weights)
                    call = handle.call_for(prepared.specimen)
                    self.work = runner.ask(RunnerCommands.work, call=call)
                yield
                if prepared.target.asynchronous and not prepared.reference.is_stateful:
                    yield from self._time_if_slow(runner, call)
                # Last, as the profiler slows every later launch in its process.
                with device_lock.hold(prepared.device):
                    self.launch_count = runner.ask(RunnerCommands.count_launches, call=call)
        except StatusError as error:
            self.fault = str(error).rstrip(".")

    def _time_if_slow(self, runner: RunnerClient, call: Call) -> Iterator[None]:
        rounds = []
        for _ in range(1 + _KEPT_ROUNDS):
            with device_lock.hold(self._prepared.device, alone=True):
                times_us = runner.ask(
                    RunnerCommands.time, calls=[call], core=_ANY_CORE, dry=False
                ).times_us
            if times_us[0] < _SLOW_US:
                return
            rounds.append(Round(times_us, times_us[0]))
            yield
        with device_lock.hold(self._prepared.device):
            usage = runner.ask(RunnerCommands.usage, call=call)
        self.times = KeptTimes(rounds[1:], usage)
        yield


def _draw(handle: RunnerHandle, case: Case) -> Draw | None:
    handle.runner.limit.left_s += 10
    return handle.runner.ask(RunnerCommands.energy, call=handle.call_for(case))

"""A quick look at one of many variants: one trial and a few timed calls, with no reference."""

import contextlib
from collections.abc import Callable

from kettle.judge import device_lock, statistics
from kettle.judge.candidate import Candidate
from kettle.judge.referee.correctness import Trials
from kettle.judge.referee.findings import Findings
from kettle.judge.referee.prepared_problem import PreparedProblem
from kettle.judge.referee.reference import Case
from kettle.judge.referee.runner_handle import RunnerHandle
from kettle.judge.referee.timing import idlest_core, lead_for
from kettle.judge.runner_client import RunnerClient
from kettle.judge.runner_commands import RunnerCommands
from kettle.judge.runner_factory import RunnerFactory
from kettle.judge.stopwatch import Stopwatch, phase
from kettle.record.errors import StatusError
from kettle.record.screening import Screening
from kettle.record.verdict import Status, Times

_SAMPLING_US, _FEWEST_CALLS, _MOST_CALLS = 30_000, 4, 16
_INTERPRETED = "Triton ran in its interpreter, which shows no speed: use a GPU."


def screen(
    workloads: list[PreparedProblem],
    factory: RunnerFactory,
    candidate: Candidate,
    seed: int,
    slow_us: float | None,
    make_room: Callable[[], object],
) -> Screening:
    """A candidate whose first two calls each take over `slow_us` is timed no further."""
    first, times = workloads[0], []
    stopwatch, device, precision = Stopwatch(), first.device, factory.options.precision
    with contextlib.ExitStack() as handles:

        def loaded() -> RunnerHandle:
            handle = RunnerHandle(RunnerClient(factory, candidate), first.target)
            handles.enter_context(contextlib.closing(handle)).runner.load(first.source)
            return handle

        try:
            candidate.tree()
            handle = loaded()
            make_room()
            for prepared in workloads:
                with prepared.in_use():
                    with device_lock.hold(device), phase("reference"):
                        trials = Trials(prepared, handle, loaded, Findings(), seed)
                        with phase("trials"):
                            trials.first_call()
                        case = trials.first_case()
                    if handle.runner.ask(RunnerCommands.tamper_check).interpreted:
                        raise StatusError(Status.NOT_JUDGED, _INTERPRETED)
                    with device_lock.hold(device, alone=True), phase("timing"):
                        times.append(_times(prepared, handle, case, slow_us, precision))
                    handle.runner.limit.left_s = factory.options.timeout_s
        except StatusError as error:
            return Screening.of_failure(error)
    return Screening(times=times, phases=stopwatch.phases())


def _times(
    prepared: PreparedProblem,
    handle: RunnerHandle,
    case: Case,
    slow_us: float | None,
    precision: str,
) -> Times:
    call, core = handle.call_for(case), idlest_core()

    def turn(calls: int, lead_us: float = 0) -> tuple[statistics.Round, float]:
        ran = handle.runner.ask(RunnerCommands.time, [call] * calls, core, False, lead_us)
        if len(ran.times_us) != calls:
            raise StatusError(Status.INVALID, "The candidate interfered with the judge's messages.")
        return statistics.Round(ran.times_us, sum(ran.times_us), lead_us), ran.launch_us

    first_us = min(turn(2)[0].times_us)
    if slow_us and first_us > slow_us:
        return statistics.summarise([statistics.Round([first_us], first_us)], [], precision)
    calls = min(max(int(_SAMPLING_US / first_us), _FEWEST_CALLS), _MOST_CALLS)
    timed, launch_us = turn(calls)
    on_device = [turn(calls, lead_for(launch_us))[0]] if prepared.target.asynchronous else []
    return statistics.summarise([timed], on_device, precision)

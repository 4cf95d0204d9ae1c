"""Where a sweep's tool calls are judged, and what it does when the judge fails."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TypeVar

from kettle.agent.retries import pause
from kettle.executor.base import Executor
from kettle.executor.choice import open_executor
from kettle.executor.local import LocalExecutor, judges_that_fit
from kettle.problems.sizes import derive_seed
from kettle.record.bench import Task, ToolResult
from kettle.record.errors import StatusError
from kettle.record.folder import RunFolder
from kettle.record.verdict import Status, TargetName
from kettle.sweep.circuit_breaker import CircuitBreaker
from kettle.sweep.config import MachinesTable
from kettle.sweep.grid import Grid
from kettle.sweep.model_limiter import EpisodeClock
from kettle.targets.devices import visible_gpus
from kettle.tools.workbench import Workbench

RETRY_WAITS_S = (1.0, 5.0)

_T = TypeVar("_T")


def executor_for(grid: Grid, folder: RunFolder, breaker: CircuitBreaker) -> Executor:
    machines = grid.config.machines
    if machines.remote:
        return open_executor(None, machines.remote)
    if machines.scheduler is None:
        gpus = gpus_for(grid.target)
        return LocalExecutor(pool_size(machines, len(gpus)), gpus)
    from kettle.executor.dask import DaskExecutor

    # A resumed sweep has the same name, which ends the judges that a killed one left running.
    name = f"kettle-{derive_seed(grid.seed, str(folder.root.resolve())):x}"
    return DaskExecutor(machines.scheduler, None, machines.calls_per_gpu, name, breaker.trip)


def pool_size(machines: MachinesTable, gpus: int) -> int:
    return machines.judges or judges_that_fit(gpus, machines.calls_per_gpu)


def gpus_for(target: TargetName) -> list[str]:
    gpus = visible_gpus() if target == "cuda" else []
    if target == "cuda" and not gpus:
        advice = 'to go without, set judge.target = "cpu" and a back end that runs there'
        raise StatusError(
            Status.NOT_JUDGED, f"The sweep needs a GPU, and none is visible; {advice}."
        )
    return gpus


@dataclass
class RetriedTools:
    """A workbench's calls, made again after a fault of the machine. No model sees that fault."""

    workbench: Workbench
    clock: EpisodeClock

    def task(self) -> Task:
        return _retried(self.workbench.task)

    def call(self, name: str, arguments: Mapping[str, object]) -> ToolResult:
        asked_s = self.clock()

        def once() -> ToolResult:
            result = self.workbench.call(name, arguments)
            # The episode is charged for one judge's work, and not for waits or failed tries.
            self.clock.waited_s += self.clock() - asked_s - self.workbench.last_call_s
            if result.verdict and result.verdict.status is Status.NOT_JUDGED:
                raise StatusError(Status.NOT_JUDGED, result.verdict.message)
            return result

        return _retried(once)


def _retried(action: Callable[[], _T]) -> _T:
    for wait_s in RETRY_WAITS_S:
        try:
            return action()
        except StatusError as error:
            if error.status is not Status.NOT_JUDGED:
                raise
        pause(wait_s)
    return action()

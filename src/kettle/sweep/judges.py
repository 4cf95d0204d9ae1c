"""A tool call as a job that carries all that it needs, and the judges of this machine."""

import contextlib
import os
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

import psutil

from kettle.judge.options import JudgeOptions
from kettle.judge.pool import JudgePool, visible_gpus
from kettle.problems.source import ProblemSource
from kettle.record.base import Record
from kettle.record.bench import Task, ToolResult
from kettle.record.errors import StatusError
from kettle.record.profile import Previous
from kettle.record.verdict import Status, TargetName
from kettle.sweep.config import MachinesTable
from kettle.tools.workbench import Workbench

# A referee, a runner and two compilers.
_JUDGE_BYTES = 4 << 30
# A build runs its host and device compilers side by side.
_JUDGE_CORES = 2


class Job(Record):
    problem: ProblemSource
    options: JudgeOptions
    tool: str | None = None
    """None asks for the task."""
    arguments: dict[str, Any] = {}  # noqa: RUF012
    previous: Previous | None = None


class Answer(Record):
    task: Task | None = None
    result: ToolResult | None = None
    refusal: tuple[Status, str] | None = None
    previous: Previous | None = None
    seconds: float = 0.0
    """Without the wait for a judge."""


Desk = Callable[[Job], Answer]
"""Where one episode hands in its jobs."""
Judges = Callable[[], Desk]


def serve(job: Job, pool: JudgePool) -> Answer:
    started = time.monotonic()
    with Workbench(job.problem, job.options, pool) as bench:
        bench.previous = job.previous
        try:
            if job.tool is None:
                return Answer(task=bench.task())
            result = bench.call(job.tool, job.arguments)
        except StatusError as refusal:
            return Answer(refusal=(refusal.status, str(refusal)))
        return Answer(result=result, previous=bench.previous, seconds=time.monotonic() - started)


def pool_size(machines: MachinesTable, gpus: int) -> int:
    if machines.judges:
        return machines.judges
    cores, free_bytes = len(os.sched_getaffinity(0)), psutil.virtual_memory().available
    fitting = min(cores // _JUDGE_CORES, free_bytes // _JUDGE_BYTES)
    return max(1, gpus, min(fitting, gpus * machines.calls_per_gpu or fitting))


def gpus_for(target: TargetName) -> list[str]:
    gpus = visible_gpus() if target == "cuda" else []
    if target == "cuda" and not gpus:
        advice = 'to go without, set judge.target = "cpu" and a back end that runs there'
        raise StatusError(
            Status.NOT_JUDGED, f"The sweep needs a GPU, and none is visible; {advice}."
        )
    return gpus


@contextlib.contextmanager
def local_judges(
    machines: MachinesTable, target: TargetName, say: Callable[[str], None]
) -> Iterator[Judges]:
    gpus = gpus_for(target)
    size = pool_size(machines, len(gpus))
    say(f"Judges: {size}, on " + (f"GPUs: {len(gpus)}." if gpus else "the CPU."))
    free = threading.Semaphore(size)

    def desk(job: Job) -> Answer:
        with free:
            return serve(job, pool)

    with JudgePool(size, gpus) as pool:
        yield lambda: desk

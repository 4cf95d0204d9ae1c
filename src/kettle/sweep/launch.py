"""Sets a sweep up from its config, and runs it or shows what it would do."""

import contextlib
import os
import resource
from collections import deque
from collections.abc import Callable, Iterator
from pathlib import Path

from kettle.executor.base import Executor
from kettle.record.errors import StatusError
from kettle.record.escaping import showable
from kettle.record.folder import RunFolder
from kettle.record.index import add_to_index
from kettle.record.plan import write_plan
from kettle.sweep.circuit_breaker import CircuitBreaker
from kettle.sweep.config import read_config
from kettle.sweep.disk import Disk, hold, unwritable
from kettle.sweep.episode_runner import EpisodeRunner
from kettle.sweep.executors import executor_for, gpus_for
from kettle.sweep.grid import Grid
from kettle.sweep.limits import Budget
from kettle.sweep.model_limiter import ModelLimiter, open_model
from kettle.sweep.progress import SweepProgress, Tally, describe_plan, tally
from kettle.sweep.resume import ResumePlan, plan_resume
from kettle.sweep.scheduler import ModelQueue, Scheduler

_MAX_OPEN_FILES = 65_536

Say = Callable[[str], None]
OpenExecutor = Callable[[Grid, RunFolder, CircuitBreaker], Executor]


def preview(path: Path, folder: RunFolder) -> list[str]:
    """Writes nothing, and calls no model and no judge."""
    resume = plan_resume(read_config(path), path.parent, folder)
    lines = [*describe_plan(resume), f"In {folder.root}: {tally(resume, resume.budget())}"]
    lines += resume.notes
    grid = resume.grid

    @contextlib.contextmanager
    def noting() -> Iterator[None]:
        try:
            yield
        except StatusError as error:
            lines.append(f"Before it can run: {error}")

    if grid.config.machines.are_local:
        with noting():
            gpus_for(grid.target)
    for model in grid.config.models:
        with noting():
            open_model(grid, model).close()
    return [showable(line) for line in lines]


def run_sweep(
    path: Path,
    folder: RunFolder,
    progress: SweepProgress,
    open_executor: OpenExecutor = executor_for,
) -> Tally:
    """Raises StatusError, before any model call, for wrong usage or a machine that cannot judge."""
    config, say = read_config(path), progress.say
    if not os.path.exists(folder.root):
        # A slip in the config should leave no folder behind.
        grid = plan_resume(config, path.parent, folder).grid
        for model in config.models:
            open_model(grid, model).close()
    with hold(folder), contextlib.ExitStack() as stack:
        resume = plan_resume(config, path.parent, folder)
        budget, breaker = resume.budget(), CircuitBreaker(say)
        queues = _open_queues(resume, budget, say, stack)
        damage = [each.message for each in resume.rows.values() if each.damaged]
        for line in (*resume.notes, *damage, f"{folder.root}: {tally(resume, budget)}"):
            say(line)
        if queues:
            executor = open_executor(resume.grid, folder, breaker)
            stack.enter_context(executor)
            say(executor.describe())
        try:
            write_plan(folder, resume.plan)
        except OSError as error:
            raise unwritable(folder, error) from None
        stack.callback(lambda: add_to_index(folder, list(resume.rows.values())))
        if queues:
            _allow_more_files()
            disk = stack.enter_context(Disk(folder, config.machines.disk_wait_s, breaker, say))
            runner = EpisodeRunner(resume.grid, folder, executor, disk)
            scheduler = Scheduler(resume, queues, runner, breaker, say)

            def count() -> Tally:
                return tally(resume, budget, sum(q.running for q in queues), scheduler.left_s())

            scheduler.run(lambda: progress.show(count))
        return tally(resume, budget)


def _open_queues(
    resume: ResumePlan, budget: Budget, say: Say, stack: contextlib.ExitStack
) -> list[ModelQueue]:
    """A model with nothing left needs no key."""
    queues = []
    for model in resume.grid.config.models:
        if left := resume.left(model.name):
            provider = stack.enter_context(contextlib.closing(open_model(resume.grid, model)))
            limiter = ModelLimiter(model, provider, budget, say)
            queues.append(ModelQueue(limiter, deque((planned, 1) for planned in left)))
    return queues


def _allow_more_files() -> None:
    """Each episode in flight has a log and a connection, and the usual limit is 1,024."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with contextlib.suppress(OSError, ValueError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, _MAX_OPEN_FILES)), hard))

"""Sets a sweep up from its config, and runs it or shows what it would do."""

import contextlib
import importlib.util
import os
import resource
from collections import deque
from collections.abc import Callable, Iterator
from pathlib import Path

from kettle.problems.sizes import derive_seed
from kettle.record.errors import StatusError
from kettle.record.folder import RunFolder
from kettle.record.index import add_to_index
from kettle.record.plan import write_plan
from kettle.record.verdict import Status
from kettle.sweep.brake import Brake
from kettle.sweep.config import read_config
from kettle.sweep.disk import Disk, hold, unwritable
from kettle.sweep.grid import Grid
from kettle.sweep.judges import Judges, gpus_for, local_judges
from kettle.sweep.lane import Lane, open_model
from kettle.sweep.outlook import Outlook, look_ahead
from kettle.sweep.pace import Budget
from kettle.sweep.player import Player
from kettle.sweep.progress import Progress, Tally, describe_plan, printable, tally
from kettle.sweep.schedule import Queue, Schedule

_MAX_OPEN_FILES = 65_536

Say = Callable[[str], None]
OpenJudges = Callable[[Grid, RunFolder, Brake, Say], contextlib.AbstractContextManager[Judges]]


def preview(path: Path, folder: RunFolder) -> list[str]:
    """Writes nothing, and calls no model and no judge."""
    outlook = look_ahead(read_config(path), path.parent, folder)
    lines = [*describe_plan(outlook), f"In {folder.root}: {tally(outlook, _budget(outlook))}"]
    lines += outlook.notes
    grid = outlook.grid

    @contextlib.contextmanager
    def noting() -> Iterator[None]:
        try:
            yield
        except StatusError as refusal:
            lines.append(f"Before it can run: {refusal}")

    if grid.config.machines.scheduler is None:
        with noting():
            gpus_for(grid.target)
    for model in grid.config.models:
        with noting():
            open_model(grid, model).close()
    return [printable(line) for line in lines]


def open_judges(
    grid: Grid, folder: RunFolder, brake: Brake, say: Say
) -> contextlib.AbstractContextManager[Judges]:
    machines = grid.config.machines
    if machines.scheduler is None:
        return local_judges(machines, grid.target, say)
    if importlib.util.find_spec("distributed") is None:
        message = 'machines.scheduler needs Dask: run `pip install ".[dask]"` in a clone of kettle.'
        raise StatusError(Status.NOT_JUDGED, message)
    from kettle.sweep.cluster import cluster_judges

    name = f"kettle-{derive_seed(grid.seed, str(folder.root.resolve())):x}"
    return cluster_judges(machines, grid.target, name, brake, say)


def run_sweep(
    path: Path, folder: RunFolder, progress: Progress, judges: OpenJudges = open_judges
) -> Tally:
    """Raises StatusError, before any model call, for wrong usage or a machine that cannot judge."""
    config, say = read_config(path), progress.say
    if not os.path.exists(folder.root):
        # A slip in the config should leave no folder behind.
        grid = look_ahead(config, path.parent, folder).grid
        for model in config.models:
            open_model(grid, model).close()
    with hold(folder), contextlib.ExitStack() as stack:
        outlook = look_ahead(config, path.parent, folder)
        budget, brake = _budget(outlook), Brake(say)
        queues = _open_queues(outlook, budget, say, stack)
        damage = [each.message for each in outlook.standings.values() if each.damaged]
        for line in (*outlook.notes, *damage, f"{folder.root}: {tally(outlook, budget)}"):
            say(line)
        desks = stack.enter_context(judges(outlook.grid, folder, brake, say)) if queues else None
        try:
            write_plan(folder, outlook.plan)
        except OSError as error:
            raise unwritable(folder, error) from None
        stack.callback(lambda: add_to_index(folder, list(outlook.standings.values())))
        if desks:
            _allow_more_files()
            disk = stack.enter_context(Disk(folder, config.machines.disk_wait_s, brake, say))
            player = Player(outlook.grid, folder, desks, disk)
            schedule = Schedule(outlook, queues, player, brake, say)

            def count() -> Tally:
                return tally(outlook, budget, sum(q.running for q in queues), schedule.left_s())

            schedule.run(lambda: progress.show(count))
        return tally(outlook, budget)


def _budget(outlook: Outlook) -> Budget:
    return Budget(outlook.grid.config.max_cost_usd, *outlook.spent())


def _open_queues(
    outlook: Outlook, budget: Budget, say: Say, stack: contextlib.ExitStack
) -> list[Queue]:
    """A model with nothing left needs no key."""
    queues = []
    for model in outlook.grid.config.models:
        if left := outlook.left(model.name):
            provider = stack.enter_context(contextlib.closing(open_model(outlook.grid, model)))
            lane = Lane(model, provider, budget, say)
            queues.append(Queue(lane, deque((planned, 1) for planned in left)))
    return queues


def _allow_more_files() -> None:
    """Each episode in flight has a log and a connection, and the usual limit is 1,024."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with contextlib.suppress(OSError, ValueError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, _MAX_OPEN_FILES)), hard))

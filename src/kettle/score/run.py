"""A run as rows: its logs, what its sweep has yet to begin, and what only all of them tell."""

import os
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from kettle.record.errors import StatusError, usage_error
from kettle.record.events import BEST_KNOWN
from kettle.record.folder import RunFolder
from kettle.record.index import PageWriter, read_index
from kettle.record.log import lacks_a_whole_line
from kettle.record.plan import read_plan
from kettle.record.rows import NOT_BEGUN, EpisodeRow, describe_sampling, planned_row
from kettle.record.speedup import DEFAULT_BASIS, Basis

_MAX_NAMED = 3


@dataclass(frozen=True)
class Run:
    rows: list[EpisodeRow]
    unreadable: dict[str, str]
    """The reason, by episode."""
    notes: list[str] = field(default_factory=list)
    """What else in the folder is left out. They may be published, so they hold no path."""
    names: list[str] = field(default_factory=list)
    """Those of the runs, where it stands for several."""
    basis: Basis = DEFAULT_BASIS

    def page(self, row: EpisodeRow) -> str:
        """The name of the row's trace. Runs may have episodes of the same name."""
        return (
            row.episode if row.run is None else page_prefix(self.names.index(row.run)) + row.episode
        )


def page_prefix(run_index: int) -> str:
    return f"{run_index + 1}-"


def read_runs(
    folders: Sequence[RunFolder],
    pages: Callable[[int], PageWriter | None] = lambda _: None,
    basis: Basis = DEFAULT_BASIS,
) -> Run:
    """Several runs as one, whose rows name their run. `pages` is given each folder's index."""
    if len(folders) == 1:
        return read_run(folders[0], pages(0), basis)
    joined = Run([], {}, [], run_names(folders), basis)
    for index, (folder, name) in enumerate(zip(folders, joined.names, strict=True)):
        run = read_run(folder, pages(index), basis)
        for row in run.rows:
            row.run = name
        joined.rows.extend(run.rows)
        joined.unreadable.update({f"{name}/{key}": why for key, why in run.unreadable.items()})
        joined.notes.extend(f"{name}: {note}" for note in run.notes)
    return joined


def run_names(folders: Sequence[RunFolder]) -> list[str]:
    """Each folder's name, with as many of its parents as it takes to tell them all apart."""
    if len({os.path.realpath(folder.root) for folder in folders}) < len(folders):
        raise usage_error("A run is given twice; give each run once.")
    paths = [Path(os.path.abspath(folder.root)).parts for folder in folders]
    depth = 1
    while len({path[-depth:] for path in paths}) < len(paths) and depth < max(map(len, paths)):
        depth += 1
    return [str(Path(*path[-depth:])) for path in paths]


def read_run(
    folder: RunFolder, pages: PageWriter | None = None, basis: Basis = DEFAULT_BASIS
) -> Run:
    """Raises StatusError for a folder that is no run."""
    begun, unreadable = read_index(folder, pages, basis=basis)
    rows, notes = list(begun.values()), []
    try:
        plan = read_plan(folder)
    except StatusError:
        if not rows:
            raise
        plan = None
        notes.append(f"{folder.plan.name} cannot be read, so episodes not begun are not counted.")
    for planned in plan.episodes if plan else ():
        name = planned.episode
        if name in unreadable and lacks_a_whole_line(folder.log(name)):
            del unreadable[name]
        if name not in begun and name not in unreadable:
            rows.append(planned_row(planned))
    if not rows and not unreadable:
        raise usage_error(_why_no_run(folder.root))
    if inner := _inner_runs(folder.root):
        notes.append(f"Runs in folders of their own are not counted: {_few(inner)}.")
    _tell_namesakes_apart(rows)
    _tell_samplings_apart(rows)
    _fill_in(rows, "device")
    _fill_in(rows, "allow_pytorch")
    _compare_with_best_known(rows)
    for reason, count in Counter(row.no_speedup for row in rows if row.no_speedup).items():
        notes.append(f"Correct submissions with no speedup, because {reason}: {count:,}.")
    return Run(rows, unreadable, notes, basis=basis)


def split_by_workload(rows: list[EpisodeRow]) -> list[EpisodeRow]:
    """A submission that fails, fails at every workload. Only the first was profiled."""
    parts = []
    for row in rows:
        parts += [] if row.workloads else [replace(row)]
        for number, (name, speedup, median_us) in enumerate(row.workloads):
            part = replace(row, workload=name, speedup=speedup, median_us=median_us)
            parts.append(replace(part, sol_pct=None, energy_ratio=None) if number else part)
    _compare_with_best_known(parts)
    return parts


def _why_no_run(root: Path) -> str:
    near = [str(root / name) for name in _inner_runs(root)]
    near += [str(each) for each in root.absolute().parents[:3] if _is_run(each)]
    advice = f"did you mean {_few(near)}?" if near else "give the folder that was passed to --out."
    if os.path.isdir(root):
        return f"{root} holds no episodes; {advice}"
    return f"{root} {'is not a folder' if os.path.exists(root) else 'does not exist'}; {advice}"


def _inner_runs(root: Path) -> list[str]:
    """By default, `kettle run` fills `runs` and a sweep `runs/CONFIG`."""
    try:
        return [name for name in sorted(os.listdir(root)) if _is_run(root / name)]
    except OSError:
        return []


def _is_run(root: Path) -> bool:
    """A report has a folder of episodes too, which holds their pages."""
    return os.path.isdir(root / "episodes") and root.name != "report"


def _few(names: list[str]) -> str:
    more = f" and {len(names) - _MAX_NAMED:,} more" if len(names) > _MAX_NAMED else ""
    return ", ".join(names[:_MAX_NAMED]) + more


def _tell_namesakes_apart(rows: list[EpisodeRow]) -> None:
    """Two files that are both called `problem.py` are not two samples of one problem."""
    played, sources = [row for row in rows if row.turns], defaultdict(set)
    for row in played:
        sources[row.problem, row.level, row.variant].add(row.source_crc)
    for row in played:
        if len(sources[row.problem, row.level, row.variant]) > 1:
            row.problem += f" ({row.source_crc:08x})"


def _tell_samplings_apart(rows: list[EpisodeRow]) -> None:
    """One model at two temperatures is two rows of the table, named by what differs."""
    by_model = defaultdict(list)
    for row in rows:
        if row.outcome != NOT_BEGUN:
            by_model[row.model].append(row)
    for own in by_model.values():
        shared = set(own[0].sampling.items()).intersection(*(r.sampling.items() for r in own))
        for row in own:
            if apart := {k: v for k, v in row.sampling.items() if (k, v) not in shared}:
                row.model += f" ({describe_sampling(apart)})"


def _fill_in(rows: list[EpisodeRow], setting: str) -> None:
    """What has not started is counted with what has, where that can only be one setting."""
    if unknown := [row for row in rows if getattr(row, setting) is None]:
        seen = {(row.backend, getattr(row, setting)) for row in rows}
        for row in unknown:
            values = [v for backend, v in seen if backend == row.backend and v is not None]
            if len(values) == 1:
                setattr(row, setting, values[0])


def _compare_with_best_known(rows: list[EpisodeRow]) -> None:
    def key(row: EpisodeRow) -> object:
        """Means over other workloads cannot be compared."""
        workloads = row.workload or frozenset(name for name, _, _ in row.workloads)
        return row.run, row.task, row.precision, row.device, workloads

    best_us: dict[object, float] = {}
    for row in rows:
        if row.model == BEST_KNOWN and row.median_us:
            best_us[key(row)] = min(row.median_us, best_us.get(key(row), row.median_us))
    for row in rows if best_us else ():
        if row.median_us and (bar_us := best_us.get(key(row))):
            row.over_best_known = row.median_us / bar_us

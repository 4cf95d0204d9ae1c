"""Plays one planned episode, from its start or from its last finished step."""

import functools
import threading
from dataclasses import dataclass, field
from pathlib import Path

from kettle.agent.launch import Plan, build_header
from kettle.agent.loop import Loop, refused_end
from kettle.judge.options import JudgeOptions
from kettle.problems.source import ProblemSource
from kettle.record.bench import Task
from kettle.record.errors import StatusError
from kettle.record.events import Cell, Header, Step
from kettle.record.folder import RunFolder
from kettle.record.log import EpisodeLog
from kettle.record.plan import Planned
from kettle.record.rows import EpisodeRow, row_of
from kettle.record.verdict import Status
from kettle.sweep.bench import SweepBench
from kettle.sweep.disk import Disk
from kettle.sweep.grid import Grid, scopes
from kettle.sweep.judges import Job, Judges
from kettle.sweep.lane import Lane, Paced, Stopwatch

_Setting = tuple[str, str]


class _PatientLog(EpisodeLog):
    disk: Disk

    def append(self, event: Step) -> None:
        self.disk.write(functools.partial(super().append, event))


@dataclass
class Player:
    grid: Grid
    folder: RunFolder
    judges: Judges
    disk: Disk
    _tasks: dict[_Setting, Task] = field(default_factory=dict)
    _refusals: dict[tuple[_Setting, int], tuple[Status, str]] = field(default_factory=dict)
    _setting: dict[_Setting, threading.Lock] = field(default_factory=dict)

    def play(self, planned: Planned, lane: Lane, begun: bool, attempt: int) -> EpisodeRow:
        """Raises LogError, OSError for a log that cannot be written, or Interrupted."""
        path, watch, desk = self.folder.log(planned.episode), Stopwatch(), self.judges()
        problem, plan = self.grid.problem(planned), self.grid.plan(planned, lane.model)
        refusal = None
        if begun:
            log = self.disk.write(lambda: _PatientLog.reopen(path))
        else:
            setter = SweepBench(desk, Job(problem=problem, options=plan.judge), watch)
            try:
                header = build_header(plan, self._task(planned, setter, attempt), lane.provider)
            except StatusError as caught:
                refusal, header = caught, _unset_header(planned, plan, problem, lane)
            cell = Cell(label=planned.label, sample=planned.sample)
            header = header.model_copy(update={"cell": cell})
            log = self.disk.write(lambda: _start(path, header))
        with log:
            log.disk = self.disk
            if refusal:
                log.append(refused_end(refusal))
            else:
                options = JudgeOptions.model_validate(log.episode.header.judge)
                bench = SweepBench(desk, Job(problem=problem, options=options), watch)
                loop = Loop(log, Paced(lane, watch), bench, patience=lane.patience, clock=watch)
                (loop.resume if begun else loop.play)()
            return row_of(log.episode)

    def _task(self, planned: Planned, bench: SweepBench, attempt: int) -> Task:
        """A problem is set once for all of its episodes. A failure stands for one attempt."""
        key = (scopes(planned)[2], planned.precision)
        with self._setting.setdefault(key, threading.Lock()):
            if key not in self._tasks and (key, attempt) not in self._refusals:
                try:
                    self._tasks[key] = bench.task()
                except StatusError as refusal:
                    self._refusals[key, attempt] = (refusal.status, str(refusal))
            if key not in self._tasks:
                raise StatusError(*self._refusals[key, attempt])
            return self._tasks[key]


def _unset_header(planned: Planned, plan: Plan, problem: ProblemSource, lane: Lane) -> Header:
    """A problem that cannot be set gets a log too, so that the record says why."""
    known = planned.model_dump(include={"problem", "level", "variant", "target", "precision"})
    task = Task(source=problem.text, device="unknown", inputs=[], notes=[], **known)
    return build_header(plan, task, lane.provider).model_copy(update={"prompt": None})


def _start(path: Path, header: Header) -> _PatientLog:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.unlink(missing_ok=True)
    return _PatientLog.create(path, header)

"""Plays one planned episode, from its start or from its last finished step."""

import functools
import threading
from dataclasses import dataclass, field
from pathlib import Path

from kettle.agent.launch import Plan, build_header, unset_task
from kettle.agent.loop import Loop, end_for_error
from kettle.agent.prompt_options import PromptOptions
from kettle.agent.providers.base import Provider
from kettle.executor.base import Executor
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
from kettle.search.episodes import SearchEpisodes
from kettle.sweep.disk import Disk
from kettle.sweep.executors import RetriedTools
from kettle.sweep.grid import Grid, sections
from kettle.sweep.model_limiter import EpisodeClock, LimitedProvider, ModelLimiter
from kettle.sweep.searching import SearchProvider, bench_opener
from kettle.tools.workbench import Workbench

_Setting = tuple[str, str]


class _RetryingLog(EpisodeLog):
    disk: Disk

    def append(self, event: Step) -> None:
        self.disk.write(functools.partial(super().append, event))


@dataclass
class EpisodeRunner:
    grid: Grid
    folder: RunFolder
    executor: Executor
    disk: Disk
    _tasks: dict[_Setting, Task] = field(default_factory=dict)
    _errors: dict[tuple[_Setting, int], tuple[Status, str]] = field(default_factory=dict)
    _setting: dict[_Setting, threading.Lock] = field(default_factory=dict)

    def play(
        self, planned: Planned, limiter: ModelLimiter, begun: bool, attempt: int
    ) -> EpisodeRow:
        """Raises LogError, OSError for a log that cannot be written, or Interrupted."""
        path, clock = self.folder.log(planned.episode), EpisodeClock()
        problem, plan = self.grid.problem(planned), self.grid.plan(planned, limiter.model)
        error = None
        if begun:
            log = self.disk.write(lambda: _RetryingLog.reopen(path))
        else:
            setter = RetriedTools(Workbench(problem, plan.judge, self.executor), clock)
            try:
                header = build_header(plan, self._task(planned, setter, attempt), limiter.provider)
            except StatusError as caught:
                error, header = caught, _unset_header(plan, problem, limiter)
            cell = Cell(label=planned.label, sample=planned.sample)
            # A search's own episodes have the prompts that its model sees.
            prompt = None if limiter.model.search else header.prompt
            header = header.model_copy(update={"cell": cell, "prompt": prompt})
            log = self.disk.write(lambda: _start(path, header))
        with log:
            log.disk = self.disk
            if error:
                log.append(end_for_error(error))
            else:
                options = JudgeOptions.model_validate(log.episode.header.judge)
                bench = RetriedTools(Workbench(problem, options, self.executor), clock)
                bench.workbench.expect(planned.backend)
                provider: Provider = LimitedProvider(limiter, clock)
                if limiter.model.search:
                    folder, task = self.folder.search(planned.episode), log.episode.header.task
                    steps = SearchEpisodes(folder, plan, task, bench_opener(problem, self.executor))
                    provider = SearchProvider(steps, limiter)
                loop = Loop(log, provider, bench, retry_policy=limiter.retry_policy, clock=clock)
                (loop.resume if begun else loop.play)()
            return row_of(log.episode)

    def _task(self, planned: Planned, bench: RetriedTools, attempt: int) -> Task:
        """A problem is set once for all of its episodes. A failure stands for one attempt."""
        key = (sections(planned)[2], planned.precision)
        with self._setting.setdefault(key, threading.Lock()):
            if key not in self._tasks and (key, attempt) not in self._errors:
                try:
                    self._tasks[key] = bench.task()
                except StatusError as error:
                    self._errors[key, attempt] = (error.status, str(error))
            if key not in self._tasks:
                raise StatusError(*self._errors[key, attempt])
            return self._tasks[key]


def _unset_header(plan: Plan, problem: ProblemSource, limiter: ModelLimiter) -> Header:
    task = unset_task(problem, plan.judge)
    plain = plan.model_copy(update={"prompt": PromptOptions(name=plan.prompt.name)})
    return build_header(plain, task, limiter.provider).model_copy(update={"prompt": None})


def _start(path: Path, header: Header) -> _RetryingLog:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.unlink(missing_ok=True)
    return _RetryingLog.create(path, header)

"""Copies each episode of a run into a new run, with a new verdict on its submission."""

import hashlib
import json
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from kettle import __version__
from kettle.agent.launch import unset_task
from kettle.agent.tool_sets import SUBMIT
from kettle.executor.base import Executor
from kettle.record.bench import Task, ToolResult
from kettle.record.episode import Episode
from kettle.record.errors import StatusError, verdict_of, writing
from kettle.record.events import Ending, Rejudging
from kettle.record.folder import RunFolder
from kettle.record.log import LogError, read_episode, read_events
from kettle.record.replacing import replace_file
from kettle.record.verdict import Verdict
from kettle.rejudge.changes import RejudgeReport, VerdictChange, compare, report_of
from kettle.rejudge.plan import NewTerms, RejudgeJob, other_terms, plan_rejudge, stored_options
from kettle.tools.handlers import result_with
from kettle.tools.workbench import Workbench

OnChange = Callable[[VerdictChange], None]
_Events = list[dict[str, Any]]


def rejudge_run(
    run: RunFolder, out: RunFolder, terms: NewTerms, executor: Executor, progress: OnChange
) -> RejudgeReport:
    """It goes on where an earlier call stopped. `progress` is told of each new verdict."""
    plan = plan_rejudge(run, out, terms)
    rejudger = _Rejudger(run, out, executor, progress, plan.devices, plan.unreadable)
    compared = [each for each in executor.map(rejudger.one, plan.jobs) if each]
    return report_of(compared, plan.unreadable)


@dataclass
class _Rejudger:
    run: RunFolder
    out: RunFolder
    executor: Executor
    progress: OnChange
    devices: set[str]
    unreadable: dict[str, str]
    _tasks: dict[object, Task | Verdict] = field(default_factory=dict)
    _locks: dict[object, threading.Lock] = field(default_factory=dict)

    def one(self, job: RejudgeJob) -> VerdictChange | None:
        try:
            episode, events = read_events(self.run.log(job.episode))
        except LogError as error:
            self.unreadable[job.episode] = error.reason
            return None
        digest, path = hashlib.sha256(_encode(events)).hexdigest()[:16], self.out.log(job.episode)
        with suppress(LogError):
            copy = read_episode(path)
            if copy.scored and copy.header.rejudged and copy.header.rejudged.digest == digest:
                return compare(episode, copy)
        self._revise(episode, events, job, digest)
        with writing(path, "make room, or change --out"):
            replace_file(path, _encode(events), durable=True)
        change = compare(episode, read_episode(path))
        self.progress(change)
        return change

    def _revise(self, episode: Episode, events: _Events, job: RejudgeJob, digest: str) -> None:
        """Events that this release does not know stay as they are, and so do all times."""
        bench = Workbench(job.problem, job.options, self.executor)
        bench.expect(episode.header.backend)
        task, submission = self._task(job, bench), episode.submission
        fault = task if isinstance(task, Verdict) else None
        if isinstance(task, Verdict):
            task = unset_task(job.problem, job.options)
        verdict = fault
        if submission:
            if fault:
                result = result_with(SUBMIT, submission.code, fault)
            else:
                result = bench.call(SUBMIT, {"kernel_code": submission.code})
            # A submission with no code in it gets no verdict, and fails as it did.
            if verdict := result.verdict:
                _replace_submission(events, result)
        if verdict and (submission or episode.scored):
            _replace_end(events, episode, verdict)
        if verdict and verdict.device:
            task = task.model_copy(update={"device": verdict.device})
        played = episode.header.task
        first = episode.header.rejudged or played
        note = Rejudging(
            kettle=__version__, digest=digest, device=first.device, variant=first.variant
        )
        events[0] |= {
            "task": task.model_dump(mode="json", exclude_none=True),
            "judge": stored_options(job.options),
            "rejudged": note.model_dump(exclude_none=True),
        }

    def _task(self, job: RejudgeJob, bench: Workbench) -> Task | Verdict:
        """The problem as the new judge sets it, or why it cannot. One try serves all samples."""
        key = (job.problem, job.options.for_problem())
        with self._locks.setdefault(key, threading.Lock()):
            if key not in self._tasks:
                try:
                    self._tasks[key] = bench.task()
                except StatusError as error:
                    self._tasks[key] = verdict_of(error)
        task = self._tasks[key]
        if isinstance(task, Task) and self.devices and task.device not in self.devices:
            raise other_terms(
                self.out, f"from {', '.join(sorted(self.devices))}, not {task.device}"
            )
        return task


def _replace_submission(events: _Events, result: ToolResult) -> None:
    """The last one, since a resumed episode may hold one before it that was voided."""
    results = [each for each in events if each.get("type") == "result"]
    event = next(each for each in reversed(results) if each["result"].get("submitted"))
    event["result"] = result.model_dump(mode="json", exclude_none=True) | {"submitted": True}


def _replace_end(events: _Events, episode: Episode, verdict: Verdict) -> None:
    if episode.end is None:
        events.append({"type": "end", "at": events[-1].get("at", episode.header.at.isoformat())})
    ending = Ending.SUBMITTED if verdict.status.is_judged else Ending(verdict.status.value)
    end = next(each for each in reversed(events) if each.get("type") == "end")
    end |= {"ending": ending, "message": verdict.message}


def _encode(events: _Events) -> bytes:
    return "".join(json.dumps(each, separators=(",", ":")) + "\n" for each in events).encode()

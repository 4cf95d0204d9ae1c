"""An episode's bench in a sweep. A fault of the machine is tried again, and no model sees it."""

import time
from collections.abc import Mapping

from kettle.agent.retries import pause
from kettle.record.bench import Task, ToolResult
from kettle.record.errors import StatusError
from kettle.record.verdict import Status
from kettle.sandbox.stopping import check_for_stop
from kettle.sweep.judges import Answer, Desk, Job
from kettle.sweep.lane import Stopwatch

WAITS_S = (0.0, 1.0, 5.0)


class SweepBench:
    def __init__(self, desk: Desk, job: Job, watch: Stopwatch) -> None:
        self._desk = desk
        self._job = job
        self._watch = watch

    def task(self) -> Task:
        task = self._answer(self._job).task
        assert task is not None
        return task

    def call(self, name: str, arguments: Mapping[str, object]) -> ToolResult:
        asked_s = time.monotonic()
        answer = self._answer(self._job.model_copy(update={"tool": name, "arguments": arguments}))
        self._watch.waited_s += time.monotonic() - asked_s - answer.seconds
        self._job = self._job.model_copy(update={"previous": answer.previous})
        assert answer.result is not None
        return answer.result

    def _answer(self, job: Job) -> Answer:
        for wait_s in WAITS_S:
            pause(wait_s)
            check_for_stop()
            answer = self._desk(job)
            if (fault := _fault(answer)) is None:
                return answer
            if fault[0] is not Status.NOT_JUDGED:
                break
        assert fault is not None
        raise StatusError(*fault)


def _fault(answer: Answer) -> tuple[Status, str] | None:
    verdict = answer.result.verdict if answer.result else None
    if verdict and verdict.status is Status.NOT_JUDGED:
        return verdict.status, verdict.message
    return answer.refusal

"""Warm judges, lent to one thread at a time and spread over the GPUs."""

import contextlib
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from kettle.judge.client import Judge
from kettle.judge.options import JudgeOptions
from kettle.problems.source import ProblemSource
from kettle.sandbox.stopping import Interrupted, check_for_stop, stoppable

_WATCH_S = 0.1


@dataclass(eq=False)
class _Slot:
    gpu: str | None
    judge: Judge | None = None
    is_lent: bool = False


class JudgePool(contextlib.AbstractContextManager["JudgePool"]):
    """A judge starts when it is first needed."""

    def __init__(self, size: int, gpus: Sequence[str] | None = None) -> None:
        if size < 1:
            raise ValueError("A pool needs at least one judge.")
        self.size = size
        self._slots = [_Slot(gpus[number % len(gpus)] if gpus else None) for number in range(size)]
        self._changed = threading.Condition()
        self._queue: list[object] = []
        self._closed = threading.Event()

    def __exit__(self, *_details: object) -> None:
        self.close()

    def close(self) -> None:
        """Work in flight raises Interrupted, and its judge ends when it comes back."""
        with self._changed:
            self._closed.set()
            free = [slot.judge for slot in self._slots if slot.judge and not slot.is_lent]
            self._changed.notify_all()
        for judge in free:
            judge.close()

    def warm_problems(self) -> tuple[str, ...]:
        with self._changed:
            return tuple({key for slot in self._slots if slot.judge for key in slot.judge.keys})

    @contextlib.contextmanager
    def lend(self, problem: ProblemSource | None, options: JudgeOptions) -> Iterator[Judge]:
        """Callers are served in the order of their coming."""
        slot = self._take_slot(problem, options)
        if slot.judge is None:
            slot.judge = Judge(problem, options, slot.gpu)
        try:
            slot.judge.take_up(problem, options)
            with stoppable(self._closed):
                yield slot.judge
        finally:
            with self._changed:
                # The slots stay in the order of their last use.
                self._slots.remove(slot)
                self._slots.append(slot)
                slot.is_lent, closed = False, self._closed.is_set()
                self._changed.notify_all()
            if closed:
                slot.judge.close()

    def _take_slot(self, problem: ProblemSource | None, options: JudgeOptions) -> _Slot:
        def cost(slot: _Slot) -> tuple[int, bool, bool]:
            warm = slot.judge is not None and slot.judge.holds(problem, options)
            working = sum(each.is_lent and each.gpu == slot.gpu for each in self._slots)
            return working, not warm, slot.judge is not None

        with self._changed:
            self._queue.append(ticket := object())
            try:
                self._wait(lambda: self._queue[0] is ticket and bool(self._free_slots()))
            finally:
                self._queue.remove(ticket)
                self._changed.notify_all()
            slot = min(self._free_slots(), key=cost)
            slot.is_lent = True
            return slot

    def _free_slots(self) -> list[_Slot]:
        return [slot for slot in self._slots if not slot.is_lent]

    def _wait(self, ready: Callable[[], bool]) -> None:
        while True:
            check_for_stop()
            if self._closed.is_set():
                raise Interrupted("The pool is closed.")
            if ready():
                return
            self._changed.wait(_WATCH_S)

"""Warm judges, lent to one thread at a time and spread over the GPUs."""

import contextlib
import functools
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from kettle.judge.client import Judge
from kettle.judge.options import JudgeOptions
from kettle.problems.source import ProblemSource
from kettle.sandbox.stopping import Interrupted, check_for_stop, stoppable

_WATCH_S = 0.1


@dataclass(eq=False)
class _Slot:
    gpu: str | None
    judge: Judge | None = None
    state: Literal["free", "working", "wants room", "alone"] = "free"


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
            free = [slot.judge for slot in self._slots if slot.judge and slot.state == "free"]
            self._changed.notify_all()
        for judge in free:
            judge.close()

    def warm_problems(self) -> tuple[str, ...]:
        with self._changed:
            return tuple({slot.judge.key for slot in self._slots if slot.judge})

    @contextlib.contextmanager
    def lend(self, problem: ProblemSource | None, options: JudgeOptions) -> Iterator[Judge]:
        """Callers are served in the order of their coming."""
        slot = self._take_slot(problem, options)
        if slot.judge is None:
            slot.judge = Judge(problem, options, slot.gpu, functools.partial(self._room, slot))
        try:
            slot.judge.take_up(problem, options)
            with stoppable(self._closed):
                yield slot.judge
        finally:
            with self._changed:
                # The slots stay in the order of their last use.
                self._slots.remove(slot)
                self._slots.append(slot)
                slot.state, closed = "free", self._closed.is_set()
                self._changed.notify_all()
            if closed:
                slot.judge.close()

    def _take_slot(self, problem: ProblemSource | None, options: JudgeOptions) -> _Slot:
        def cost(slot: _Slot) -> tuple[int, bool, bool]:
            warm = slot.judge is not None and slot.judge.holds(problem, options)
            return len(self._beside(slot, "working")), not warm, slot.judge is not None

        with self._changed:
            self._queue.append(ticket := object())
            try:
                self._wait(lambda: self._queue[0] is ticket and bool(self._open_slots()))
            finally:
                self._queue.remove(ticket)
                self._changed.notify_all()
            slot = min(self._open_slots(), key=cost)
            slot.state = "working"
            return slot

    @contextlib.contextmanager
    def _room(self, slot: _Slot) -> Iterator[bool]:
        """Gives the slot all of its GPU's memory. False where it has had that all along."""
        with self._changed:
            others = [each.judge for each in self._beside(slot) if each.judge]
        if not others:
            yield False
            return
        try:
            with self._changed:
                slot.state = "wants room"
                self._changed.notify_all()
                self._wait(lambda: not self._beside(slot, "working", "alone"))
                slot.state = "alone"
                for each in (slot, *self._beside(slot)):
                    if each.judge:
                        each.judge.free_device()
            yield True
        finally:
            with self._changed:
                slot.state = "working"
                self._changed.notify_all()

    def _open_slots(self) -> list[_Slot]:
        barred = {slot.gpu for slot in self._slots if slot.state in ("wants room", "alone")}
        return [slot for slot in self._slots if slot.state == "free" and slot.gpu not in barred]

    def _beside(self, slot: _Slot, *states: str) -> list[_Slot]:
        others = [each for each in self._slots if each is not slot and each.gpu == slot.gpu]
        return [each for each in others if not states or each.state in states]

    def _wait(self, ready: Callable[[], bool]) -> None:
        while True:
            check_for_stop()
            if self._closed.is_set():
                raise Interrupted("The pool is closed.")
            if ready():
                return
            self._changed.wait(_WATCH_S)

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
class _Seat:
    gpu: str | None
    judge: Judge | None = None
    state: Literal["free", "working", "wants room", "alone"] = "free"


class JudgePool(contextlib.AbstractContextManager["JudgePool"]):
    """A judge starts when it is first needed."""

    def __init__(self, size: int, gpus: Sequence[str] | None = None) -> None:
        if size < 1:
            raise ValueError("A pool needs at least one judge.")
        self.size = size
        self._seats = [_Seat(gpus[number % len(gpus)] if gpus else None) for number in range(size)]
        self._changed = threading.Condition()
        self._queue: list[object] = []
        self._closed = threading.Event()

    def __exit__(self, *_details: object) -> None:
        self.close()

    def close(self) -> None:
        """Work in flight raises Interrupted, and its judge ends when it comes back."""
        with self._changed:
            self._closed.set()
            free = [seat.judge for seat in self._seats if seat.judge and seat.state == "free"]
            self._changed.notify_all()
        for judge in free:
            judge.close()

    @contextlib.contextmanager
    def lend(self, problem: ProblemSource | None, options: JudgeOptions) -> Iterator[Judge]:
        """Callers are served in the order of their coming."""
        seat = self._take_seat(problem, options)
        if seat.judge is None:
            seat.judge = Judge(problem, options, seat.gpu, functools.partial(self._room, seat))
        try:
            seat.judge.take_up(problem, options)
            with stoppable(self._closed):
                yield seat.judge
        finally:
            with self._changed:
                # The seats stay in the order of their last use.
                self._seats.remove(seat)
                self._seats.append(seat)
                seat.state, closed = "free", self._closed.is_set()
                self._changed.notify_all()
            if closed:
                seat.judge.close()

    def _take_seat(self, problem: ProblemSource | None, options: JudgeOptions) -> _Seat:
        def cost(seat: _Seat) -> tuple[int, bool, bool]:
            warm = seat.judge is not None and seat.judge.holds(problem, options)
            return len(self._beside(seat, "working")), not warm, seat.judge is not None

        with self._changed:
            self._queue.append(ticket := object())
            try:
                self._wait(lambda: self._queue[0] is ticket and bool(self._open_seats()))
            finally:
                self._queue.remove(ticket)
                self._changed.notify_all()
            seat = min(self._open_seats(), key=cost)
            seat.state = "working"
            return seat

    @contextlib.contextmanager
    def _room(self, seat: _Seat) -> Iterator[bool]:
        """Gives the seat all of its GPU's memory. False where it has had that all along."""
        with self._changed:
            others = [each.judge for each in self._beside(seat) if each.judge]
        if not others:
            yield False
            return
        try:
            with self._changed:
                seat.state = "wants room"
                self._changed.notify_all()
                self._wait(lambda: not self._beside(seat, "working", "alone"))
                seat.state = "alone"
                for each in (seat, *self._beside(seat)):
                    if each.judge:
                        each.judge.free_device()
            yield True
        finally:
            with self._changed:
                seat.state = "working"
                self._changed.notify_all()

    def _open_seats(self) -> list[_Seat]:
        barred = {seat.gpu for seat in self._seats if seat.state in ("wants room", "alone")}
        return [seat for seat in self._seats if seat.state == "free" and seat.gpu not in barred]

    def _beside(self, seat: _Seat, *states: str) -> list[_Seat]:
        others = [each for each in self._seats if each is not seat and each.gpu == seat.gpu]
        return [each for each in others if not states or each.state in states]

    def _wait(self, ready: Callable[[], bool]) -> None:
        while True:
            check_for_stop()
            if self._closed.is_set():
                raise Interrupted("The pool is closed.")
            if ready():
                return
            self._changed.wait(_WATCH_S)

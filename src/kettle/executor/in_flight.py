"""Pieces of work on threads of their own, taken back in the order in which they end."""

import contextlib
import contextvars
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent import futures
from typing import Generic, Self, TypeVar

from kettle.sandbox.stopping import stoppable

Key = TypeVar("Key")
T = TypeVar("T")


class InFlight(contextlib.AbstractContextManager["InFlight[Key, T]"], Generic[Key, T]):
    """Leaving it stops what still runs. So does a stop of the thread that made it."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._threads = futures.ThreadPoolExecutor(size, "kettle")
        self._stop = threading.Event()
        self._running: dict[futures.Future[T], Key] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_details: object) -> None:
        self._stop.set()
        self._threads.shutdown(cancel_futures=True)

    @property
    def keys(self) -> list[Key]:
        return list(self._running.values())

    @property
    def has_room(self) -> bool:
        return len(self._running) < self._size

    def start(self, key: Key, work: Callable[[], T]) -> None:
        context = contextvars.copy_context()
        self._running[self._threads.submit(context.run, stoppable(self._stop)(work))] = key

    def finished(self) -> tuple[Key, T]:
        """Waits for one, and raises what it raised."""
        done = futures.wait(self._running, return_when=futures.FIRST_COMPLETED).done
        first = next(each for each in self._running if each in done)
        return self._running.pop(first), first.result()

    def each(self, work: Iterable[tuple[Key, Callable[[], T]]]) -> Iterator[tuple[Key, T]]:
        for key, piece in work:
            if not self.has_room:
                yield self.finished()
            self.start(key, piece)
        while self._running:
            yield self.finished()

"""What every executor has: threads to wait on, cancellation, and an end."""

import asyncio
import contextlib
import functools
import os
import threading
import weakref
from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent import futures
from typing import Generic, Self, TypeVar

import anyio

from kettle.executor.request import R, Request
from kettle.sandbox.stopping import check_for_stop, stoppable

T = TypeVar("T")
Item = TypeVar("Item")

REMOTE_SIZE = 8


class PerProcess(Generic[T]):
    """A resource that starts at its first use, and ends when it is closed or dropped, or at exit.

    A forked child gets its own. It must neither use nor end that of its parent.
    """

    def __init__(self, start: Callable[[], T], end: Callable[[T], object]) -> None:
        self._start = start
        self._by_pid: dict[int, T] = {}
        self.close = weakref.finalize(self, self._end_own, self._by_pid, end)

    def get(self) -> T:
        """`start` must be cheap: of two threads that come at once, one's result is dropped."""
        if os.getpid() not in self._by_pid:
            self._by_pid.setdefault(os.getpid(), self._start())
        return self._by_pid[os.getpid()]

    @staticmethod
    def _end_own(by_pid: Mapping[int, T], end: Callable[[T], object]) -> None:
        if os.getpid() in by_pid:
            end(by_pid[os.getpid()])


class Executor(contextlib.AbstractContextManager["Executor"]):
    """Takes requests to judges, from any thread. Nothing starts before the first request."""

    def __init__(self, size: int) -> None:
        self.size = size
        """How many pieces of work `run` and `map` have in flight at once."""
        self.closed = threading.Event()
        self._threads = PerProcess(
            functools.partial(futures.ThreadPoolExecutor, size, "kettle"),
            lambda threads: threads.shutdown(wait=False),
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_details: object) -> None:
        self.close()

    def close(self) -> None:
        """Requests in flight, and those that wait, raise Interrupted."""
        self.closed.set()
        self._threads.close()

    def execute(self, request: Request[R]) -> R:
        """Raises StatusError where there is no reply, and Interrupted in a stopped block."""
        with stoppable(self.closed):
            check_for_stop()
            return self._execute(request)

    async def run(self, work: Callable[[], T]) -> T:
        """Run `work` on a thread. Cancelling stops its requests, and lasts until they are over."""
        stop = threading.Event()
        future = self._threads.get().submit(stoppable(stop)(work))
        try:
            return await asyncio.wrap_future(future)
        except asyncio.CancelledError:
            stop.set()
            if not future.cancel():
                with anyio.CancelScope(shield=True):
                    await asyncio.shield(asyncio.to_thread(futures.wait, [future]))
            raise

    def map(self, work: Callable[[Item], T], items: Iterable[Item]) -> Iterator[T]:
        """The results in order. Ctrl-C, or an error for one item, stops the others."""
        stop, started = threading.Event(), list[futures.Future[T]]()
        try:
            started += (self._threads.get().submit(stoppable(stop)(work), each) for each in items)
            yield from (future.result() for future in started)
        finally:
            stop.set()
            futures.wait([future for future in started if not future.cancel()])

    @abstractmethod
    def describe(self) -> str:
        """Where the judges are, in a sentence. Raises StatusError if they cannot be reached."""

    @abstractmethod
    def _execute(self, request: Request[R]) -> R: ...

"""Stopping, from another thread, whatever process a thread is waiting for."""

import contextlib
import threading
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any

_STOPS: ContextVar[tuple[threading.Event, ...]] = ContextVar("stops", default=())
_WATCH_S = 0.1


class Interrupted(Exception):
    """The work was cancelled, and its processes were ended."""


@contextlib.contextmanager
def stoppable(stop: threading.Event) -> Iterator[None]:
    """Once `stop` is set, a wait within this block raises Interrupted."""
    token = _STOPS.set((*_STOPS.get(), stop))
    try:
        yield
    finally:
        _STOPS.reset(token)


def check_for_stop() -> None:
    if any(stop.is_set() for stop in _STOPS.get()):
        raise Interrupted("The call was cancelled.")


def result_of(future: Any) -> Any:
    """Waits for a future, Dask's too. If the wait is stopped, the future is cancelled."""
    done = threading.Event()
    future.add_done_callback(lambda _: done.set())
    try:
        while not (done.wait(_WATCH_S) or future.done()):
            check_for_stop()
    except BaseException:
        future.cancel()
        raise
    return future.result()

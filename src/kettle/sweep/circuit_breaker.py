"""Stopping a sweep, or one of its models, for a reason."""

import threading
from collections.abc import Callable

_HOPELESS_PROBLEMS = 8


class CircuitBreaker:
    def __init__(self, say: Callable[[str], None]) -> None:
        self.tripped = threading.Event()
        self.reason: str | None = None
        self._say = say
        self._failing: set[str] = set()
        self._lock = threading.RLock()

    def trip(self, reason: str) -> None:
        """The first reason stands."""
        with self._lock:
            if self.reason is not None:
                return
            self.reason = reason
            self.tripped.set()
        self._say(reason)

    def failed(self, problem: str, reason: str) -> None:
        """A fault on one problem may be that problem's. On many in a row, it is not."""
        with self._lock:
            self._failing.add(problem)
            if len(self._failing) >= _HOPELESS_PROBLEMS:
                self.trip(reason)

    def worked(self) -> None:
        with self._lock:
            self._failing.clear()

"""Where a thread's wall clock goes, phase by phase."""

import contextlib
import threading
import time
from collections import defaultdict
from collections.abc import Iterator

from kettle.record.verdict import Phase


class _Book(threading.local):
    def __init__(self) -> None:
        self.seconds: dict[Phase, float] = defaultdict(float)
        self.phase: Phase = "other"
        self.since = time.monotonic()

    def switch(self, name: Phase) -> Phase:
        now, before = time.monotonic(), self.phase
        self.seconds[before] += now - self.since
        self.phase, self.since = name, now
        return before


_book = _Book()


@contextlib.contextmanager
def phase(name: Phase) -> Iterator[None]:
    """The time of a phase within another counts for the inner one alone."""
    outer = _book.switch(name)
    try:
        yield
    finally:
        _book.switch(outer)


def working_s() -> float:
    """A monotonic clock that stands still while this thread waits for its turn on a device."""
    return time.monotonic() - _book.seconds["waiting"]


class Stopwatch:
    def __init__(self) -> None:
        self._start = self._totals()

    def phases(self) -> dict[Phase, float]:
        """Since this was made. They add up to the whole time."""
        spent = {name: total - self._start.get(name, 0) for name, total in self._totals().items()}
        return {name: seconds for name, seconds in spent.items() if seconds > 0}

    @staticmethod
    def _totals() -> dict[Phase, float]:
        _book.switch(_book.phase)
        return dict(_book.seconds)

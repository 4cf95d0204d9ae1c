"""Stopping a trainer whose rewards have stopped saying anything."""

from collections.abc import Sequence

from kettle.record.errors import StatusError
from kettle.record.verdict import Verdict

MAX_UNJUDGED = 100


class UnjudgedStreak:
    """Counts the completions since the last batch in which any was judged."""

    def __init__(self, limit: int | None) -> None:
        if limit is not None and not (isinstance(limit, int) and limit >= 1):
            raise ValueError(f"max_unjudged must be None or a whole number from 1, not {limit!r}.")
        self._limit = limit
        self._count = 0

    def add(self, verdicts: Sequence[Verdict]) -> None:
        """Raises StatusError at the limit, and at each batch after it until one is judged."""
        is_broken = any(verdict.status.is_judged for verdict in verdicts)
        self._count = 0 if is_broken else self._count + len(verdicts)
        if verdicts and self._limit is not None and self._count >= self._limit:
            last = verdicts[-1]
            raise StatusError(
                last.status,
                f"The last {self._count:,} completions were not judged, so training would learn "
                f"nothing from them (max_unjudged={self._limit}). The latest cause: {last.message}",
            )

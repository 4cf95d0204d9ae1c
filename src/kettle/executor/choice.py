"""Choosing an executor from what a user gives."""

from collections.abc import Sequence

from kettle.executor.base import Executor
from kettle.executor.fleet import HttpExecutor
from kettle.executor.local import LocalExecutor

Remote = str | Sequence[str] | None
"""The URL of `kettle serve`, or several: a list, or one text with commas."""


def open_executor(size: int | None, remote: Remote, token: str | None = None) -> Executor:
    """Raises StatusError for a wrong URL or a missing token."""
    if remote is None:
        return LocalExecutor(size)
    given = [remote] if isinstance(remote, str) else remote
    return HttpExecutor(",".join(given).split(","), token, size)

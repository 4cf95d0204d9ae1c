"""Shares of a GPU's memory, across all of the machine's kettle processes.

Each referee has a file in one folder, which says what it holds and what it waits for. It keeps the
file locked, so a claim ends with its process. Claims are served in the order of their coming, with
backfilling: a later one goes first if there is room for both. Work that fits into a referee's base
waits only for one that needs nearly all of the memory, and not for long while that one is stalled.
"""

import contextlib
import fcntl
import os
import re
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ValidationError

from kettle.judge.device_lock import is_locked, lock_file
from kettle.judge.stopwatch import phase
from kettle.record.device import Device

POLL_S = 0.02
_STALLED_AFTER_S = 4.0
# The contexts of a referee and its three runners, and the tensors of a small problem.
_BASE_BYTES, _SMALL_SHARE = 3 << 30, 1 / 6


class MustLeave(BaseException):
    """Another needs the memory that this process's contexts take."""


class _Entry(BaseModel):
    state: Literal["idle", "waiting", "working", "leaving"] = "idle"
    held_bytes: int = 0
    wanted_bytes: int = 0
    since_s: float = 0.0
    """When it last asked for memory, or was free to give it up. An idle one may be compiling."""


class MemoryClaim:
    def __init__(self, device: Device) -> None:
        self.total_bytes = device.memory_bytes
        self.base_bytes = min(_BASE_BYTES, self.total_bytes // 8)
        self.had_company = False
        """Whether another has held memory beside it, since the caller last cleared this."""
        self._device = device
        self._entry = _Entry()
        self._folder = Path(f"/tmp/kettle-{device.identity}.claims")
        with contextlib.suppress(FileExistsError):
            self._folder.mkdir()
            self._folder.chmod(0o1777)
        with self._ledger(is_new=True):
            self._file, self._path = tempfile.mkstemp(dir=self._folder)
            os.fchmod(self._file, 0o644)
            fcntl.flock(self._file, fcntl.LOCK_EX)
            self._write()

    @property
    def is_working(self) -> bool:
        return self._entry.state == "working"

    def close(self) -> None:
        os.unlink(self._path)
        os.close(self._file)

    def acquire(self, need_bytes: int, wait: bool = True) -> bool:
        """Room for tensors of this size, in place of what it holds. May raise MustLeave."""
        wanted_bytes, since_s = self._with_base(need_bytes), time.time()
        with phase("waiting"):
            while True:
                with self._ledger() as others:
                    entry = self._entry
                    if entry.held_bytes:
                        self._leave_if_needed(others, since_s)
                    ahead = [e for e in others if e.state == "waiting" and e.since_s < since_s]
                    fits = wanted_bytes + sum(e.held_bytes for e in others) <= self.total_bytes
                    passes = all(self._may_pass(each, others, wanted_bytes) for each in ahead)
                    if wanted_bytes <= entry.held_bytes or (fits and passes):
                        held_bytes = max(wanted_bytes, entry.held_bytes)
                        self._write(state="working", held_bytes=held_bytes, since_s=since_s)
                        return True
                    if not wait:
                        return False
                    self._write(state="waiting", wanted_bytes=wanted_bytes, since_s=since_s)
                time.sleep(POLL_S)

    def record(self, need_bytes: int) -> None:
        """What it has turned out to need. It holds that already, so it does not wait."""
        if (held_bytes := self._with_base(need_bytes)) > self._entry.held_bytes:
            with self._ledger():
                self._write(held_bytes=held_bytes)

    def rest(self, kept_bytes: int) -> None:
        with self._ledger():
            self._write(state="idle", held_bytes=self._with_base(kept_bytes), since_s=time.time())

    def is_in_the_way(self) -> bool:
        """While idle: whether to give back what it keeps warm. May raise MustLeave."""
        with self._ledger() as others:
            if not any(each.state == "waiting" for each in others):
                return False
            self._write(since_s=time.time())
            if self._entry.held_bytes > self.base_bytes:
                return True
            if self._entry.held_bytes:
                self._leave_if_needed(others, time.time())
        return False

    def has_company(self) -> bool:
        with self._ledger() as others:
            return bool(others)

    def others_at_work(self) -> int:
        with self._ledger() as others:
            return sum(each.state != "idle" for each in others)

    def _with_base(self, need_bytes: int) -> int:
        beyond_bytes = max(need_bytes - int(self.base_bytes * _SMALL_SHARE), 0)
        return min(self.base_bytes + beyond_bytes, self.total_bytes)

    def _leave_if_needed(self, others: list[_Entry], since_s: float) -> None:
        ahead = [each for each in others if each.state == "waiting" and each.since_s < since_s]
        first = min(ahead, key=lambda each: each.since_s, default=None)
        if first is None or self._is_stalled(first, others):
            return
        if not self._can_be_served(first, others, self._held_at_rest(self._entry)):
            self._write(state="leaving")
            raise MustLeave

    def _may_pass(self, waiter: _Entry, others: list[_Entry], wanted_bytes: int) -> bool:
        """The waiter must fit beside all who have passed it, or they could starve it."""
        if wanted_bytes > self.base_bytes:
            passed = [e for e in others if e.state == "working" and e.since_s > waiter.since_s]
            wanted_bytes += sum(each.held_bytes - self._held_at_rest(each) for each in passed)
        elif self._is_stalled(waiter, others):
            return True
        return self._can_be_served(waiter, others, wanted_bytes)

    def _is_stalled(self, waiter: _Entry, others: list[_Entry]) -> bool:
        """Whether it has waited long for work that began before it, such as a compilation.

        That work ends in time and no later work counts, so the waiter is not starved.
        """
        earlier = [each for each in others if each.since_s < waiter.since_s]
        held_bytes = sum(each.held_bytes for each in earlier if each.state in ("idle", "working"))
        is_blocked = waiter.wanted_bytes + held_bytes > self.total_bytes
        return is_blocked and time.time() - waiter.since_s > _STALLED_AFTER_S

    def _can_be_served(self, waiter: _Entry, others: list[_Entry], own_bytes: int) -> bool:
        """Once all work has ended, and if nobody else leaves."""
        staying = sum(self._held_at_rest(each) for each in others if each is not waiter)
        return waiter.wanted_bytes + staying + own_bytes <= self.total_bytes

    def _held_at_rest(self, entry: _Entry) -> int:
        if entry.state in ("waiting", "leaving"):
            return entry.held_bytes if entry.state == "waiting" else 0
        return min(entry.held_bytes, self.base_bytes)

    def _write(self, **changes: object) -> None:
        self._entry = self._entry.model_copy(update=changes)
        os.pwrite(self._file, self._entry.model_dump_json().encode().ljust(160), 0)

    @contextlib.contextmanager
    def _ledger(self, is_new: bool = False) -> Iterator[list[_Entry]]:
        """The others' entries, which stay as they are within the block."""
        with lock_file(self._device.identity, "claims") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            paths = [] if is_new else [p for p in self._folder.iterdir() if str(p) != self._path]
            others = [entry for entry in map(_read, paths) if entry]
            self.had_company |= any(each.held_bytes for each in others)
            yield others


def is_about_device_memory(message: str) -> bool:
    """Host memory has a limit for each candidate, so no neighbour is the cause of its lack."""
    return bool(re.search(r"(?i)cuda|OutOfMemoryError|_STATUS_ALLOC_FAILED", message))


def _read(path: Path) -> _Entry | None:
    with contextlib.suppress(OSError, ValidationError), path.open("rb") as file:
        if is_locked(file.fileno()):
            return _Entry.model_validate_json(file.read())
        path.unlink()
    return None

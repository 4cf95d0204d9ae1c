"""Turns on a device, across all of the machine's kettle processes.

Correctness work shares a device, and timing has it alone. A sharer gives way between its steps, so
one who wants to time does not wait for the end of anyone's trials.
"""

import contextlib
import fcntl
import os
import re
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from kettle.judge.stopwatch import phase
from kettle.record.device import Device

# How long a turn lasts at least. Without it, nobody would get anything done between two changes.
_SHORT_TURN_S, _LONG_TURN_S = 0.03, 1.0
_POLL_S = 0.005

_gpu_inodes: set[int] = set()
"""Of the lock files."""


class _Turn:
    def __init__(self, alone: bool, use: int, gate: int) -> None:
        self.alone, self._use, self._gate = alone, use, gate
        self._since = 0.0

    def take(self) -> None:
        # Everyone passes this gate, so a stream of sharers cannot starve one who waits there.
        with phase("waiting"):
            fcntl.flock(self._gate, fcntl.LOCK_EX)
            try:
                fcntl.flock(self._use, fcntl.LOCK_EX if self.alone else fcntl.LOCK_SH)
            finally:
                fcntl.flock(self._gate, fcntl.LOCK_UN)
        self._since = time.monotonic()

    def leave(self) -> None:
        fcntl.flock(self._use, fcntl.LOCK_UN)

    def is_wanted(self) -> bool:
        return self.is_wanted_after(_LONG_TURN_S if self.alone else _SHORT_TURN_S)

    def is_wanted_after(self, least_s: float) -> bool:
        return time.monotonic() - self._since > least_s and self.has_queue()

    def has_queue(self) -> bool:
        return is_locked(self._gate)


class _Held(threading.local):
    turn: _Turn | None = None


_held = _Held()


@contextlib.contextmanager
def hold(device: Device, alone: bool = False) -> Iterator[None]:
    """Within another hold of this thread, it takes that one's place for the while."""
    with (
        released(),
        lock_file(device.identity, "use") as use,
        lock_file(device.identity, "gate") as gate,
    ):
        turn = _Turn(alone, use, gate)
        turn.take()
        if device.target == "cuda":
            _gpu_inodes.add(os.fstat(use).st_ino)
        _held.turn = turn
        try:
            yield
        finally:
            _held.turn = None


@contextlib.contextmanager
def released() -> Iterator[None]:
    """For host work in the middle of this thread's turn, if it has one."""
    turn, _held.turn = _held.turn, None
    if turn:
        turn.leave()
    try:
        yield
    finally:
        if turn:
            turn.take()
        _held.turn = turn


@contextlib.contextmanager
def without_new_contexts(device: Device) -> Iterator[None]:
    """Making one stalls every other context many times, for a millisecond or so each time."""
    with lock_file(device.identity, "contexts") as contexts:
        with phase("waiting"):
            fcntl.flock(contexts, fcntl.LOCK_SH)
        yield


@contextlib.contextmanager
def making_context(identity: str, is_needed: Callable[[float], bool]) -> Iterator[None]:
    """Waits until nobody minds, or until `is_needed`, which is given the seconds to wait for it."""
    with lock_file(identity, "contexts") as contexts:
        while not (_try_lock(contexts, fcntl.LOCK_EX) or is_needed(_POLL_S)):
            pass
        yield


def is_shared() -> bool:
    return _held.turn is not None and not _held.turn.alone


def is_wanted() -> bool:
    """Whether this thread has had a fair turn, and keeps another waiting."""
    return _held.turn is not None and _held.turn.is_wanted()


def is_overdue() -> bool:
    """Whether it has had a long turn, and so should give way even in the middle of a step."""
    return _held.turn is not None and _held.turn.is_wanted_after(_LONG_TURN_S)


def has_queue() -> bool:
    """Whether another waits for this thread's turn to end."""
    return _held.turn is not None and _held.turn.has_queue()


def give_way(finish: Callable[[], None], even_alone: bool = False) -> None:
    """Call between two steps. `finish` waits for the work that this process has enqueued."""
    if (even_alone or is_shared()) and is_wanted():
        finish()
        with released():
            pass


def is_open(device: Device) -> bool:
    """Whether a sharer would be let in at once."""
    with lock_file(device.identity, "use") as use, lock_file(device.identity, "gate") as gate:
        return not (is_locked(gate) or is_locked(use))


def gpu_sharers() -> int:
    """This process, and the others that now hold a GPU that it has used."""
    with contextlib.suppress(OSError):
        locks = Path("/proc/locks").read_text() if _gpu_inodes else ""
        holders = re.findall(r"^\d+: FLOCK +\w+ +\w+ +(\d+) \w+:\w+:(\d+) ", locks, re.MULTILINE)
        return len(
            {os.getpid(), *(int(pid) for pid, inode in holders if int(inode) in _gpu_inodes)}
        )
    return 1


def is_locked(descriptor: int) -> bool:
    """Whether another holds this file's lock alone."""
    if is_free := _try_lock(descriptor, fcntl.LOCK_SH):
        fcntl.flock(descriptor, fcntl.LOCK_UN)
    return not is_free


def _try_lock(descriptor: int, kind: int) -> bool:
    try:
        fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


@contextlib.contextmanager
def lock_file(identity: str, purpose: str) -> Iterator[int]:
    # Not under TMPDIR, which differs from user to user.
    path = f"/tmp/kettle-{identity}.{purpose}.lock"
    try:
        # Linux refuses O_CREAT on another user's file in /tmp, even where the file exists.
        descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW)
    except FileNotFoundError:
        descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_CREAT, 0o444)
        with contextlib.suppress(PermissionError):
            os.fchmod(descriptor, 0o444)
    try:
        yield descriptor
    finally:
        os.close(descriptor)

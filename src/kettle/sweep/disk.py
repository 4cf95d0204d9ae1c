"""A sweep's hold on its folder: one writer, and writes that outlast a full disk."""

import contextlib
import errno
import fcntl
import os
import socket
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TypeVar

from kettle.record.errors import StatusError, usage_error
from kettle.record.folder import RunFolder
from kettle.record.verdict import Status
from kettle.sweep.circuit_breaker import CircuitBreaker

RESERVE_BYTES = 16 << 20
_FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_RETRY_S = 0.5
_REMIND_S = 60

_T = TypeVar("_T")


def scratch(folder: RunFolder) -> Path:
    return folder.root / ".sweep"


def unwritable(folder: RunFolder, error: OSError) -> StatusError:
    # A full disk is the machine's fault; a folder that cannot be one is the user's choice.
    if error.errno in _FULL:
        message = f"The disk of {folder.root} is full; make room, and run the same command."
        return StatusError(Status.NOT_JUDGED, message)
    message = f"{folder.root} cannot be written ({error.strerror}); change --out."
    return usage_error(message)


@contextlib.contextmanager
def hold(folder: RunFolder) -> Iterator[None]:
    """The system frees the lock when the process ends, however it ends."""
    try:
        scratch(folder).mkdir(parents=True, exist_ok=True)
        lock = (scratch(folder) / "lock").open("a+b", buffering=0)
    except OSError as error:
        raise unwritable(folder, error) from None
    with lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            holder = os.pread(lock.fileno(), 200, 0).decode(errors="replace") or "just started"
            message = f"Another run ({holder}) is writing {folder.root}; wait, or change --out."
            raise usage_error(message) from None
        except OSError as error:
            message = f"{folder.root} cannot be locked ({error.strerror}), so two runs could pay"
            raise usage_error(f"{message} for one episode; change --out.") from None
        with contextlib.suppress(OSError):
            lock.truncate(0)
            lock.write(f"process {os.getpid()} on {socket.gethostname()}".encode())
        yield


class Disk(contextlib.AbstractContextManager["Disk"]):
    """It keeps some space back, for the replies in hand when a full disk stops the sweep."""

    def __init__(
        self, folder: RunFolder, wait_s: float, breaker: CircuitBreaker, say: Callable[[str], None]
    ) -> None:
        self._folder = folder
        self._wait_s = wait_s
        self._breaker = breaker
        self._say = say
        self._said_s = float("-inf")
        self._reserve = scratch(folder) / "reserve"
        # Random bytes take their space on a file system that compresses, too.
        with contextlib.suppress(OSError):
            self._reserve.write_bytes(os.urandom(RESERVE_BYTES))

    def __exit__(self, *_details: object) -> None:
        self._release()

    def write(self, action: Callable[[], _T]) -> _T:
        """`action` must leave nothing behind when it fails."""
        until_s = time.monotonic() + self._wait_s
        while True:
            try:
                return action()
            except OSError as error:
                if error.errno not in _FULL:
                    raise
                if time.monotonic() >= until_s or self._breaker.tripped.is_set():
                    self._breaker.trip(str(unwritable(self._folder, error)))
                    break
            self._remind()
            self._breaker.tripped.wait(_RETRY_S)
        self._release()
        return action()

    def _remind(self) -> None:
        if time.monotonic() - self._said_s > _REMIND_S:
            self._said_s = time.monotonic()
            self._say(f"The disk is full: waiting up to {self._wait_s:g} s for room.")

    def _release(self) -> None:
        with contextlib.suppress(OSError):
            self._reserve.unlink()

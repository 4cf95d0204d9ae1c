"""Turns on a device, across all of the machine's kettle processes."""

import contextlib
import fcntl
import os
import re
from collections.abc import Iterator
from pathlib import Path

from kettle.record.device import Device

_gpu_inodes: set[int] = set()
"""Of the lock files."""


@contextlib.contextmanager
def hold(device: Device, alone: bool = False) -> Iterator[None]:
    """Correctness work shares a device. Timing has it alone."""
    with _lock_file(device, "use") as use:
        # Everyone passes this gate, so a stream of sharers cannot starve one who waits there.
        with _lock_file(device, "gate") as gate:
            fcntl.flock(gate, fcntl.LOCK_EX)
            fcntl.flock(use, fcntl.LOCK_EX if alone else fcntl.LOCK_SH)
        if device.target == "cuda":
            _gpu_inodes.add(os.fstat(use).st_ino)
        yield


def gpu_sharers() -> int:
    """This process, and the others that now hold a GPU that it has used."""
    with contextlib.suppress(OSError):
        locks = Path("/proc/locks").read_text() if _gpu_inodes else ""
        holders = re.findall(r"^\d+: FLOCK +\w+ +\w+ +(\d+) \w+:\w+:(\d+) ", locks, re.MULTILINE)
        return len(
            {os.getpid(), *(int(pid) for pid, inode in holders if int(inode) in _gpu_inodes)}
        )
    return 1


@contextlib.contextmanager
def _lock_file(device: Device, purpose: str) -> Iterator[int]:
    # Not under TMPDIR, which differs from user to user.
    path = f"/tmp/kettle-{device.identity}.{purpose}.lock"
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

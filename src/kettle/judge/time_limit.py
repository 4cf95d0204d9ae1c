"""The candidate's time limit, which counts neither compiling nor waiting for other processes."""

import contextlib
import os
import signal
import time
from collections.abc import Iterable
from pathlib import Path

from kettle.judge import device_lock

COMPILE_LIMIT_S = 600
# After this, a candidate that keeps the machine busy itself is charged for its own waiting.
_MOST_WAITING_S = 600
_COMPILERS = {"cc1", "cc1plus", "clang", "cicc", "ptxas", "cudafe++", "fatbinary", "as", "ld"}
# LLVM, which Triton uses, takes over both SIGUSR signals when it first compiles.
ASK_IF_COMPILING = signal.SIGURG


class TimeLimit:
    def __init__(self, limit_s: float) -> None:
        self.left_s = limit_s
        self.compiling_s = 0.0
        self.counter = os.eventfd(0, os.EFD_NONBLOCK | os.EFD_CLOEXEC)
        """The runner adds the milliseconds that it spends in a compiler written in Python."""
        self._waiting_s = 0.0
        self._queued_s: float | None = None
        self._since = time.monotonic()

    def close(self) -> None:
        if self.counter >= 0:
            os.close(self.counter)
            self.counter = -1

    def reset(self, limit_s: float) -> None:
        self.left_s, self.compiling_s, self._waiting_s = limit_s, 0.0, 0.0

    def start(self) -> None:
        self._since, self._queued_s = time.monotonic(), None

    def charge(self) -> float:
        """For the time since the start or the last charge, which it returns."""
        before, self._since = self._since, time.monotonic()
        self.left_s -= self._since - before
        return self._since - before

    def watch(self, pid: int, programs: Iterable[str]) -> None:
        """Call often while the runner works. `programs` names the processes that it started."""
        elapsed_s, compiling_s = self.charge(), 0.0
        with contextlib.suppress(BlockingIOError):
            compiling_s = os.eventfd_read(self.counter) / 1e3
        waiting_s = self._waited_s(pid, elapsed_s)
        if not _COMPILERS.isdisjoint(programs):
            compiling_s += elapsed_s
        elif not compiling_s and self._waiting_s < _MOST_WAITING_S:
            self._waiting_s += waiting_s
            self.left_s += waiting_s
        self.compiling_s += compiling_s
        self.left_s += compiling_s
        if self.left_s < 0 or self.compiling_s > COMPILE_LIMIT_S:
            raise TimeoutError
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, ASK_IF_COMPILING)

    def _waited_s(self, pid: int, elapsed_s: float) -> float:
        """For a core, as the kernel counts it, or for a GPU that is shared out evenly."""
        before_s = self._queued_s
        with contextlib.suppress(OSError):
            self._queued_s = int(Path(f"/proc/{pid}/schedstat").read_text().split()[1]) / 1e9
        for_core_s = 0.0 if before_s is None else (self._queued_s or 0) - before_s
        return min(max(for_core_s, elapsed_s * (1 - 1 / device_lock.gpu_sharers())), elapsed_s)

"""How much of the CPU other programs take while something is measured."""

import contextlib
import os
import time
from collections.abc import Iterable

import psutil

# Linux counts in ticks of 10 ms, and samples them for each core.
_LEAST_SECONDS = 0.1
_LEAST_CORES, _LEAST_SHARE = 0.5, 0.1


class LoadMeter:
    """It counts from its creation, on the cores that this process may use."""

    def __init__(self, own_pids: Iterable[int] = ()) -> None:
        self._pids = {os.getpid(), *own_pids}
        self._cores = os.sched_getaffinity(0)
        self._started, self._others_before_s = time.perf_counter(), self._others_s()

    def busy_cores(self) -> float | None:
        """How many cores the others kept busy, or None if too few to matter."""
        others_s = self._others_s() - self._others_before_s
        cores = others_s / (time.perf_counter() - self._started)
        if others_s < _LEAST_SECONDS or cores < max(_LEAST_CORES, _LEAST_SHARE * len(self._cores)):
            return None
        return min(cores, len(self._cores))

    def _others_s(self) -> float:
        total_s = sum(
            times.user + times.nice + times.system + times.steal
            for core, times in enumerate(psutil.cpu_times(percpu=True))
            if core in self._cores
        )
        for pid in self._pids:
            with contextlib.suppress(psutil.Error):
                total_s -= sum(psutil.Process(pid).cpu_times()[:2])
        return float(total_s)

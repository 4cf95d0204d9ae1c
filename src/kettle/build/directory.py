"""A scratch folder in which compilers run confined, no more at once than there are cores."""

import os
import re
import shutil
import signal
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from kettle.build.outcome import MachineFault, Unfinished
from kettle.sandbox.command import Finished, run_confined

_TIMEOUT_S = 600
_LEAST_FREE_BYTES, _AMPLE_FREE_BYTES = 32 << 20, 1 << 30
_KILLED = (128 + signal.SIGKILL, 128 + signal.SIGTERM, 128 + signal.SIGINT)
_PART_DIED = re.compile(
    r"(?:Killed|Terminated) signal|(?:due to|terminated with) signal (?:9|15)\b|^Killed$"
    r"|: out of memory|virtual memory exhausted|Cannot allocate memory"
    r"|Resource temporarily unavailable",
    re.MULTILINE,
)
CORES = len(os.sched_getaffinity(0))
_cores = threading.BoundedSemaphore(CORES)


@dataclass(frozen=True)
class BuildDirectory:
    folder: Path

    def write(self, name: str, text: str) -> None:
        (self.folder / name).write_text(text + "\n", encoding="utf-8", errors="replace")

    def run(self, command: Sequence[str]) -> Finished:
        """Raises where a failure says nothing about the source.

        A source can imitate the report of a killed compiler, so the command is run again. A
        second death is the machine's only if the kernel did kill something for want of memory.
        """
        done = self._run_once(command)
        if not _died(done):
            return done
        kills = _out_of_memory_kills()
        if not _died(done := self._run_once(command)):
            return done
        program = Path(command[0]).name
        if _out_of_memory_kills() > kills:
            raise MachineFault(f"{program} was killed, as this machine ran out of memory.")
        raise Unfinished(f"{program} died or ran out of memory on this source, twice")

    def _run_once(self, command: Sequence[str]) -> Finished:
        with _cores:
            done = run_confined(command, self.folder, _TIMEOUT_S, {"LC_ALL": "C"})
        if done.timed_out:
            raise Unfinished(f"{Path(command[0]).name} did not finish in {_TIMEOUT_S} s")
        # A compiler removes what it could not finish writing, which frees some space again.
        least = _AMPLE_FREE_BYTES if "No space left" in done.output else _LEAST_FREE_BYTES
        if done.returncode != 0 and shutil.disk_usage(self.folder).free < least:
            raise MachineFault("The disk that holds kettle's cache is full.")
        return done


def _died(done: Finished) -> bool:
    killed = done.returncode < 0 or done.returncode in _KILLED
    return killed or (done.returncode != 0 and bool(_PART_DIED.search(done.output)))


def _out_of_memory_kills() -> int:
    """Since the machine started. Some container runtimes do not say."""
    counters = Path("/proc/vmstat")
    found = counters.exists() and re.search(r"oom_kill (\d+)", counters.read_text())
    return int(found[1]) if found else 0

"""A scratch folder in which compilers run confined, no more at once than there are cores."""

import os
import shutil
import signal
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from kettle.build.diagnostics import check_machine
from kettle.build.outcome import MachineFault, TooSlow
from kettle.sandbox.command import Finished, run_confined

_TIMEOUT_S = 600
_LEAST_FREE_BYTES = 32 << 20
_CANNOT_RUN = 127
_KILLED = (128 + signal.SIGKILL, 128 + signal.SIGTERM, 128 + signal.SIGINT)
CORES = len(os.sched_getaffinity(0))
_cores = threading.BoundedSemaphore(CORES)


@dataclass(frozen=True)
class BuildDirectory:
    folder: Path

    def write(self, name: str, text: str) -> None:
        (self.folder / name).write_text(text + "\n", encoding="utf-8", errors="replace")

    def run(self, command: Sequence[str]) -> Finished:
        """Raises where a failure says nothing about the source."""
        with _cores:
            done = run_confined(command, self.folder, _TIMEOUT_S, {"LC_ALL": "C"})
        program = Path(command[0]).name
        if done.timed_out:
            raise TooSlow(f"{program} did not finish in {_TIMEOUT_S} s")
        if done.returncode != 0:
            if shutil.disk_usage(self.folder).free < _LEAST_FREE_BYTES:
                raise MachineFault("The disk that holds kettle's cache is full.")
            if done.returncode == _CANNOT_RUN or done.returncode < 0 or done.returncode in _KILLED:
                raise MachineFault(f"{program} could not run, or was stopped from outside.")
            check_machine(done.output)
        return done

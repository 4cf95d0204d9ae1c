"""Judges on this machine."""

import functools
import os
from collections.abc import Sequence

import psutil

from kettle.executor.base import Executor, PerProcess
from kettle.executor.request import R, Request
from kettle.judge.pool import JudgePool
from kettle.targets.devices import visible_gpus

JUDGES_PER_GPU = 8
# A referee, its runners and two compilers.
_JUDGE_BYTES = 4 << 30
# A build runs its host and device compilers side by side.
_JUDGE_CORES = 2


def judges_that_fit(gpus: int, per_gpu: int = JUDGES_PER_GPU) -> int:
    """As many as this machine's cores and memory can serve, and at least one for each GPU."""
    cores, free_bytes = len(os.sched_getaffinity(0)), psutil.virtual_memory().available
    fitting = min(cores // _JUDGE_CORES, free_bytes // _JUDGE_BYTES)
    return max(1, gpus, min(fitting, gpus * per_gpu or fitting))


class LocalExecutor(Executor):
    def __init__(self, size: int | None = None, gpus: Sequence[int | str] | None = None) -> None:
        """Without a GPU there is one judge by default, as a build would disturb a timing."""
        if gpus is None:
            gpus = () if size == 1 else visible_gpus()
        super().__init__(size or (judges_that_fit(len(gpus)) if gpus else 1))
        self._gpus = [str(gpu) for gpu in gpus]
        start = functools.partial(JudgePool, self.size, self._gpus)
        self._judges = PerProcess(start, JudgePool.close)

    def close(self) -> None:
        super().close()
        self._judges.close()

    def warm_problems(self) -> tuple[str, ...]:
        return self._judges.get().warm_problems()

    def describe(self) -> str:
        where = f"GPUs: {len(self._gpus)}" if self._gpus else "the CPU"
        return f"Judges: {self.size}, on {where}."

    def _execute(self, request: Request[R]) -> R:
        return request.run(self._judges.get())

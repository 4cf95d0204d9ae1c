"""Judges on this machine."""

import functools
from collections.abc import Sequence

from kettle.executor.base import Executor, PerProcess
from kettle.executor.request import R, Request
from kettle.judge.pool import JudgePool
from kettle.targets.devices import visible_gpus


class LocalExecutor(Executor):
    def __init__(self, size: int | None = None, gpus: Sequence[int | str] | None = None) -> None:
        """By default there is one judge for each visible GPU, or else one."""
        if gpus is None:
            gpus = () if size == 1 else visible_gpus()
        super().__init__(size or len(gpus) or 1)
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

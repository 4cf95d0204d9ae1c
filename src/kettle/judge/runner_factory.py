"""Starting runners, with a spare one that has its device ready before a candidate comes."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from kettle.build.builder import Builder
from kettle.judge.options import JudgeOptions
from kettle.judge.process.child import Child, Spawner
from kettle.record.verdict import TargetName


class Spare:
    """No code but kettle's has run in it, and it serves one candidate like any other runner."""

    def __init__(self, spawner: Spawner) -> None:
        self._spawner = spawner
        self._child: Child | None = None
        self._settings: dict[str, Any] = {}
        self._takers = 0

    def take(self, settings: dict[str, Any]) -> Child | None:
        self._takers += 1
        if settings != self._settings:
            self.close()
        child, self._child = self._child, None
        return child

    def start(self, settings: dict[str, Any], with_triton: bool) -> None:
        """A command that judges only one candidate would never use it."""
        if self._child is None and self._takers > 1:
            self._child = Child(self._spawner, "runner", **settings, with_triton=with_triton)
            self._settings = settings

    def close(self) -> None:
        if self._child:
            self._child.end()
            self._child = None


@dataclass(frozen=True)
class RunnerFactory:
    """What every runner of one verdict is made with."""

    spawner: Spawner
    builder: Builder
    options: JudgeOptions
    target: TargetName
    arch: str
    identity: str | None = None
    """Of the device. Runners that only build have none."""
    spare: Spare | None = None
    is_busy: Callable[[], bool] = lambda: False
    """Whether the device still has another process's work to do."""
    synchronize: Callable[[], None] = lambda: None

    def start(self, for_reference: bool, build_only: bool) -> Child:
        settings = self._settings(for_reference, build_only)
        return Child(self.spawner, "runner", **settings, with_triton=False)

    def take_spare(self) -> Child | None:
        return self.spare.take(self._settings()) if self.spare else None

    def start_spare(self, with_triton: bool) -> None:
        """`with_triton` says that the next candidate will probably use it."""
        if self.spare:
            self.spare.start(self._settings(), with_triton and self.target == "cuda")

    def _settings(self, for_reference: bool = False, build_only: bool = False) -> dict[str, Any]:
        return {
            "for_reference": for_reference,
            "target": self.target,
            "identity": self.identity,
            "build_only": build_only,
            "tf32": self.options.precision == "tf32",
            "memory_bytes": self.options.memory_bytes,
        }

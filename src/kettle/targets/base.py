"""What the judge needs from a device."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass

import torch

from kettle.record.device import Device
from kettle.record.profile import Draw
from kettle.record.verdict import Launch

Call = Callable[[], object]


@dataclass(frozen=True)
class SharedMemory:
    """Device memory that another process can map, given the descriptor."""

    descriptor: int
    data: torch.Tensor
    close: Callable[[], None]


@dataclass(frozen=True)
class Trace:
    launches: list[Launch]
    unjoined: str | None = None
    """A launch that the caller's stream does not wait for."""
    has_direct_library_launch: bool = False
    """Whether a library's kernel ran outside PyTorch's operators."""


class Target(ABC):
    device: torch.device
    asynchronous: bool
    """Whether the host only enqueues work, so that the trace alone shows whose kernels ran."""
    probe_sizes_bytes: tuple[int, ...]
    """The sizes of the copies that find the peak bandwidth."""

    @abstractmethod
    def facts(self) -> Device: ...

    @abstractmethod
    def share(self, size_bytes: int) -> SharedMemory: ...

    @abstractmethod
    def attach(self, descriptor: int, size_bytes: int) -> SharedMemory: ...

    @abstractmethod
    def synchronize(self) -> None:
        """Wait for every stream."""

    @abstractmethod
    def check(self) -> None:
        """Wait for every stream, and raise any error that a launch left behind."""

    @abstractmethod
    def is_capturing(self) -> bool:
        """Whether work is being recorded into a graph instead of run."""

    @abstractmethod
    def flush_cache(self) -> None:
        """Enqueue work that evicts everything from L2."""

    @abstractmethod
    def settle(self) -> None:
        """Go quiet, and give back spare memory, before another process uses the device."""

    @abstractmethod
    def trim(self) -> int:
        """Give back spare memory. Returns how much of a GPU's this process's tensors hold."""

    @abstractmethod
    def pinned(self, core: int) -> AbstractContextManager[None]:
        """Keep threads from moving while calls are timed. A lone thread is kept on `core`."""

    @abstractmethod
    def is_busy(self) -> bool:
        """Whether another process is running work on the device now."""

    @abstractmethod
    def throttling(self) -> list[str]: ...

    @abstractmethod
    def queued_us(self, call: Call, latency_us: float) -> float | None:
        """The device's time for a call that was enqueued ahead, or None if it cannot be."""

    @abstractmethod
    def device_us(self, call: Call, lead_us: float) -> float:
        """One call on the device's clock. The host gets `lead_us` to enqueue it beforehand."""

    def lead_stretch(self) -> float:
        """How much longer a lead lasts than was asked, where the device runs below its clock."""
        return 1.0

    @abstractmethod
    def as_graph(self, call: Call) -> Call:
        """Record a call's work. The result replays it, on the same memory."""

    @abstractmethod
    def peak_bytes(self, call: Call) -> int | None: ...

    @abstractmethod
    def trace(self, call: Call, is_own: Callable[[str], bool]) -> Trace: ...

    @abstractmethod
    def count_launches(self, call: Call) -> int:
        """As many as `trace` would list."""

    @abstractmethod
    def watched(self) -> AbstractContextManager[None]:
        """Mark the work that an attached profiler is to measure, and wait for it."""

    @abstractmethod
    def draw(self, call: Call) -> Draw | None:
        """The energy of a call, or None where the device has no counter for it."""

    @abstractmethod
    def idle_w(self) -> float | None: ...

"""The CPU target."""

import contextlib
import ctypes
import fcntl
import functools
import mmap
import os
import platform
import re
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import psutil
import torch

from kettle.record.device import Device
from kettle.targets.base import Call, SharedMemory, Target, Trace
from kettle.targets.tracing import TRACED_CALL, host_launches, quickest_call, record_events

_process = ctypes.CDLL(None)
_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4
_OMP_PAUSE_SOFT = 1
_TRACED_CALLS, _TRACE_BUDGET_S = 5, 0.5
_VECTOR_FLAGS = re.compile(r"avx2|fma|avx512(f|bw|vl|dq|_bf16|_fp16|_vnni)|amx_\w+|asimd|sve2?")


class CpuTarget(Target):
    device = torch.device("cpu")
    asynchronous = False
    # Only L2 is flushed before a call, so the last cache sets the ceiling for most problems.
    probe_sizes_bytes = (2 << 20, 8 << 20, 64 << 20)

    def __init__(self) -> None:
        # glibc otherwise decides, from a process's history, whether a tensor's pages are
        # returned and faulted in again: the same code then runs at two different speeds.
        if hasattr(_process, "mallopt"):
            _process.mallopt(_M_MMAP_MAX, 0)
            _process.mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)

    @staticmethod
    def facts() -> Device:
        info = dict(re.findall(r"^(.+?)\s*: (.*)$", Path("/proc/cpuinfo").read_text(), re.M))
        flags = (info.get("flags") or info.get("Features") or "").split()
        return Device(
            target="cpu",
            name=info.get("model name", platform.machine()),
            identity="cpu",
            arch=platform.machine(),
            cores=len(os.sched_getaffinity(0)),
            memory_bytes=psutil.virtual_memory().total,
            l2_bytes=_l2_bytes(),
            details={
                "Vector instructions": " ".join(filter(_VECTOR_FLAGS.fullmatch, flags)) or "none",
                "PyTorch": f"{torch.__version__}, {torch.get_num_threads()} threads",
            },
        )

    def share(self, size_bytes: int) -> SharedMemory:
        descriptor = os.memfd_create("kettle", os.MFD_CLOEXEC | os.MFD_ALLOW_SEALING)
        os.ftruncate(descriptor, size_bytes)
        # A runner that shrank the file would crash the referee.
        fcntl.fcntl(descriptor, fcntl.F_ADD_SEALS, fcntl.F_SEAL_SHRINK | fcntl.F_SEAL_GROW)
        return self.attach(descriptor, size_bytes)

    def attach(self, descriptor: int, size_bytes: int) -> SharedMemory:
        mapping = mmap.mmap(descriptor, size_bytes, mmap.MAP_SHARED | mmap.MAP_POPULATE)
        data = torch.frombuffer(mapping, dtype=torch.uint8)
        return SharedMemory(descriptor, data, functools.partial(os.close, descriptor))

    def synchronize(self) -> None:
        pass

    def check(self) -> None:
        pass

    def is_capturing(self) -> bool:
        return False

    @functools.cached_property
    def _eviction_buffer(self) -> torch.Tensor:
        size_bytes = 2 * _l2_bytes() * torch.get_num_threads()
        return torch.ones(size_bytes // 4, dtype=torch.float32, device=self.device)

    def flush_cache(self) -> None:
        self._eviction_buffer.sum()

    def settle(self) -> None:
        # OpenMP's workers spin for milliseconds after their last task.
        if hasattr(_process, "omp_pause_resource_all"):
            _process.omp_pause_resource_all(_OMP_PAUSE_SOFT)

    def trim(self) -> int:
        return 0

    @contextlib.contextmanager
    def pinned(self, core: int) -> Iterator[None]:
        """Linux often wakes a worker on its caller's core, and they share it for milliseconds.

        So each other thread gets cores of its own. The caller stays free, as the threads that it
        starts would inherit its mask.
        """
        self.flush_cache()
        cores, caller = sorted(os.sched_getaffinity(0)), threading.get_native_id()
        others = sorted({int(name) for name in os.listdir("/proc/self/task")} - {caller})
        count = min(len(others) + 1, len(cores))
        shares = [
            cores[n * len(cores) // count : (n + 1) * len(cores) // count] for n in range(count)
        ]
        here = next((n for n, share in enumerate(shares) if _process.sched_getcpu() in share), 0)
        for number, thread in enumerate(others, start=here + 1):
            _set_cores(thread, shares[number % count])
        try:
            yield
        finally:
            for thread in others:
                _set_cores(thread, cores)

    def is_busy(self) -> bool:
        return False

    def throttling(self) -> list[str]:
        return []

    def queued_us(self, call: Call, latency_us: float) -> None:
        return None

    def device_us(self, call: Call, lead_us: float) -> float:
        raise NotImplementedError("the CPU has no clock but the host's")

    def as_graph(self, call: Call) -> Call:
        raise NotImplementedError("CUDA graphs need a GPU")

    def peak_bytes(self, call: Call) -> int | None:
        """The rise in resident memory, which counts `std::vector` as well as tensors."""
        try:
            _process.malloc_trim(0)
            Path("/proc/self/clear_refs").write_text("5")
        except (AttributeError, OSError):
            return None
        before_bytes = _status_bytes("VmRSS")
        call()
        return max(_status_bytes("VmHWM") - before_bytes, 0)

    def trace(self, call: Call, is_own: Callable[[str], bool]) -> Trace:
        # The first calls pay for the profiler's start, for waking threads and for page faults.
        def calls() -> None:
            started = time.perf_counter()
            for _ in range(_TRACED_CALLS):
                self.flush_cache()
                with torch.autograd.profiler.record_function(TRACED_CALL):
                    call()
                if time.perf_counter() - started > _TRACE_BUDGET_S:
                    return

        return host_launches(quickest_call(record_events(calls, None)))

    def count_launches(self, call: Call) -> int:
        return len(host_launches(record_events(call, None)).launches)

    def watched(self) -> contextlib.AbstractContextManager[None]:
        return contextlib.nullcontext()

    def draw(self, call: Call) -> None:
        return None

    def idle_w(self) -> None:
        return None


def _set_cores(thread: int, cores: list[int]) -> None:
    with contextlib.suppress(OSError):
        os.sched_setaffinity(thread, cores)


def _status_bytes(field: str) -> int:
    return int(Path("/proc/self/status").read_text().partition(f"{field}:")[2].split()[0]) << 10


def _l2_bytes() -> int:
    try:
        size = Path("/sys/devices/system/cpu/cpu0/cache/index2/size").read_text()
        return int(size.strip().removesuffix("K")) << 10
    except (OSError, ValueError):
        return 2 << 20

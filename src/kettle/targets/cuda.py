"""The CUDA target: the first visible GPU."""

import contextlib
import functools
import os
import statistics
import time
from collections.abc import Callable, Iterator
from typing import Any

import pynvml
import torch

from kettle.record.device import Device
from kettle.record.profile import Draw
from kettle.record.units import format_bytes
from kettle.targets import cuda_driver, energy, peaks
from kettle.targets.base import Call, SharedMemory, Target, Trace
from kettle.targets.tracing import count_device_launches, device_launches, record_events

# CUdevice_attribute
_CLOCK_KHZ, _MEMORY_CLOCK_KHZ, _BUS_BITS = 13, 36, 37
_THROTTLE_BITS = {0x4: "power cap", 0x8: "hardware slowdown", 0x60: "heat", 0x80: "power brake"}
# Behind another process's kernels a launch waits out a time slice, which is milliseconds.
_BUSY_S, _BUSY_PROBES = 0.8e-3, 6
# What it may take the device to learn that all of its streams are done.
_ALL_STREAMS_US = 10
_PROBED_LEAD_US = 500
_SPARE_BYTES = 128 << 20
_QUEUED_SAMPLES, _MAX_QUEUED_US = 5, 20_000


class CudaTarget(Target):
    device = torch.device("cuda", 0)
    asynchronous = True
    probe_sizes_bytes = (1 << 30,)

    def __init__(self) -> None:
        """It has no context, and so holds no memory, until it is first used."""
        # PyTorch would start NVML to count them, which holds up every process's use of the driver.
        vars(torch.cuda)["_cached_device_count"] = torch._C._cuda_getDeviceCount()
        self._properties: Any = torch.cuda.get_device_properties(0)
        self._clock_mhz = cuda_driver.attribute(_CLOCK_KHZ) / 1e3
        self._wait = cuda_driver.library().cuCtxSynchronize

    @functools.cached_property
    def _word(self) -> torch.Tensor:
        return torch.zeros(1, dtype=torch.float32, device=self.device)

    def facts(self) -> Device:
        return self._facts

    @functools.cached_property
    def _facts(self) -> Device:
        card = self._properties
        shared = card.shared_memory_per_block_optin
        return Device(
            target="cuda",
            name=card.name,
            identity=f"GPU-{card.uuid}",
            arch=f"sm_{card.major}{card.minor}",
            cores=card.multi_processor_count,
            memory_bytes=card.total_memory,
            l2_bytes=card.L2_cache_size,
            clock_mhz=self._clock_mhz,
            bandwidth_gb_s=peaks.bandwidth_gb_s(
                cuda_driver.attribute(_MEMORY_CLOCK_KHZ) / 1e3, cuda_driver.attribute(_BUS_BITS)
            ),
            dense_tflops=peaks.dense_tflops(
                (card.major, card.minor), card.multi_processor_count, self._clock_mhz, card.name
            ),
            details={
                "Shared memory": f"{format_bytes(card.shared_memory_per_block)} a block, or "
                f"{format_bytes(shared)} after cudaFuncSetAttribute",
                "Each multiprocessor": f"{card.max_threads_per_multi_processor} threads, "
                f"{card.regs_per_multiprocessor} registers, "
                f"{format_bytes(card.shared_memory_per_multiprocessor)} of shared memory",
                "PyTorch": f"{torch.__version__}, CUDA {torch.version.cuda}",
            },
        )

    def share(self, size_bytes: int) -> SharedMemory:
        self.synchronize()
        return cuda_driver.share(size_bytes)

    def attach(self, descriptor: int, size_bytes: int) -> SharedMemory:
        return cuda_driver.attach(descriptor, size_bytes)

    def synchronize(self) -> None:
        if (code := self._wait()) == cuda_driver.NO_CONTEXT:
            # PyTorch makes one, or gives this thread the one that it has.
            torch.cuda.synchronize()
        elif code:
            cuda_driver.raise_for(code)

    def check(self) -> None:
        self.synchronize()
        # PyTorch reads the runtime's last error after a launch of its own.
        self._word.add_(1)
        self.synchronize()

    def is_capturing(self) -> bool:
        return torch.cuda.is_current_stream_capturing()

    @functools.cached_property
    def _eviction_buffer(self) -> torch.Tensor:
        return torch.ones(self._properties.L2_cache_size, dtype=torch.float32, device=self.device)

    def flush_cache(self) -> None:
        # Reading leaves clean lines. After a write, the timed call would pay for the write-back.
        self._eviction_buffer.sum()

    def settle(self) -> None:
        self.synchronize()
        spare_bytes = torch.cuda.memory_reserved() - torch.cuda.memory_allocated()
        if spare_bytes > self._properties.total_memory // 64:
            torch.cuda.empty_cache()

    def trim(self) -> int:
        # Freeing waits for the driver, which may be making another process's context.
        if torch.cuda.memory_reserved() - torch.cuda.memory_allocated() > _SPARE_BYTES:
            torch.cuda.empty_cache()
        return torch.cuda.memory_reserved()

    @contextlib.contextmanager
    def pinned(self, core: int) -> Iterator[None]:
        before = os.sched_getaffinity(0)
        os.sched_setaffinity(0, {core} & before or before)
        try:
            yield
        finally:
            os.sched_setaffinity(0, before)

    def is_busy(self) -> bool:
        def wait_s() -> float:
            started = time.perf_counter()
            self.check()
            return time.perf_counter() - started

        # One launch may come at the end of the other's slice, and one delay may be the host's.
        return sum(wait_s() > _BUSY_S for _ in range(_BUSY_PROBES)) >= 2

    @functools.cached_property
    def _nvml(self) -> Any:
        pynvml.nvmlInit()
        return pynvml.nvmlDeviceGetHandleByUUID(f"GPU-{self._properties.uuid}")

    def throttling(self) -> list[str]:
        try:
            reasons = pynvml.nvmlDeviceGetCurrentClocksEventReasons(self._nvml)
        except pynvml.NVMLError:
            return []
        return [name for bits, name in _THROTTLE_BITS.items() if reasons & bits]

    def queued_us(self, call: Call, latency_us: float) -> float | None:
        if latency_us > _MAX_QUEUED_US:
            return None
        samples_us = []
        for _ in range(_QUEUED_SAMPLES):
            self.flush_cache()
            samples_us.append(self.device_us(call, 2 * latency_us + 300))
        return statistics.median(samples_us) or None

    @functools.cached_property
    def _events(self) -> list[Any]:
        events = [torch.cuda.Event(enable_timing=True) for _ in range(4)]
        for event in events:
            # PyTorch makes an event when it is first recorded.
            event.record()
        return events

    def device_us(self, call: Call, lead_us: float) -> float:
        opened, start, end, all_done = self._events
        torch.cuda._sleep(int(lead_us * self._clock_mhz))
        opened.record()
        # Work on another stream could otherwise run during the lead, or after the end, unseen.
        cuda_driver.on_all_streams("cuCtxWaitEvent", opened.cuda_event)
        start.record()
        call()
        end.record()
        covers_all = cuda_driver.on_all_streams("cuCtxRecordEvent", all_done.cuda_event)
        self.synchronize()
        all_us = start.elapsed_time(all_done) * 1e3 - _ALL_STREAMS_US if covers_all else 0
        return float(max(start.elapsed_time(end) * 1e3, all_us))

    def lead_stretch(self) -> float:
        cycles = int(_PROBED_LEAD_US * self._clock_mhz)
        times_us = [self.device_us(lambda: torch.cuda._sleep(cycles), 200) for _ in range(3)]
        return max(min(times_us) / _PROBED_LEAD_US, 1)

    def as_graph(self, call: Call) -> Call:
        graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
        self.synchronize()
        with torch.cuda.stream(stream):
            # Libraries make their handles and workspaces at a stream's first call.
            call()
        with torch.cuda.graph(graph, stream=stream):
            result = call()

        def replay() -> object:
            graph.replay()
            return result

        return replay

    def peak_bytes(self, call: Call) -> int:
        torch.cuda.reset_peak_memory_stats()
        before_bytes = torch.cuda.memory_allocated()
        call()
        self.synchronize()
        return torch.cuda.max_memory_allocated() - before_bytes

    def trace(self, call: Call, is_own: Callable[[str], bool]) -> Trace:
        def marked() -> None:
            call()
            torch.cuda._sleep(1)
            self.synchronize()

        # A kernel's first launch loads it, which may wait for the very streams that are looked for.
        torch.cuda._sleep(1)
        self.flush_cache()
        self.synchronize()
        return device_launches(record_events(marked, "cuda"), is_own)

    def count_launches(self, call: Call) -> int:
        self.synchronize()
        return count_device_launches(call)

    @contextlib.contextmanager
    def watched(self) -> Iterator[None]:
        self.synchronize()
        torch.cuda.profiler.start()
        yield
        self.synchronize()
        torch.cuda.profiler.stop()
        self.check()

    def draw(self, call: Call) -> Draw | None:
        def read_mj() -> float:
            return float(pynvml.nvmlDeviceGetTotalEnergyConsumption(self._nvml))

        def finished_call() -> None:
            call()
            self.synchronize()

        try:
            read_mj()
        except pynvml.NVMLError:
            return None
        return energy.measure_draw(read_mj, finished_call)

    def idle_w(self) -> float | None:
        idle = self.draw(lambda: time.sleep(0.05))
        return idle.power_w if idle else None

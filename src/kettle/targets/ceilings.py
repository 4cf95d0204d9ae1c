"""Measuring the rates that a device really reaches."""

import time
from collections.abc import Callable

import torch

from kettle.problems.loading import DTYPES
from kettle.record.profile import Peaks
from kettle.targets.base import Target
from kettle.targets.load import LoadMeter

_SAMPLES = 7
# Products grow until one takes this long, as small ones do not fill the device.
_LEAST_PRODUCT_US, _LARGEST_SIDE = 4000, 8192


def measure_peaks(target: Target) -> Peaks:
    """The best of several tries, on random values: zeros run faster than real data."""
    word, on_host = torch.zeros(1, device=target.device), not target.asynchronous
    target.synchronize()
    meter, was_busy = LoadMeter(), target.is_busy()
    return Peaks(
        bandwidth_gb_s=max(_bandwidth_gb_s(target, size) for size in target.probe_sizes_bytes),
        tflops={name: _tflops(target, dtype) for name, dtype in DTYPES.items()},
        launch_us=_best_us(target, word.zero_),
        under_load=was_busy or target.is_busy() or bool(on_host and meter.busy_cores()),
    )


def _bandwidth_gb_s(target: Target, size_bytes: int) -> float:
    source = torch.rand(size_bytes // 4, device=target.device)
    copy = torch.empty_like(source)
    copy_us, read_us = _best_us(target, lambda: copy.copy_(source)), _best_us(target, source.sum)
    return max(2 * size_bytes / copy_us, size_bytes / read_us) / 1e3


def _tflops(target: Target, dtype: torch.dtype) -> float:
    def product_us(side: int) -> float:
        left, right = torch.randn(2, side, side, device=target.device).to(dtype)
        return _best_us(target, lambda: left @ right)

    side, best = 128, 0.0
    while True:
        time_us = product_us(side)
        best = max(best, 2 * side**3 / time_us / 1e6)
        if time_us > _LEAST_PRODUCT_US or side >= _LARGEST_SIDE:
            return best
        side *= 2


def _best_us(target: Target, call: Callable[[], object]) -> float:
    times_us = []
    for _ in range(_SAMPLES):
        target.flush_cache()
        target.synchronize()
        started = time.perf_counter_ns()
        call()
        target.synchronize()
        times_us.append(max(time.perf_counter_ns() - started, 1) / 1e3)
    return min(target.queued_us(call, min(times_us)) or min(times_us), *times_us)

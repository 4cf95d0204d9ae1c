"""What to try next. Each rule estimates the time that it could win, and that ranks it."""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from kettle.profile.places import definition_line
from kettle.record.device import Device
from kettle.record.profile import NOT_ASKED, Hint, KernelCounters, function_name
from kettle.record.units import format_us
from kettle.record.verdict import Profile, Times

_MAX_HINTS, _LEAST_SHARE = 3, 0.05
_MEMORY_STALLS = ("long_scoreboard", "lg_throttle", "drain", "tex_throttle")
_SHARED_STALLS = ("mio_throttle", "short_scoreboard")
# The rules that name a symptom claim only a part of it, so that one that names a cause leads.
_SYMPTOM = 0.4
_ADVICE = {
    "small_grid": "Split the work over more blocks.",
    "uncoalesced": "Have adjacent threads touch adjacent addresses, or go through shared tiles.",
    "bank_conflicts": "Pad each row of the shared array by one element, or swizzle it.",
    "spills": "Keep fewer live values, index local arrays by constants, or relax launch bounds.",
    "divergence": "Give the threads of a warp the same path and the same amount of work.",
    "occupancy": "Use less of that for each block, or change the block size.",
    "barriers": "Do more between barriers, or reduce with warp shuffles.",
    "memory_latency": "Keep more loads in flight: 16-byte loads, unrolling, more warps.",
    "repeated_work": "Work out each value once, and share it between the threads that need it.",
    "tensor_cores": "Use tensor cores for the products (tl.dot, wmma or mma).",
    "host": "Make fewer launches and allocations, or replay a CUDA graph.",
    "host_waits": "Remove .item(), .cpu() and synchronize calls from forward.",
    "fusion": "Fuse them, so that intermediates stay out of memory.",
    "headroom": "Profile with counters to see why.",
    "cpu_headroom": "Use every core (OpenMP), let loops vectorise, and pass over memory once.",
}


@dataclass(frozen=True)
class _Lead:
    kind: str
    win_us: float
    evidence: str
    line: int | None = None


def advise(profile: Profile, times: Times, device: Device, code: str) -> list[Hint]:
    leads = [*_small_grids(profile, device, code), *_whole_call(profile, times, device)]
    for kernel in profile.kernels:
        if kernel.own:
            name, start = function_name(kernel.name), definition_line(code, kernel.name)
            for kind, share, evidence, blame in (*_causes(kernel), *_symptoms(kernel, profile)):
                line = kernel.lines.get(blame) or start
                leads.append(_Lead(kind, share * kernel.time_us, f"{name}: {evidence}", line))
    roof = profile.roofline
    floor_us = (roof and roof.floor_us) or 0.0
    best: dict[str, Hint] = {}
    for lead in sorted(leads, key=lambda lead: -lead.win_us):
        win_us = min(lead.win_us, times.median_us - floor_us)
        if win_us >= _LEAST_SHARE * times.median_us and lead.kind not in best:
            fields = {**vars(lead), "win_us": win_us, "advice": _ADVICE[lead.kind]}
            best[lead.kind] = Hint(**fields)
    return list(best.values())[:_MAX_HINTS]


def _stalled(kernel: KernelCounters, *reasons: str) -> float:
    return sum(stall.pct for stall in kernel.stalls if stall.reason in reasons) / 100


def _causes(kernel: KernelCounters) -> Iterator[tuple[str, float, str, str]]:
    """Each has its kind, its share of the kernel's time, its evidence, and the line to blame."""
    on_memory, on_shared = _stalled(kernel, *_MEMORY_STALLS), _stalled(kernel, *_SHARED_STALLS)
    local = (kernel.local_traffic_pct or 0) / 100
    if (pct := kernel.excess_sectors_pct or 0) >= 25:
        evidence = f"{pct:.0f}% of its global sectors are due to uncoalesced accesses"
        yield "uncoalesced", pct / 100 * (1 - local) * on_memory, evidence, "sectors"
    if (pct := kernel.bank_conflict_pct or 0) >= 25:
        evidence = f"{pct:.0f}% of its shared-memory wavefronts are bank conflicts"
        yield "bank_conflicts", pct / 100 * on_shared, evidence, "conflicts"
    if local >= 0.1:
        evidence = f"spills and local arrays are {local:.0%} of its memory traffic"
        yield "spills", local * on_memory, evidence, "local"
    if (pct := kernel.active_threads_pct or 100) <= 70:
        evidence = f"only {pct * 0.32:.1f} of a warp's 32 threads are active"
        idle, unbound = 1 - pct / 100, 1 - (kernel.memory_pct or 100) / 100
        # Where nearly all are idle, a kernel that waits gains as much as one that computes.
        share = idle * max((kernel.compute_pct or 0) / 100, idle**4 * unbound)
        yield "divergence", share, evidence, "divergence"


def _symptoms(kernel: KernelCounters, profile: Profile) -> Iterator[tuple[str, float, str, str]]:
    if kernel.memory_pct is None or kernel.compute_pct is None:
        return
    spare = _SYMPTOM * max(1 - max(kernel.memory_pct, kernel.compute_pct) / 75, 0)
    if (pct := kernel.theoretical_occupancy_pct or 100) < 50:
        evidence = f"its occupancy is limited to {pct:.0f}% by {kernel.occupancy_limiter}"
        yield "occupancy", spare * (1 - pct / 100), evidence, ""
    if (share := _stalled(kernel, "barrier")) >= 0.25:
        yield (
            "barriers",
            _SYMPTOM * share,
            f"warps wait at barriers {share:.0%} of the time",
            "time",
        )
    if (share := _stalled(kernel, "long_scoreboard")) >= 0.5:
        busy = f"{kernel.memory_pct:.0f}%"
        evidence = f"warps wait for loads {share:.0%} of the time, with memory {busy} busy"
        yield "memory_latency", spare * share, evidence, "time"
    roof, pct = profile.roofline, kernel.fp32_pipe_pct or 0
    busy_us = kernel.time_us * pct / 100
    if roof and roof.floor_us and busy_us > 10 * roof.floor_us:
        evidence = (
            f"its FP32 pipe works for {format_us(busy_us)}, and the whole problem needs "
            f"{format_us(roof.floor_us)}"
        )
        yield "repeated_work", _SYMPTOM * (1 - roof.floor_us / busy_us), evidence, "time"
    has_products = roof and roof.precision != "fp32" and roof.work.product_flops
    if has_products and pct >= 20 and (kernel.tensor_pipe_pct or 0) < 1:
        evidence = f"the FP32 pipe is {pct:.0f}% busy and the tensor cores are idle"
        yield "tensor_cores", kernel.compute_pct / 100, evidence, "time"


def _small_grids(profile: Profile, device: Device, code: str) -> Iterator[_Lead]:
    times_us: dict[tuple[str, int], float] = defaultdict(float)
    for launch in profile.launches:
        if launch.own and launch.grid:
            times_us[launch.name, math.prod(launch.grid)] += launch.duration_us
    for (name, blocks), time_us in times_us.items():
        if 0 < blocks < 0.75 * device.cores:
            grid = "1 block" if blocks == 1 else f"{blocks} blocks"
            evidence = f"{function_name(name)}: {grid} for {device.cores} multiprocessors"
            win_us = time_us * (1 - blocks / device.cores)
            yield _Lead("small_grid", win_us, evidence, definition_line(code, name))


def _whole_call(profile: Profile, times: Times, device: Device) -> Iterator[_Lead]:
    count, on_gpu = profile.launch_count, device.target == "cuda"
    host_us = times.median_us - profile.device_us
    if on_gpu and count > 1:
        evidence = f"the device is idle for {format_us(host_us)} of a call with {count} launches"
        yield _Lead("host", host_us * (1 - 1 / count), evidence)
    if waits := profile.host_waits:
        often = "once" if waits == 1 else f"{waits} times"
        yield _Lead("host_waits", host_us * waits / (waits + 1), f"the host waits {often}")
    longest_us = max((launch.duration_us for launch in profile.launches), default=0.0)
    if count > 1:
        rest_us = profile.device_us - longest_us
        evidence = f"the launches beside the longest take {format_us(rest_us)}"
        yield _Lead("fusion", rest_us / 2, evidence)
    roof = profile.roofline
    if roof and roof.floor_us and not profile.kernels and profile.own_us > 2 * roof.floor_us:
        evidence = (
            f"its own code takes {format_us(profile.own_us)}, and the problem needs "
            f"{format_us(roof.floor_us)}"
        )
        # On a GPU this is advice only while nobody has found that counters cannot be had.
        if not on_gpu or profile.absent.get("counters") == NOT_ASKED:
            win_us = _SYMPTOM * (profile.own_us - roof.floor_us)
            yield _Lead("headroom" if on_gpu else "cpu_headroom", win_us, evidence)

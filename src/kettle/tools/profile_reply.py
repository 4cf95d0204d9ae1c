"""A profile in words, cut to a model's token budget."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator

from kettle.record.profile import (
    NOT_ASKED,
    Counters,
    Draw,
    Energy,
    KernelCounters,
    Roofline,
    function_name,
)
from kettle.record.units import format_bytes, format_pct, format_ratio, format_us
from kettle.record.verdict import Launch, Profile

_MAX_NAME, _MAX_REASON, _MAX_IN_TURN = 44, 420, 4
# From the fullest reply to the shortest: rows of launches, and kernels with their counters.
_DETAIL = ((6, 2), (4, 2), (5, 1), (3, 1), (1, 1))
_APPLIED = re.compile(r"\w*Functor\w*|\w+Ops?\b|\w+(?<!gpu)(?=_kernel)")
_PARTS = {"sol": "SOL score", "fusion": "fusion ratio"}
_BOUNDS = {"memory": "memory", "compute": "compute", "latency": "launch latency"}


def describe_profile(profile: Profile, median_us: float | None, room_chars: int) -> list[str]:
    for rows, kernels in _DETAIL:
        lines = [
            *overview_lines(profile, median_us),
            *_launch_lines(profile, rows),
            *counter_lines(profile, kernels),
            *closing_lines(profile),
        ]
        if sum(map(len, lines)) <= room_chars:
            break
    return lines


def overview_lines(profile: Profile, median_us: float | None) -> Iterator[str]:
    if (was := profile.previous) and median_us:
        yield (
            f"Since the last profile: {format_us(was.median_us)} to {format_us(median_us)} "
            f"({median_us / was.median_us - 1:+.0%}), {was.launch_count} to "
            f"{profile.launch_count} launches."
        )
    if profile.roofline:
        yield _roofline_line(profile.roofline)
    if profile.energy:
        yield _energy_line(profile.energy)
    facts = [f"{format_us(profile.device_us)}, {format_us(profile.own_us)} of it own code"]
    facts += [f"gaps {format_us(profile.gaps_us)} when traced"] if profile.gaps_us else []
    facts += [f"copies {profile.copies}"] if profile.copies else []
    facts += [f"host waits {profile.host_waits}"] if profile.host_waits else []
    fusion = ""
    if profile.fusion_ratio is not None:
        ratio = format_ratio(profile.fusion_ratio)
        fusion = f" (reference {profile.reference_launch_count:,}, fusion {ratio})"
    yield f"Launches in one call: {profile.launch_count:,}{fusion}, taking {'; '.join(facts)}."


def counter_lines(profile: Profile, kernels: int) -> Iterator[str]:
    for kernel in profile.kernels[:kernels]:
        yield f"Counters of {short_name(kernel.name)}: {_kernel_figures(kernel)}"
    if profile.totals and len(profile.kernels) > 1:
        figures = ", ".join(_shared_figures(profile.totals)[:3])
        yield f"Over {len(profile.kernels)} kernels, weighted by time: {figures}."


def closing_lines(profile: Profile) -> Iterator[str]:
    for number, hint in enumerate(profile.hints, 1):
        where = format_us(hint.win_us) + (f", line {hint.line}" if hint.line else "")
        yield f"Hint {number} (about {where}): {hint.evidence}. {hint.advice}"
    for part, reason in profile.absent.items():
        if reason != NOT_ASKED:
            yield f"No {_PARTS.get(part, part)}: {reason[:_MAX_REASON]}."


def launch_groups(profile: Profile) -> list[list[Launch]]:
    """Launches of one kernel in one shape, the heaviest group first."""
    groups: dict[object, list[Launch]] = defaultdict(list)
    for launch in profile.launches:
        groups[launch.name, launch.grid, launch.block].append(launch)
    return sorted(groups.values(), key=lambda group: -sum(each.duration_us for each in group))


def short_name(name: str) -> str:
    """PyTorch's generic kernels are told apart by what they apply."""
    if ("<" not in name and not name.endswith(")")) or name.startswith(("Memcpy", "Memset")):
        return name[:_MAX_NAME]
    function = function_name(name)
    applied = _APPLIED.search(name.partition("<")[2])
    if function.endswith(("elementwise_kernel", "reduce_kernel")) and applied:
        function = f"{function.split('_')[-2]} {applied[0]}"
    return function[:_MAX_NAME]


def owner(launch: Launch) -> str:
    return "own" if launch.own else "library" if launch.kind == "kernel" else launch.kind


def _launch_lines(profile: Profile, rows: int) -> Iterator[str]:
    groups = launch_groups(profile)
    for group in groups[:rows]:
        first, total_us = group[0], sum(each.duration_us for each in group)
        line = f"  {format_us(total_us)} ×{len(group)} {owner(first)} {short_name(first.name)}"
        if first.grid and first.block:
            line += f", {math.prod(first.grid)} blocks of {math.prod(first.block)}"
        if first.own and first.registers:
            line += f", {first.registers} registers"
        if first.own and first.shared_bytes:
            line += f", {format_bytes(first.shared_bytes)} shared"
        if first.own and 1 < len(group) <= _MAX_IN_TURN:
            line += f"; in turn {', '.join(format_us(each.duration_us) for each in group)}"
        yield line
    if len(groups) > rows:
        yield f"  and {len(groups) - rows} shorter"


def _roofline_line(roof: Roofline) -> str:
    figures = [] if roof.sol_pct is None else [f"SOL {format_pct(roof.sol_pct)}"]
    if roof.bandwidth_gb_s:
        figures.append(f"{_figure(roof.bandwidth_gb_s.value)} of {roof.peak_gb_s:,.0f} GB/s")
    if roof.tflops and roof.tflops.value:
        figures.append(f"{_figure(roof.tflops.value)} of {_figure(roof.peak_tflops)} TFLOP/s")
    reachable = f" ({format_us(roof.attainable_us)} as measured)" if roof.attainable_us else ""
    floor = ""
    if roof.floor_us:
        floor = f", and needs {format_us(roof.floor_us)} at {roof.peaks} peaks{reachable}"
    return (
        f"Roofline: the problem is bound by {_BOUNDS[roof.bound]} ({_figure(roof.intensity)} "
        f"FLOP/B, ridge {_figure(roof.ridge)}){floor}. {', '.join(figures)}"
    ).rstrip(". ") + "."


def _energy_line(energy: Energy) -> str:
    def in_words(draw: Draw) -> str:
        return f"{_figure(draw.energy_mj)} mJ at {draw.power_w:.0f} W"

    return (
        f"Energy a call: {in_words(energy.candidate)}, reference {in_words(energy.reference)} "
        f"({format_ratio(energy.ratio)}); {energy.idle_w:.0f} W of each is idle power."
    )


def _shared_figures(counters: Counters) -> list[str]:
    dram = [f"DRAM {_figure(counters.dram_gb_s.value)} GB/s"] if counters.dram_gb_s else []
    return dram + _percentages(
        ("memory busy", counters.memory_pct),
        ("compute busy", counters.compute_pct),
        ("L1 hits", counters.l1_hit_pct),
        ("L2 hits", counters.l2_hit_pct),
        ("FP32 pipe", counters.fp32_pipe_pct),
        ("tensor pipe", counters.tensor_pipe_pct),
        ("occupancy", counters.occupancy_pct),
    )


def _kernel_figures(kernel: KernelCounters) -> str:
    figures = _shared_figures(kernel)
    if kernel.theoretical_occupancy_pct is not None:
        most = format_pct(kernel.theoretical_occupancy_pct)
        figures.append(f"at most {most} (limit: {kernel.occupancy_limiter})")
    if kernel.sectors_per_request is not None:
        figures.append(f"{kernel.sectors_per_request:.1f} sectors/request")
    figures += _percentages(
        ("bank conflicts", kernel.bank_conflict_pct),
        ("spill traffic", kernel.local_traffic_pct),
        ("divergent branches", kernel.divergent_branch_pct),
    )
    stalls = ", ".join(f"{stall.reason} {stall.pct:.0f}%" for stall in kernel.stalls)
    return ", ".join(figures) + (f". Stalls: {stalls}." if stalls else ".")


def _percentages(*figures: tuple[str, float | None]) -> list[str]:
    return [f"{label} {pct:.0f}%" for label, pct in figures if pct is not None]


def _figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"

"""Hardware counters for the heaviest kernels of one forward call, from Nsight Compute."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

from kettle.judge.standalone_job import StandaloneJob
from kettle.profile import ncu_pages, standalone
from kettle.profile.bounds import Unavailable, bounded, rate
from kettle.profile.places import line_of
from kettle.record.device import Device
from kettle.record.profile import Counters, KernelCounters, Stall, function_name
from kettle.record.verdict import Launch
from kettle.sandbox.command import run_confined

# Each launch is replayed many times, which takes most of a second.
_MAX_LAUNCHES, _LEAST_SHARE = 5, 0.02
_REPORT, _READ_TIMEOUT_S = "report.ncu-rep", 60
_RAW_PAGE = ("--page", "raw", "--print-units", "base")
_SOURCE_PAGE = ("--page", "source", "--print-source", "cuda,sass")


def measure_counters(
    job: StandaloneJob, launches: Sequence[Launch], device: Device, timeout_s: float
) -> list[KernelCounters]:
    ncu, (names, count) = standalone.require("ncu"), choose(launches)
    if not names:
        raise Unavailable("no kernel was launched")
    with standalone.scratch() as folder:
        job = job.model_copy(update={"alone": True})
        done = standalone.run_standalone(job, ncu_command(ncu, names, count), folder, timeout_s)
        if "ERR_NVGPUCTRPERM" in done.output:
            raise Unavailable("the driver lets only administrators read them (ERR_NVGPUCTRPERM)")
        if not (folder / _REPORT).is_file():
            raise Unavailable(f"ncu profiled nothing: {standalone.cause_of(done)}")
        with ThreadPoolExecutor() as pool:
            pages = pool.map(partial(_page, ncu, folder), (_RAW_PAGE, _SOURCE_PAGE))
            raw, source = pages
    lines = ncu_pages.blamed_lines(source, partial(line_of, job))
    if kernels := join(ncu_pages.raw_rows(raw), launches, lines, device.bandwidth_gb_s):
        return kernels
    raise Unavailable(
        f"ncu's report has none of the kernels: {raw[-150:]} {standalone.cause_of(done)}"
    )


def choose(launches: Sequence[Launch]) -> tuple[list[str], int]:
    """Kernel functions, heaviest first, and how many of their launches reach the longest of each.

    ncu can select only by name, and takes the first launches that match.
    """
    kernels = [(function_name(e.name), e.duration_us) for e in launches if e.kind == "kernel"]
    times_us: Counter[str] = Counter()
    for name, duration_us in kernels:
        times_us[name] += round(duration_us * 1e3)
    chosen: list[str] = []
    for name, time in times_us.most_common():
        wider = [*chosen, name]
        heavy = time >= _LEAST_SHARE * times_us.total()
        if not chosen or (heavy and _reach(kernels, wider) <= _MAX_LAUNCHES):
            chosen = wider
    return chosen, min(_reach(kernels, chosen), _MAX_LAUNCHES)


def _reach(kernels: Sequence[tuple[str, float]], names: Sequence[str]) -> int:
    """A launch within a fifth of the longest stands for it, so that a loop costs one replay."""
    matched = [pair for pair in kernels if pair[0] in names]
    longest_us = {name: max(us for other, us in matched if other == name) for name in names}
    places = (
        next(n for n, (other, us) in enumerate(matched, 1) if other == name and us >= 0.8 * most)
        for name, most in longest_us.items()
    )
    return max(places, default=0)


def ncu_command(ncu: str, names: Sequence[str], count: int) -> list[str]:
    return [
        *(ncu, "--clock-control", "none", "--profile-from-start", "off", "--apply-rules", "no"),
        *("--target-processes", "application-only", "--launch-count", str(count)),
        *("--kernel-name", f"regex:^({'|'.join(map(re.escape, names))})$"),
        *(word for section in ncu_pages.SECTIONS for word in ("--section", section)),
        *("--metrics", ",".join(ncu_pages.METRICS), "--export", _REPORT),
    ]


def _page(ncu: str, folder: Path, page: Sequence[str]) -> str:
    # A home of its own: ncu unpacks files there, and reads settings from the working folder.
    with standalone.scratch() as home:
        command = [ncu, "--import", str(folder / _REPORT), "--csv", *page]
        return run_confined(command, home, _READ_TIMEOUT_S, {"HOME": str(home)}).output


def join(
    rows: Sequence[ncu_pages.Row],
    launches: Sequence[Launch],
    lines: Mapping[str, Mapping[str, int]],
    peak_gb_s: float | None,
) -> list[KernelCounters]:
    """Give each row to its traced launch, whose time is free of the profiler's replays."""
    waiting = [launch for launch in launches if launch.kind == "kernel"]
    kernels: dict[object, KernelCounters] = {}
    for row in rows:
        name = function_name(row["Kernel Name"])
        named = [launch for launch in waiting if function_name(launch.name) == name]
        if not named:
            continue
        # An autotuner may choose another shape in another process.
        launch = next((e for e in named if _key(e)[1] == ncu_pages.shape_of(row)), named[0])
        waiting.remove(launch)
        alike = [each.duration_us for each in launches if _key(each) == _key(launch)]
        counters = KernelCounters(
            name=launch.name,
            own=launch.own,
            launches=len(alike),
            time_us=sum(alike),
            lines=dict(lines.get(name, {})),
            **ncu_pages.figures_of(row, peak_gb_s),
        )
        kernels.setdefault(_key(launch), counters)
    return sorted(kernels.values(), key=lambda kernel: -kernel.time_us)


def _key(launch: Launch) -> tuple[str, tuple[int, ...]]:
    return launch.name, (*(launch.grid or ()), *(launch.block or ()))


def weighted(kernels: Sequence[KernelCounters]) -> Counters:
    """Means weighted by time. Percentages and rates of different kernels never add up."""

    def mean(values: Sequence[float | None]) -> float | None:
        pairs = [(v, k.time_us) for v, k in zip(values, kernels, strict=True) if v is not None]
        total_us = sum(time_us for _, time_us in pairs)
        return sum(value * (time_us / total_us) for value, time_us in pairs) if total_us else None

    names = [name for name in Counters.model_fields if name.endswith("_pct")]
    fields: dict[str, Any] = {n: bounded(mean([getattr(k, n) for k in kernels])) for n in names}
    rates = [kernel.dram_gb_s for kernel in kernels]
    peak = max((each.peak for each in rates if each), default=None)
    shares = [{stall.reason: stall.pct for stall in kernel.stalls} for kernel in kernels]
    stalls = [
        Stall(reason=reason, pct=pct)
        for reason in sorted({reason for each in shares for reason in each})
        if (pct := bounded(mean([each.get(reason, 0.0) if each else None for each in shares])))
    ]
    return Counters(
        **fields,
        dram_gb_s=rate(mean([each.value if each else None for each in rates]), peak),
        stalls=sorted(stalls, key=lambda stall: -stall.pct)[:5],
    )

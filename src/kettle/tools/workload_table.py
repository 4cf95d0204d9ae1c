"""A verdict's workloads as the cells of a table, for replies and for pages."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from kettle.record.speedup import DEFAULT_BASIS, Basis, Speedup, mean_speedup, mean_us
from kettle.record.units import format_ratio, format_us
from kettle.record.verdict import Clock, Timing, Verdict

_ABSENT = "–"

_Column = Callable[[Sequence[Timing]], str]


class WorkloadTable(NamedTuple):
    head: list[str]
    rows: list[list[str]]
    """The last is the geometric mean, also over the workloads that are left out."""
    left_out: int


def workload_table(
    verdict: Verdict, basis: Basis = DEFAULT_BASIS, most: int | None = None
) -> WorkloadTable | None:
    """Baselines are on the basis's clock. Of more than `most` workloads, the least gains stay."""
    timings = {each.name: each.timing for each in verdict.workloads if each.timing}
    if len(timings) < 2:
        return None
    baselines = dict.fromkeys(name for each in timings.values() for name in each.baselines)
    columns = {
        "Candidate": _times("candidate", "latency"),
        "Reference": _times("reference", "latency"),
        "Speedup": _speedups(Basis()),
        "On the device": _times("candidate", "device"),
        "Reference there": _times("reference", "device"),
        "Speedup there": _speedups(Basis("device")),
        **{f"Over {name}": _speedups(Basis(basis.clock, name)) for name in baselines},
    }
    columns = {
        title: column
        for title, column in columns.items()
        if any(column([each]) != _ABSENT for each in timings.values())
    }
    shown = set(sorted(timings, key=lambda name: timings[name].speedup)[:most])
    parts = [(name, [each]) for name, each in timings.items() if name in shown]
    parts.append(("Geometric mean", list(timings.values())))
    rows = [[name, *(column(part) for column in columns.values())] for name, part in parts]
    return WorkloadTable(["Workload", *columns], rows, len(timings) - len(shown))


def _times(side: str, clock: Clock) -> _Column:
    def cell(timings: Sequence[Timing]) -> str:
        time_us = mean_us([getattr(each, side) for each in timings], clock)
        return format_us(time_us) if time_us else _ABSENT

    return cell


def _speedups(basis: Basis) -> _Column:
    def cell(timings: Sequence[Timing]) -> str:
        if not isinstance(found := mean_speedup(timings, basis), Speedup):
            return _ABSENT
        low, high = (format_ratio(end).rstrip("×") for end in found.ci95)
        return f"{format_ratio(found.value)} ({low}–{high})"

    return cell

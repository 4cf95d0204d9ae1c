"""Stacked bars, one for each model: the tools that it calls, and why its kernels stall."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from kettle.report.charts import Series

OTHER = "other"
_COLOURS = 8


class Segment(NamedTuple):
    name: str
    style: int
    text: str
    share: float
    """Of the plot's whole width."""


class StackedBar(NamedTuple):
    series: Series
    segments: list[Segment]
    note: str


@dataclass(frozen=True)
class Breakdown:
    title: str
    caption: str
    bars: list[StackedBar]

    @property
    def legend(self) -> list[tuple[int, str]]:
        return sorted({(each.style, each.name) for bar in self.bars for each in bar.segments})


def commonest(amounts: Iterable[Mapping[str, float]]) -> list[str]:
    """The names that get a colour. It is taken over the whole run, so that boards agree."""
    totals = _totals(amounts)
    return sorted(sorted(totals, key=totals.__getitem__)[-_COLOURS:])


def tool_use(series: Sequence[Series], tools: Sequence[str]) -> Breakdown:
    means = [(each, _means([row.tool_calls for row in each.rows], tools)) for each in series]
    longest = max((sum(calls.values()) for _, calls in means), default=0)
    bars = [
        StackedBar(each, _segments(calls, tools, "{:.1f}", longest), f"{sum(calls.values()):.1f}")
        for each, calls in means
        if longest
    ]
    caption = "The mean number of calls in an episode." if bars else "No tool was called."
    return Breakdown("Tool use", caption, bars)


def stalls(series: Sequence[Series], reasons: Sequence[str]) -> Breakdown:
    bars = []
    for each in series:
        if profiled := [row.stalls for row in each.rows if row.stalls]:
            segments = _segments(_means(profiled, reasons), reasons, "{:.0f}%", 100)
            bars.append(StackedBar(each, segments, f"{len(profiled):,} of {len(each.rows):,}"))
    caption = (
        "The share of their cycles in which warps wait, by reason, in the last profile of each "
        "episode. On the right are the episodes that have a profile with hardware counters."
    )
    return Breakdown("Warp stalls", caption if bars else "No profile has hardware counters.", bars)


def _totals(amounts: Iterable[Mapping[str, float]]) -> dict[str, float]:
    totals = defaultdict[str, float](float)
    for each in amounts:
        for name, amount in each.items():
            totals[name] += amount
    return totals


def _means(amounts: Sequence[Mapping[str, float]], names: Sequence[str]) -> dict[str, float]:
    means = dict.fromkeys([*names, OTHER], 0.0)
    for name, total in _totals(amounts).items():
        means[name if name in names else OTHER] += total / len(amounts)
    return means


def _segments(
    means: Mapping[str, float], names: Sequence[str], form: str, whole: float
) -> list[Segment]:
    return [
        Segment(name, names.index(name) if name in names else _COLOURS, form.format(v), v / whole)
        for name, v in means.items()
        if v
    ]

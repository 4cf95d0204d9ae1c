"""The geometry of the index's charts."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from kettle.record.rows import EpisodeRow
from kettle.record.units import format_prefixed
from kettle.report.axes import Axis, log_axis, tick_label
from kettle.report.roofline_plot import plot_under_roof
from kettle.score.cohort import Cohort, Figure
from kettle.score.groups import Group
from kettle.score.tables import format_figure

FRAME = _LEFT, _RIGHT, _TOP, _BOTTOM = 44, 346, 10, 216
_MAX_TURNS = 40
_PS = [step / 10 for step in range(41)]
_MARKED_PS = (0, 10, 20, 30, 40)
_UNTIMED = "No correct kernel has been timed."

Point = tuple[float, float]


class Series(NamedTuple):
    group: Group
    cohort: Cohort | None
    style: int
    """A model has one colour and one marker throughout the report."""

    @property
    def rows(self) -> list[EpisodeRow]:
        """Those that were judged."""
        return self.cohort.rows if self.cohort else []


@dataclass(frozen=True)
class Line:
    series: Series
    path: str
    markers: list[tuple[Point, str]]
    """Each with its value in words."""


@dataclass(frozen=True)
class Chart:
    title: str
    caption: str
    """With no lines, the reason why there are none."""
    x_title: str = ""
    x_ticks: list[tuple[str, float]] = field(default_factory=list)
    y_ticks: list[tuple[str, float]] = field(default_factory=list)
    rule: str = ""
    """The path that marks the reference's speed, or the roof."""
    lines: list[Line] = field(default_factory=list)
    frame: tuple[int, int, int, int] = FRAME


def fast_p_chart(series: Sequence[Series]) -> Chart:
    title = "fast_p"
    x, y = Axis(range(5), _LEFT, _RIGHT), Axis((0, 0.25, 0.5, 0.75, 1), _BOTTOM, _TOP)
    lines = []
    for each in series:
        if each.cohort and "fast_1" in each.group.figures:
            shares = each.cohort.fast_p(_PS).tolist()
            points = [(x.at(p), y.at(share)) for p, share in zip(_PS, shares, strict=True)]
            markers = [(points[i], f"fast_{_PS[i]:g} is {shares[i]:.1%}") for i in _MARKED_PS]
            lines.append(Line(each, _path(points), markers))
    if not lines:
        return Chart(title, _UNTIMED)
    caption = "The share of problems solved with a speedup over p."
    ticks = x.ticks(_times), y.ticks("{:.0%}".format)
    return Chart(title, caption, "p", *ticks, f"M{x.at(1)} {_TOP}V{_BOTTOM}", lines)


def turn_chart(series: Sequence[Series], last_turn: int) -> Chart:
    title = "Speedup against turn"
    turns = [*range(0, last_turn, math.ceil(max(last_turn, 1) / _MAX_TURNS)), last_turn]
    curves = [
        (each, each.cohort.speedup_by_turn(turns).tolist())
        for each in series
        if each.cohort and "fast_1" in each.group.figures
    ]
    if not curves:
        return Chart(title, _UNTIMED)
    step = math.ceil(max(last_turn, 1) / 10)
    x = Axis(range(0, max(last_turn, 1) + step, step), _LEFT, _RIGHT)
    y = log_axis([1, *(curve[-1] for _, curve in curves)], _BOTTOM, _TOP)
    lines = []
    for each, curve in curves:
        points = [(x.at(turn), y.at(speedup)) for turn, speedup in zip(turns, curve, strict=True)]
        marker = (points[-1], f"{format_figure(curve[-1], 'speedup')} by turn {last_turn}")
        lines.append(Line(each, _path(points), [marker]))
    caption = "The fastest correct candidate so far, or the reference while that is faster."
    return Chart(title, caption, "Turn", x.ticks(str), y.ticks(_times), "", lines)


def cost_chart(series: Sequence[Series]) -> Chart:
    """Where no model has a price, tokens stand in for it."""
    timed = [each for each in series if "speedup" in each.group.figures]
    priced = any(each.group.value("cost_usd") for each in timed)
    name, word = ("cost_usd", _dollars) if priced else ("tokens", tick_label)
    placed = [(each, cost) for each in timed if (cost := each.group.value(name))]
    if not placed:
        return Chart("Speedup against cost", "No cost is known." if timed else _UNTIMED)
    x = log_axis([cost for _, cost in placed], _LEFT, _RIGHT, margin=1.1)
    ends = [end for each, _ in placed for end in _interval(each.group.figures["speedup"])]
    y = log_axis([1, *ends], _BOTTOM, _TOP)
    lines = []
    for each, cost in placed:
        speedup = each.group.figures["speedup"]
        text = f"{format_figure(speedup.value, 'speedup')} for {format_figure(cost, name)}"
        whisker = _path([(x.at(cost), y.at(end)) for end in _interval(speedup)])
        lines.append(Line(each, whisker, [((x.at(cost), y.at(speedup.value)), text)]))
    caption = "The speedup of the correct submissions, with its 95% interval."
    if len(placed) < len(timed):
        caption += " Models whose cost is 0 or not known are left out."
    unit, ticks = "cost" if priced else "tokens", (x.ticks(word), y.ticks(_times))
    rule = f"M{_LEFT} {y.at(1)}H{_RIGHT}"
    return Chart(
        f"Speedup against {unit}", caption, f"Mean {unit} of an episode", *ticks, rule, lines
    )


def roofline_chart(series: Sequence[Series]) -> Chart:
    """A model has one point for each problem: its fastest submission."""
    title, owners, points, peaks = "Roofline", [], [], []
    for each in series:
        best: dict[object, tuple[float, float, str]] = {}
        for row in each.rows:
            if row.roofline and row.roofline[1] > best.get(row.task, (0, 0))[1]:
                name = f"{row.problem} ({row.variant})" if row.variant else row.problem
                best[row.task] = (row.roofline[0], row.roofline[1], name)
                peaks.append(row.roofline[2:])
        for intensity, tflops, name in best.values():
            points.append(
                (f"{name}, {format_prefixed(tflops * 1e12, 'FLOP/s')}", intensity, tflops)
            )
            owners.append(each.style)
    if not points:
        return Chart(title, "No correct submission has an SOL score.")
    peak_gb_s, peak_tflops = map(max, zip(*peaks, strict=True))
    plot = plot_under_roof(points, [point[1] for point in points], peak_gb_s, peak_tflops, FRAME)
    placed = list(zip(owners, plot.points, strict=True))
    lines = [
        Line(each, "", [((x, y), text) for owner, (text, x, y) in placed if owner == each.style])
        for each in series
    ]
    caption = (
        "The FLOP/s of each model's fastest submission for each problem. "
        "The dashed roof is the highest that any of the problems has."
    )
    ticks = plot.x_ticks, plot.y_ticks
    return Chart(title, caption, "FLOPs for each byte", *ticks, _path(plot.roof), lines)


def _interval(figure: Figure) -> tuple[float, float]:
    return figure.ci95 or (figure.value, figure.value)


def _path(points: Sequence[Point]) -> str:
    return "M" + " ".join(f"{x:g},{y:g}" for x, y in points)


def _times(ratio: float) -> str:
    return f"{tick_label(ratio)}×"


def _dollars(cost_usd: float) -> str:
    return f"${cost_usd:.2f}" if 0.1 <= cost_usd < 10 else f"${tick_label(cost_usd)}"

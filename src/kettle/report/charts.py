"""The geometry of the index's charts."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from kettle.score.cohort import Cohort, Figure
from kettle.score.groups import Group
from kettle.score.tables import format_figure

FRAME = _LEFT, _RIGHT, _TOP, _BOTTOM = 44, 346, 10, 216
_MAX_TICKS, _MAX_TURNS = 6, 40
_PS = [step / 10 for step in range(41)]
_MARKED_PS = (0, 10, 20, 30, 40)
_UNTIMED = "No correct kernel has been timed."

Point = tuple[float, float]


class Series(NamedTuple):
    group: Group
    cohort: Cohort | None
    style: int
    """A model has one colour and one marker throughout the report."""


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
    """The path that marks the reference's speed."""
    lines: list[Line] = field(default_factory=list)
    frame: tuple[int, int, int, int] = FRAME


@dataclass(frozen=True)
class _Axis:
    values: Sequence[float]
    """Its ticks, of which the first and the last are its ends."""
    start: float
    end: float
    scale: Callable[[float], float] = float

    def at(self, value: float) -> float:
        low, high = self.scale(self.values[0]), self.scale(self.values[-1])
        share = (self.scale(value) - low) / (high - low)
        return round(self.start + share * (self.end - self.start), 1)

    def ticks(self, word: Callable[[float], str]) -> list[tuple[str, float]]:
        return [(word(value), self.at(value)) for value in self.values]


def fast_p_chart(series: Sequence[Series]) -> Chart:
    title = "fast_p"
    x, y = _Axis(range(5), _LEFT, _RIGHT), _Axis((0, 0.25, 0.5, 0.75, 1), _BOTTOM, _TOP)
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
    x = _Axis(range(0, max(last_turn, 1) + step, step), _LEFT, _RIGHT)
    y = _log_axis([1, *(curve[-1] for _, curve in curves)], _BOTTOM, _TOP)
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
    name, word = ("cost_usd", _dollars) if priced else ("tokens", _thousands)
    placed = [(each, cost) for each in timed if (cost := each.group.value(name))]
    if not placed:
        return Chart("Speedup against cost", "No cost is known." if timed else _UNTIMED)
    x = _log_axis([cost for _, cost in placed], _LEFT, _RIGHT, margin=1.1)
    ends = [end for each, _ in placed for end in _interval(each.group.figures["speedup"])]
    y = _log_axis([1, *ends], _BOTTOM, _TOP)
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


def _log_axis(values: list[float], start: float, end: float, margin: float = 1.0) -> _Axis:
    """With the finest round ticks of which few enough cover the values."""
    low, high = min(values) / margin, max(max(values) * margin, min(values) * 1.01)
    decades = range(math.floor(math.log10(low)) - 1, math.ceil(math.log10(high)) + 1)
    for multiples in ((1, 1.2, 1.5, 2, 2.5, 3, 4, 5, 6, 8), (1, 1.5, 2, 3, 5, 7), (1, 2, 5), (1,)):
        rounds = [multiple * 10.0**decade for decade in decades for multiple in multiples]
        first = max(index for index, value in enumerate(rounds) if value <= low)
        last = min(index for index, value in enumerate(rounds) if value >= high)
        if last - first < _MAX_TICKS:
            break
    step = math.ceil((last - first) / _MAX_TICKS)
    return _Axis([*rounds[first:last:step], rounds[last]], start, end, math.log)


def _interval(figure: Figure) -> tuple[float, float]:
    return figure.ci95 or (figure.value, figure.value)


def _path(points: Sequence[Point]) -> str:
    return "M" + " ".join(f"{x:g},{y:g}" for x, y in points)


def _times(ratio: float) -> str:
    return f"{ratio:g}×"


def _dollars(cost_usd: float) -> str:
    return f"${cost_usd:.2f}" if 0.1 <= cost_usd < 10 else f"${cost_usd:g}"


def _thousands(count: float) -> str:
    return f"{count / 1e3:g}k" if count >= 1e3 else f"{count:g}"

"""The geometry of a roofline plot, on logarithmic axes."""

import math
from dataclasses import dataclass

from kettle.record.profile import Roofline
from kettle.record.verdict import Timing

_LEFT, _RIGHT, _TOP, _BOTTOM = 52, 346, 12, 186
_MAX_TICKS = 6


@dataclass(frozen=True)
class Plot:
    roof: list[tuple[float, float]]
    points: list[tuple[str, float, float]]
    """Each has its style, `own` or `other`."""
    x_ticks: list[tuple[str, float]]
    y_ticks: list[tuple[str, float]]
    frame: tuple[int, int, int, int] = (_LEFT, _RIGHT, _TOP, _BOTTOM)


@dataclass(frozen=True)
class _DecadeAxis:
    low: int
    high: int
    start: float
    end: float

    def at(self, value: float) -> float:
        share = (math.log10(value) - self.low) / (self.high - self.low)
        return round(self.start + max(share, 0) * (self.end - self.start), 1)

    def ticks(self) -> list[tuple[str, float]]:
        step = math.ceil((self.high - self.low) / _MAX_TICKS)
        return [(f"{10.0**n:g}", self.at(10.0**n)) for n in range(self.low, self.high + 1, step)]


def _axis(values: list[float], start: float, end: float) -> _DecadeAxis:
    low, high = math.log10(min(values) / 1.5), math.log10(max(values) * 1.5)
    return _DecadeAxis(math.floor(low), math.ceil(high), start, end)


def roofline_plot(roof: Roofline, timing: Timing | None) -> Plot | None:
    """None for a problem with no arithmetic, which has no place on these axes."""
    if not roof.work.flops:
        return None

    def ceiling(intensity: float) -> float:
        return min(roof.peak_tflops, intensity * roof.peak_gb_s / 1e3)

    sides = {"other": timing.reference, "own": timing.candidate} if timing else {}
    rates = {style: roof.work.flops / each.median_us / 1e6 for style, each in sides.items()}
    rates = {style: rate for style, rate in rates.items() if rate <= 1.05 * ceiling(roof.intensity)}
    x = _axis([roof.intensity, roof.ridge], _LEFT, _RIGHT)
    corners = (10.0**x.low, roof.ridge, 10.0**x.high)
    y = _axis([ceiling(corners[0]), roof.peak_tflops, *rates.values()], _BOTTOM, _TOP)
    return Plot(
        roof=[(x.at(each), y.at(ceiling(each))) for each in corners],
        points=[(style, x.at(roof.intensity), y.at(rate)) for style, rate in rates.items()],
        x_ticks=x.ticks(),
        y_ticks=y.ticks(),
    )

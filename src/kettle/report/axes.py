"""Where values lie along the side of a plot."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from kettle.record.units import format_prefixed

_MAX_TICKS = 6


@dataclass(frozen=True)
class Axis:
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


def tick_label(value: float) -> str:
    """Short enough for the margin: 0.5, 200, 5k, 10M."""
    return f"{value:g}" if value < 1e3 else format_prefixed(value, "").replace(" ", "")


def log_axis(values: list[float], start: float, end: float, margin: float = 1.0) -> Axis:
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
    return Axis([*rounds[first:last:step], rounds[last]], start, end, math.log)

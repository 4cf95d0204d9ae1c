"""Whether one setting beats another by more than noise, from pairs of whole verdicts."""

import math
import statistics
from collections.abc import Sequence

from kettle.judge.statistics import speedup
from kettle.record.base import Record
from kettle.record.verdict import Times

# Student's t at 99.5%, by the number of pairs. With two looks, chance gives a gain under 1 in 100.
_T = {3: 9.925, 6: 4.032}
LOOKS = tuple(_T)


class Gain(Record):
    """The start's time over the other setting's."""

    ratio: float
    interval: tuple[float, float]
    pairs: int

    @property
    def is_real(self) -> bool:
        return self.interval[0] > 1


def gain_of(pairs: Sequence[tuple[Times, Times]]) -> Gain:
    """Each pair has the start first. There are as many as at one of LOOKS."""
    logs = [math.log(start.median_us / other.median_us) for start, other in pairs]
    noise = _T[len(logs)] * statistics.stdev(logs) / math.sqrt(len(logs))
    ratio, width = math.exp(statistics.fmean(logs)), _width(pairs, noise)
    return Gain(ratio=ratio, interval=(ratio / width, ratio * width), pairs=len(logs))


def is_settled(pairs: Sequence[tuple[Times, Times]]) -> bool:
    """More pairs help only where there is a lead that less noise would make real."""
    gain = gain_of(pairs)
    return gain.is_real or gain.ratio <= _width(pairs, 0)


def _width(pairs: Sequence[tuple[Times, Times]], noise: float) -> float:
    """Never narrower than the judge's own allowance for the same code in two processes."""
    start, other = pairs[-1]
    ratio, (_, high) = speedup(other, start, noise)
    return high / ratio

"""Whether one setting beats another by more than noise, from pairs of timings."""

import math
import statistics
from collections.abc import Sequence

from kettle.judge.statistics import between_processes
from kettle.record.base import Record
from kettle.record.verdict import Clock, Times

# Student's t at 99.5%, by the number of pairs. With two looks, chance gives a gain under 1 in 100.
_T = {3: 9.925, 6: 4.032}
LOOKS = tuple(_T)

Sample = list[Times]
"""One process's times, at each workload."""
Pair = tuple[Sample, Sample]
"""The start's, and the other setting's."""


class Gain(Record):
    """The start's time over the other setting's."""

    ratio: float
    interval: tuple[float, float]
    pairs: int

    @property
    def is_real(self) -> bool:
        return self.interval[0] > 1


def sample_us(sample: Sample, clock: Clock) -> float:
    """The device's time is a part of the latency, unless another process has come between."""
    return statistics.geometric_mean(
        min(times.median_us, (clock == "device" and times.device_us) or math.inf)
        for times in sample
    )


def gain_of(pairs: Sequence[Pair], clock: Clock) -> Gain:
    """There are as many pairs as at one of LOOKS."""
    logs = [math.log(sample_us(start, clock) / sample_us(other, clock)) for start, other in pairs]
    noise = _T[len(logs)] * statistics.stdev(logs) / math.sqrt(len(logs))
    ratio, width = math.exp(statistics.fmean(logs)), allowance(pairs[-1], clock, noise)
    return Gain(ratio=ratio, interval=(ratio / width, ratio * width), pairs=len(logs))


def is_settled(pairs: Sequence[Pair], clock: Clock) -> bool:
    """More pairs help only where there is a lead that less noise would make real."""
    gain = gain_of(pairs, clock)
    return gain.is_real or gain.ratio <= allowance(pairs[-1], clock)


def allowance(pair: Pair, clock: Clock, noise: float = 0) -> float:
    """The factor by which the judge expects the same code to differ in two processes."""
    spreads = (between_processes(a, b, clock) for a, b in zip(*pair, strict=True))
    return math.exp(statistics.fmean(math.hypot(noise, each) for each in spreads))

"""From rounds of timed calls to a speedup and its interval, and when to stop sampling."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from kettle.record.verdict import Times

# Student's t at 97.5%, by degrees of freedom.
_T = (12.71, 4.30, 3.18, 2.78, 2.57, 2.45, 2.36, 2.31, 2.26, 2.23)
# A median's standard error is about this many times a mean's.
_MEDIAN_PENALTY = 1.25
# The same code runs at slightly different speeds in two processes, and no number of samples
# from one pair shows that. These are the standard deviations, as shares of the time spent on
# each side, that benchmarks/self_timing.py finds the interval to need.
_HOST_SPREAD, _DEVICE_SPREAD = 0.03, 0.002


@dataclass(frozen=True)
class Round:
    """One side's turn: the runner's own time for each call, and the referee's for them all."""

    times_us: Sequence[float]
    outside_us: float

    @property
    def samples_us(self) -> Sequence[float]:
        """The first call also pays for waking the process."""
        return self.times_us[1:] if len(self.times_us) > 2 else self.times_us

    @property
    def median_us(self) -> float:
        return statistics.median(self.samples_us)

    def unexplained_us(self, overhead_us: float) -> float:
        """The outside time that is left if every call took the median."""
        return self.outside_us - overhead_us - len(self.times_us) * self.median_us

    def is_confirmed(self, overhead_us: float) -> bool:
        claimed_us = len(self.times_us) * self.median_us
        return self.unexplained_us(overhead_us) <= 0.25 * claimed_us + 0.2 * overhead_us + 100

    def is_impossible(self, overhead_us: float) -> bool:
        claimed_us = sum(self.times_us)
        return self.outside_us - overhead_us - claimed_us > claimed_us + overhead_us + 500

    def by_outside_clock(self, overhead_us: float) -> "Round":
        extra_us = max(self.unexplained_us(overhead_us), 0) / len(self.times_us)
        return Round([time_us + extra_us for time_us in self.times_us], self.outside_us)


def summarise(rounds: Sequence[Round], queued_us: float | None, precision: str) -> Times:
    samples_us = [time_us for each in rounds for time_us in each.samples_us]
    median_us = statistics.median(samples_us)
    # The queued call is a part of the whole one, unless another process has come between.
    if queued_us and queued_us > 1.25 * median_us:
        queued_us = None
    return Times(
        median_us=median_us,
        mean_us=statistics.fmean(samples_us),
        std_us=statistics.stdev(samples_us) if len(samples_us) > 1 else 0.0,
        samples=len(samples_us),
        min_us=min(samples_us),
        max_us=max(samples_us),
        queued_us=queued_us,
        precision=precision,
    )


def sampling_noise(candidate: Sequence[Round], reference: Sequence[Round]) -> float:
    """Half the 95% interval of the log speedup. Calls within a round are not independent."""
    logs = [math.log(r.median_us / c.median_us) for c, r in zip(candidate, reference, strict=True)]
    freedom = len(logs) - 1
    t = _T[freedom - 1] if freedom <= len(_T) else 1.96 + 2.7 / freedom
    return t * _MEDIAN_PENALTY * statistics.stdev(logs) / math.sqrt(len(logs))


def speedup(candidate: Times, reference: Times, noise: float) -> tuple[float, tuple[float, float]]:
    ratio = reference.median_us / candidate.median_us
    between_processes = 1.96 * math.hypot(_process_spread(candidate), _process_spread(reference))
    width = math.exp(math.hypot(noise, between_processes))
    return ratio, (ratio / width, ratio * width)


def _process_spread(times: Times) -> float:
    on_device = min((times.queued_us or 0) / times.median_us, 1)
    return on_device * _DEVICE_SPREAD + (1 - on_device) * _HOST_SPREAD


@dataclass(frozen=True)
class Effort:
    noise_target: float
    budget_s: float

    def is_enough(self, rounds: int, noise: float, elapsed_s: float) -> bool:
        if rounds >= 8 and noise <= self.noise_target:
            return True
        return elapsed_s >= self.budget_s * (1 if rounds >= 5 else 3) and rounds >= 3


FINAL, QUICK = Effort(0.005, 1.0), Effort(0.02, 0.4)

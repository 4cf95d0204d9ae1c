"""From rounds of timed calls to a speedup and its interval, and when to stop sampling."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, replace

from kettle.record.verdict import Clock, Times

# Student's t at 97.5%, by degrees of freedom.
_T = (12.71, 4.30, 3.18, 2.78, 2.57, 2.45, 2.36, 2.31, 2.26, 2.23)
# A median's standard error is about this many times a mean's.
_MEDIAN_PENALTY = 1.25
# The same code runs at slightly different speeds in two processes, and no number of samples
# from one pair shows that. These are the standard deviations, as shares of the time spent on
# each side, that benchmarks/self_timing.py finds the interval to need.
_HOST_SPREAD, _DEVICE_SPREAD = 0.03, 0.002
# The same in microseconds, which matters for the device's time of a very short kernel.
_EVENT_SPREAD_US = 0.1
_MOST_RIVALS = 4


@dataclass(frozen=True)
class Round:
    """One side's turn: the runner's own time for each call, and the referee's for them all."""

    times_us: Sequence[float]
    outside_us: float
    lead_us: float = 0.0
    """On the device's clock: how long the device waited before each call."""

    @property
    def samples_us(self) -> Sequence[float]:
        """The first call also pays for waking the process."""
        return self.times_us[1:] or self.times_us

    @property
    def median_us(self) -> float:
        return statistics.median(self.samples_us)

    def unexplained_us(self, overhead_us: float) -> float:
        """The outside time that is left if every call took the median."""
        return self.outside_us - overhead_us - len(self.times_us) * (self.median_us + self.lead_us)

    def is_confirmed(self, overhead_us: float) -> bool:
        claimed_us = len(self.times_us) * (self.median_us + self.lead_us)
        return self.unexplained_us(overhead_us) <= 0.25 * claimed_us + 0.2 * overhead_us + 100

    def is_impossible(self, overhead_us: float) -> bool:
        claimed_us = sum(self.times_us) + len(self.times_us) * self.lead_us
        return self.outside_us - overhead_us - claimed_us > claimed_us + overhead_us + 500

    def by_outside_clock(self, overhead_us: float) -> "Round":
        extra_us = max(self.unexplained_us(overhead_us), 0) / len(self.times_us)
        return replace(self, times_us=[time_us + extra_us for time_us in self.times_us])


def summarise(rounds: Sequence[Round], on_device: Sequence[Round], precision: str) -> Times:
    """`on_device` has the rounds on the device's clock, where there is one."""
    samples_us = _samples_us(rounds)
    median_us = statistics.median(samples_us)
    device_us = statistics.median(_samples_us(on_device)) if on_device else None
    queued_us = device_us if any(each.lead_us for each in on_device) else None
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
        device_us=device_us,
    )


def _samples_us(rounds: Sequence[Round]) -> list[float]:
    return [time_us for each in rounds for time_us in each.samples_us]


def sampling_noise(candidate: Sequence[Round], reference: Sequence[Round]) -> float:
    """Half the 95% interval of the log speedup. Calls within a round are not independent."""
    logs = [math.log(r.median_us / c.median_us) for c, r in zip(candidate, reference, strict=True)]
    freedom = len(logs) - 1
    t = _T[freedom - 1] if freedom <= len(_T) else 1.96 + 2.7 / freedom
    return t * _MEDIAN_PENALTY * statistics.stdev(logs) / math.sqrt(len(logs))


def speedup(
    candidate: Times, reference: Times, noise: float, clock: Clock = "latency"
) -> tuple[float, tuple[float, float]]:
    ratio = _time_us(reference, clock) / _time_us(candidate, clock)
    width = math.exp(math.hypot(noise, between_processes(candidate, reference, clock)))
    return ratio, (ratio / width, ratio * width)


def between_processes(candidate: Times, reference: Times, clock: Clock) -> float:
    """The part of the interval that more samples would not narrow."""
    return 1.96 * math.hypot(*(_process_spread(each, clock) for each in (candidate, reference)))


def _time_us(times: Times, clock: Clock) -> float:
    return times.device_us if clock == "device" and times.device_us else times.median_us


def _process_spread(times: Times, clock: Clock) -> float:
    if clock == "device" and times.queued_us:
        return math.hypot(_DEVICE_SPREAD, _EVENT_SPREAD_US / times.queued_us)
    on_device = min((times.queued_us or 0) / times.median_us, 1)
    return on_device * _DEVICE_SPREAD + (1 - on_device) * _HOST_SPREAD


@dataclass(frozen=True)
class Effort:
    noise_target: float
    budget_s: float
    fewest_rounds: int = 5
    rivals: int = _MOST_RIVALS
    """The other judges at work, among whom the budget is divided while one of them waits."""

    def is_precise(self, ratio: float, noise: float, fixed: float) -> bool:
        """`fixed` is the part of the interval that more samples would not narrow."""
        return noise <= max(self.noise_target, fixed / 2, _ROUGH if ratio < _SLOW else 0)

    def is_enough(self, rounds: int, precise: bool, elapsed_s: float, hurry: bool = False) -> bool:
        """In a `hurry`, others are waiting for the device."""
        if precise and rounds >= self.fewest_rounds:
            return True
        budget_s = self.budget_s
        if not precise and rounds < self.fewest_rounds:
            # Of so few rounds that disagree, two that were disturbed would move the median.
            budget_s *= 3
        elif hurry:
            budget_s /= min(max(self.rivals, 1), _MOST_RIVALS)
        return elapsed_s >= budget_s and rounds >= 3


# Nobody needs to know closely by how much a kernel is under half as fast as its reference.
_SLOW, _ROUGH = 0.5, 0.1
FINAL, QUICK = Effort(0.005, 0.6), Effort(0.02, 0.3, fewest_rounds=4)

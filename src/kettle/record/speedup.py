"""The one speedup of a verdict: over its workloads, on a clock, and against a baseline."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import geometric_mean

from kettle.record.verdict import Baseline, Clock, Geomean, Times, Timing, Verdict

EAGER, FASTEST = "eager", "fastest"


@dataclass(frozen=True)
class Basis:
    """What a speedup is taken on."""

    clock: Clock = "latency"
    baseline: str = EAGER
    """A name in `Timing.baselines`, `eager`, or `fastest` for the best of all at each workload."""

    @property
    def rival(self) -> str:
        """What is compared with, in words."""
        names = {EAGER: "the reference", FASTEST: "the fastest baseline"}
        return names.get(self.baseline, f"the baseline {self.baseline}")

    def __str__(self) -> str:
        clock = "device time" if self.clock == "device" else "latency"
        return f"{clock}, against {self.rival}"


DEFAULT_BASIS = Basis()


def read_basis(clock: Clock, baseline: str) -> Basis:
    """A file is timed under its name, and may be given by the path that it was timed from."""
    name = os.path.basename(baseline.strip())
    return Basis(clock, name if "." in name else name.lower())


@dataclass(frozen=True)
class Speedup:
    value: float
    ci95: tuple[float, float]


@dataclass(frozen=True)
class Absent:
    reason: str
    """A clause, such as `it was not timed`."""


def speedup_of(verdict: Verdict, basis: Basis = DEFAULT_BASIS) -> Speedup | Absent:
    return mean_speedup(timings_of(verdict), basis)


def value_of(found: Speedup | Absent) -> float | None:
    return found.value if isinstance(found, Speedup) else None


def timings_of(verdict: Verdict) -> list[Timing]:
    """One for each workload, or none at all."""
    timings = [each.timing for each in verdict.workloads] or [verdict.timing]
    return [each for each in timings if each] if all(timings) else []


def time_us(verdict: Verdict, clock: Clock = "latency") -> float | None:
    """The geometric mean of the candidate's times."""
    return mean_us([each.candidate for each in timings_of(verdict)], clock)


def mean_us(times: Sequence[Times], clock: Clock) -> float | None:
    found = [each.device_us if clock == "device" else each.median_us for each in times]
    return _mean([each for each in found if each]) if found and all(found) else None


def mean_speedup(timings: Sequence[Timing], basis: Basis) -> Speedup | Absent:
    """All workloads are timed in one pair of processes, so their errors may all point one way.

    The interval allows for that: it runs from the mean of the lower ends to that of the upper.
    """
    found = []
    for timing in timings:
        if isinstance(each := speedup_in(timing, basis), Absent):
            return each
        found.append(each)
    if not found:
        return Absent("it was not timed")
    value, low, high = map(_mean, zip(*((each.value, *each.ci95) for each in found), strict=True))
    return Speedup(value, (low, high))


def speedup_in(timing: Timing, basis: Basis) -> Speedup | Absent:
    """At one workload."""
    timed: dict[str, Timing | Baseline] = {EAGER: timing, **timing.baselines}
    found = []
    for name in timed if basis.baseline == FASTEST else [basis.baseline]:
        if (each := timed.get(name)) is None:
            return Absent(f"the baseline {name} was not timed")
        if basis.clock == "latency":
            found.append(Speedup(each.speedup, each.speedup_ci95))
        elif each.device_speedup and each.device_speedup_ci95:
            found.append(Speedup(each.device_speedup, each.device_speedup_ci95))
        else:
            whose = f" of the baseline {name}" if timing.candidate.device_us else ""
            return Absent(f"the device time{whose} was not measured")
    return min(found, key=lambda speedup: speedup.value)


def geomean_of(timings: Sequence[Timing]) -> Geomean | None:
    latency, device = (mean_speedup(timings, each) for each in (Basis(), Basis("device")))
    if isinstance(latency, Absent):
        return None
    return Geomean(
        speedup=latency.value,
        speedup_ci95=latency.ci95,
        device_speedup=value_of(device),
        device_speedup_ci95=device.ci95 if isinstance(device, Speedup) else None,
    )


def _mean(values: Sequence[float]) -> float:
    """A lone value stays as it is, to the last digit."""
    return values[0] if len(values) == 1 else geometric_mean(values)

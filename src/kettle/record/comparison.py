"""Which of two candidates is faster."""

from typing import Literal

from pydantic import Field, PositiveFloat

from kettle.record.base import Record
from kettle.record.speedup import Absent, Basis, mean_speedup, mean_us, timings_of
from kettle.record.units import format_us
from kettle.record.verdict import Clock, Status, Timing, Verdict

SECOND = "B"
"""The second candidate's name among the first one's baselines."""
# One interval in twenty misses the truth, so it must also clear this much.
_LEAST_DIFFERENCE = 1.005

Outcome = Literal["a_faster", "b_faster", "too_close_to_call"]


class Race(Record):
    """On one clock. Over several workloads, the figures are geometric means."""

    outcome: Outcome
    a_us: PositiveFloat
    b_us: PositiveFloat
    speedup: PositiveFloat
    """B's time over A's."""
    speedup_ci95: tuple[PositiveFloat, PositiveFloat]

    def __str__(self) -> str:
        low, high = self.speedup_ci95
        times = f"A takes {format_us(self.a_us)} and B {format_us(self.b_us)}"
        if self.outcome == "b_faster":
            inverse = f"{1 / self.speedup:.3f}x ({1 / high:.3f} to {1 / low:.3f})"
            return f"B is faster, by {inverse}: {times}"
        ratio = f"{self.speedup:.3f}x ({low:.3f} to {high:.3f})"
        if self.outcome == "a_faster":
            return f"A is faster, by {ratio}: {times}"
        return f"too close to call, at {ratio} for A: {times}"


class PairedResult(Record):
    format: Literal[1] = 1
    status: Status
    """`correct` if both are right and were timed, or else the status of what stood in the way."""
    message: str
    outcome: Outcome | None = None
    clock: Clock | None = None
    """The clock that decided."""
    clocks: dict[Clock, Race] = Field(default_factory=dict)
    workloads: dict[str, Race] = Field(default_factory=dict)
    a: Verdict | None = None
    b: Verdict

    def __str__(self) -> str:
        others = {f"By {n}": race for n, race in self.clocks.items() if n != self.clock}
        others |= {f"At {name}": race for name, race in self.workloads.items()}
        notes = [f"Note: {each}" for each in self.a.warnings] if self.a else []
        return "\n".join([self.message, *(f"{n}: {race}." for n, race in others.items()), *notes])


def paired_result(a: Verdict | None, b: Verdict, clock: Clock | None) -> PairedResult:
    """`a` was timed with B as a baseline. On a GPU the device's clock decides by default."""
    for name, verdict in (("B", b), ("A", a)):
        if verdict and verdict.status is not Status.CORRECT:
            blame = "" if verdict.status is Status.BAD_PROBLEM else f"{name} cannot be timed. "
            message = f"{blame}{verdict}"
            return PairedResult(status=verdict.status, message=message, a=a, b=b)
    assert a is not None
    clock = clock or ("device" if a.target == "cuda" else "latency")
    timings = timings_of(a)
    both: tuple[Clock, ...] = ("latency", "device")
    races = {each: _race(timings, each) for each in both}
    if isinstance(race := races[clock], Absent):
        message = f"The two cannot be compared: {race.reason}."
        return PairedResult(status=Status.NOT_JUDGED, message=message, a=a, b=b)
    by_name = {each.name: _race([each.timing], clock) for each in a.workloads if each.timing}
    return PairedResult(
        status=Status.CORRECT,
        message=f"By {'device time' if clock == 'device' else clock}: {race}.",
        outcome=race.outcome,
        clock=clock,
        clocks={name: each for name, each in races.items() if isinstance(each, Race)},
        workloads={name: each for name, each in by_name.items() if isinstance(each, Race)},
        a=a,
        b=b,
    )


def _race(timings: list[Timing], clock: Clock) -> Race | Absent:
    if isinstance(found := mean_speedup(timings, Basis(clock, SECOND)), Absent):
        return found
    a_us = mean_us([each.candidate for each in timings], clock)
    assert a_us is not None
    low, high = found.ci95
    outcome: Outcome = "too_close_to_call"
    if max(low, 1 / high) > _LEAST_DIFFERENCE:
        outcome = "a_faster" if low > 1 else "b_faster"
    return Race(
        outcome=outcome,
        a_us=a_us,
        b_us=a_us * found.value,
        speedup=found.value,
        speedup_ci95=found.ci95,
    )

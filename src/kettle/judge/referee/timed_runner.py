"""A runner's timed rounds, and what two runners' rounds say beside each other."""

from dataclasses import dataclass, field, replace

from kettle.judge import statistics
from kettle.judge.messages import Usage
from kettle.judge.referee.correctness import Trials
from kettle.judge.referee.runner_handle import RunnerHandle
from kettle.judge.statistics import Effort, Round
from kettle.record.errors import StatusError
from kettle.record.verdict import Clock, Times

# A longer call is all the device's work, or has more launches than the device's queue holds.
MOST_QUEUED_US = 20_000

Chosen = dict[Clock, list[int]]
"""The numbers of some rounds on each clock."""


@dataclass(frozen=True)
class KeptTimes:
    rounds: list[Round]
    usage: Usage


@dataclass(eq=False)
class TimedRunner:
    handle: RunnerHandle
    precision: str
    kept: KeptTimes | None = None
    """Earlier times, which stand in for this runner's turns for as long as they last."""
    trials: Trials | None = None
    """For code that is not the problem's own, whose timed results are checked."""
    may_fail: bool = False
    fault: StatusError | None = None
    calls: int = 1
    written_bytes: int = 0
    launch_us: float = 0.0
    """The host's time to enqueue a call, in the last turn."""
    usage: Usage = field(default_factory=lambda: Usage(peak_bytes=None))
    is_long: bool = False
    """Whether a call took so long beside other work that one more to warm it up is not worth it."""
    rounds: dict[Clock, list[Round]] = field(default_factory=lambda: {"latency": [], "device": []})
    claimed: dict[Clock, list[Round]] = field(default_factory=dict)
    """The runner's own times, on each clock whose `rounds` the referee has corrected."""

    @property
    def is_queued(self) -> bool:
        """Whether it has turns of their own for the device's clock."""
        return self.rounds["latency"][0].median_us < MOST_QUEUED_US

    def times(self, numbers: Chosen | None = None) -> Times:
        chosen = {
            clock: [rounds[n] for n in numbers[clock]] if rounds and numbers else rounds
            for clock, rounds in self.rounds.items()
        }
        return statistics.summarise(chosen["latency"], chosen["device"], self.precision)


def paired_speedup(
    candidate: TimedRunner, other: TimedRunner, kept: Chosen, clock: Clock
) -> tuple[float, tuple[float, float]]:
    sides = ([each.rounds[clock][n] for n in kept[clock]] for each in (candidate, other))
    noise = statistics.sampling_noise(*sides)
    ratio, (low, high) = statistics.speedup(candidate.times(kept), other.times(kept), noise, clock)
    if clock in candidate.claimed:
        # A busy machine delays the referee's clock, so the runner's may be the true one.
        as_claimed = replace(candidate, rounds=candidate.rounds | candidate.claimed, claimed={})
        _, (_, claimed_high) = paired_speedup(as_claimed, other, kept, clock)
        high = max(high, claimed_high)
    return ratio, (low, high)


def rough_clocks(
    candidate: TimedRunner, other: TimedRunner, clocks: tuple[Clock, ...], effort: Effort
) -> set[Clock]:
    """Those on which the speedup is not yet precise enough."""
    ours, theirs = candidate.times(), other.times()
    return {
        clock
        for clock in clocks
        if not effort.is_precise(
            statistics.speedup(ours, theirs, 0, clock)[0],
            statistics.sampling_noise(candidate.rounds[clock], other.rounds[clock]),
            statistics.between_processes(ours, theirs, clock),
        )
    }

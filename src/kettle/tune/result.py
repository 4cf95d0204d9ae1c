"""What a tuning came to, as a record and in words."""

from collections import Counter
from collections.abc import Mapping
from typing import Literal

from pydantic import Field

from kettle.record.base import Record
from kettle.record.units import format_ratio, format_us
from kettle.record.verdict import Clock, Status, Verdict
from kettle.tune.expressions import Value
from kettle.tune.gain import Gain

_MAX_LISTED, _MAX_MESSAGE = 5, 160


class TriedSetting(Record):
    values: dict[str, Value]
    status: Status | None = None
    """None unless it failed. Most settings get only one trial, which cannot show `correct`."""
    median_us: float | None = None
    message: str | None = None

    def __str__(self) -> str:
        if self.median_us is not None:
            return f"{spell(self.values)}: {format_us(self.median_us)}"
        message = self.message or ""
        cut = message if len(message) <= _MAX_MESSAGE else f"{message[:_MAX_MESSAGE]}…"
        return f"{spell(self.values)}: {self.status}: {cut}"


class Tuning(Record):
    format: Literal[1] = 1
    status: Status
    """That of `verdict`. It is not `correct` only where the start failed."""
    improved: bool = False
    workload: str | None = None
    clock: Clock | None = None
    start: dict[str, Value]
    values: dict[str, Value]
    """What is kept: the winner's if `improved`, and else the start's."""
    winner: dict[str, Value] | None = None
    """The fastest in the search, where that is not the start."""
    gain: Gain | None = None
    verdict: Verdict
    """The last whole verdict on `values`."""
    grid: int
    tried: list[TriedSetting]
    steps: list["Tuning"] = Field(default_factory=list)
    """For a file with values for each workload: the tunings that this one sums up."""


def spell(values: Mapping[str, Value]) -> str:
    return ", ".join(f"{name} = {value!r}" for name, value in values.items())


def describe_tuning(tuning: Tuning) -> str:
    """The verdict is left to the caller."""
    if tuning.steps:
        failed = [] if tuning.status.passed else ["The file with all of these values fails."]
        return "\n".join([*map(describe_tuning, tuning.steps), *failed])
    if not tuning.status.passed:
        return f"Tuning needs a correct start, and {spell(tuning.start)} fails."
    counts = Counter(each.status or "timed" for each in tuning.tried)
    kinds = ", ".join(f"{count} {status}" for status, count in counts.most_common())
    timed = sorted((e for e in tuning.tried if e.median_us), key=lambda each: each.median_us or 0)
    lines = [
        _conclusion(tuning),
        f"Tried {len(tuning.tried)} of {tuning.grid:,} settings: {kinds}.",
    ]
    for title, group in (
        ("The fastest in the search:", timed),
        ("Passed over:", [each for each in tuning.tried if not each.median_us]),
    ):
        lines += [title] * bool(group) + [f"  {each}" for each in group[:_MAX_LISTED]]
    return "\n".join(lines)


def _conclusion(tuning: Tuning) -> str:
    if not (tuning.winner and (gain := tuning.gain)):
        return f"Kept the start, {spell(tuning.start)}: no correct setting was faster."
    low, high = map(format_ratio, gain.interval)
    measured = (
        f"{format_ratio(gain.ratio)} as fast as the start ({low} to {high}, from {gain.pairs} "
        f"new pairs of {'device times' if tuning.clock == 'device' else 'timings'})"
    )
    if tuning.improved:
        return f"Tuned: {spell(tuning.winner)} is {measured}."
    reason = "the gain costs latency" if gain.is_real else "no gain beyond noise"
    return (
        f"Kept the start, {spell(tuning.start)}: {reason}. The best in the search, "
        f"{spell(tuning.winner)}, is {measured}."
    )

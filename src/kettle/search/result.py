"""What a search came to, as a record and in words."""

from typing import Literal

from pydantic import Field

from kettle.record.base import Record
from kettle.record.speedup import Basis, Speedup, speedup_of
from kettle.record.units import format_ratio, format_s
from kettle.record.verdict import Clock, Status, Verdict

StopReason = Literal["evaluations", "time", "cost", "plateau", "floor", "no_model", "fault"]

_REASONS: dict[StopReason, str] = {
    "evaluations": "its budget of evaluations was spent",
    "time": "its time was up",
    "cost": "its money was spent",
    "plateau": "it found no more gains",
    "floor": "the best kernel is near the hardware's floor",
    "no_model": "it has no model",
    "fault": "of a fault",
}


class SearchResult(Record):
    format: Literal[1] = 1
    status: Literal["correct", "no_kernel"]
    stopped: StopReason
    fault: str | None = None
    clock: Clock
    best: str | None = None
    """The winner's name."""
    code: str | None = Field(default=None, exclude=True)
    verdict: Verdict | None = None
    """The winner's last, on a seed that the search never used."""
    speedup: float | None = None
    """From `verdict`."""
    start_verdict: Verdict | None = None
    evaluations: int
    tool_calls: int = 0
    """The evaluations, and the calls that gave no verdict."""
    episodes: int
    tokens: int | None = None
    cost_usd: float | None = None
    seconds: float

    @property
    def exit_code(self) -> int:
        return Status.NOT_JUDGED.exit_code if self.fault else int(self.verdict is None)

    @property
    def why_stopped(self) -> str:
        return f"The search stopped because {_REASONS[self.stopped]}. {self.fault or ''}".strip()

    def figure_of(self, verdict: Verdict) -> str:
        if not verdict.status.passed:
            return str(verdict.status)
        if not isinstance(found := speedup_of(verdict, Basis(self.clock)), Speedup):
            return f"correct, but {found.reason}"
        interval = " to ".join(map(format_ratio, found.ci95))
        clock = " on the device" if self.clock == "device" else ""
        return f"{format_ratio(found.value)} as fast as the reference{clock} (95%: {interval})"

    def __str__(self) -> str:
        cost = "" if self.cost_usd is None else f", for ${self.cost_usd:,.2f}"
        others = self.tool_calls - self.evaluations
        lines = [
            self.why_stopped,
            f"Evaluations: {self.evaluations:,}"
            + f", and {others:,} more tool call{'s' * (others > 1)} with no verdict" * (others > 0)
            + f", in {self.episodes:,} episode{'s' * (self.episodes != 1)} and "
            f"{format_s(self.seconds)}{cost}.",
        ]
        if self.start_verdict:
            lines.append(f"On new seeds, the start is {self.figure_of(self.start_verdict)}.")
        if not self.verdict:
            return "\n".join([*lines, "No kernel was correct."])
        winner = f"On new seeds, the winner {self.best} is {self.figure_of(self.verdict)}."
        return "\n".join([*lines, winner])

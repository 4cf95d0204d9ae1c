"""What `kettle optimize` made of a captured model."""

from typing import Literal

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from kettle.record.base import Record
from kettle.record.units import format_ci95, format_ratio
from kettle.record.verdict import Verdict


class PairedTime(Record):
    """Medians over the rounds. The speedup is the median of the rounds' own ratios."""

    before_us: PositiveFloat
    after_us: PositiveFloat
    speedup: PositiveFloat
    speedup_ci95: tuple[PositiveFloat, PositiveFloat]

    def __str__(self) -> str:
        return f"{format_ratio(self.speedup)} ({format_ci95(self.speedup_ci95)})"


class ModelTiming(Record):
    rounds: PositiveInt
    total: PairedTime
    """Of all the captured calls, each as often as it was made."""
    calls: dict[str, PairedTime]
    """For one call of each name."""


class Agreement(Record):
    """Of the model's output that comes nearest to its limit. Errors are relative, and rms."""

    output: str
    error: NonNegativeFloat
    limit: NonNegativeFloat


class ModelTrial(Record):
    """One kernel, put into the model beside those that were kept before it."""

    left_out: str | None = None
    """The reason, as a clause. None for a kernel that is kept."""
    agreement: Agreement | None = None
    timing: ModelTiming | None = None
    elements: tuple[tuple[int, int | None], ...] = ()
    """Where it is used: ranges of the number of elements in its largest input."""
    notes: list[str] = Field(default_factory=list)


class PartResult(ModelTrial):
    problem: str
    origin: Literal["best_known", "start", "search"] | None = None
    """None where there was no kernel."""
    verdict: Verdict | None = None
    """On the kernel alone."""
    search: str | None = None
    """The page of its search, relative to the result's folder."""


class OptimizedModel(Record):
    format: Literal[1] = 1
    model: str
    device: str
    compiled: bool
    """Whether all was timed under `torch.compile`."""
    package: str | None
    """Its name. None where no kernel was kept."""
    timing: ModelTiming | None
    """The original against the model with all the kept kernels, measured anew."""
    agreement: Agreement | None
    parts: list[PartResult]
    """In the order of their trials."""

    @property
    def kept(self) -> list[PartResult]:
        return [each for each in self.parts if each.left_out is None]

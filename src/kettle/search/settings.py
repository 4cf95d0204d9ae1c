"""How a search goes, and when it stops."""

from typing import Annotated

from pydantic import Field, PositiveFloat, PositiveInt

from kettle.record.base import Record
from kettle.record.errors import usage_error
from kettle.record.verdict import Clock, TargetName

DEFAULT_EVALUATIONS = 100
DEFAULT_TOOLS = "profile_kernel,edit_kernel"


def require_clock(clock: Clock | None, target: TargetName) -> None:
    if clock == "device" and target != "cuda":
        raise usage_error("The device's clock needs a GPU; choose latency.")


class SearchLimits(Record):
    """What a sweep's config can set too."""

    evaluations: PositiveInt | None = None
    seconds: PositiveFloat | None = None
    parallel: Annotated[int, Field(ge=1, le=256)] = 4
    turns: PositiveInt = 4
    """Of one episode, which may also make as many tool calls."""
    patience: PositiveInt = 20
    """The episodes in a row without a gain that end the search."""
    clock: Clock = "latency"


class SearchSettings(SearchLimits):
    """All but the clock may change between two runs of one search."""

    cost_usd: PositiveFloat | None = None
    tools: str = DEFAULT_TOOLS

    @property
    def most_evaluations(self) -> int | None:
        has_other = self.seconds or self.cost_usd
        return self.evaluations or (None if has_other else DEFAULT_EVALUATIONS)

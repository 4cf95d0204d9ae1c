"""What a quick look at a candidate shows. It ranks variants, and is no verdict."""

from typing import Self

from pydantic import Field

from kettle.record.base import Record
from kettle.record.errors import StatusError, verdict_of
from kettle.record.verdict import Phase, Times, Verdict


class Screening(Record):
    """It has times if the candidate passed the first trial, and else the failure."""

    times: list[Times] = Field(default_factory=list)
    """At each workload."""
    failure: Verdict | None = None
    phases: dict[Phase, float] = Field(default_factory=dict)
    """Where the referee's seconds went."""

    @classmethod
    def of_failure(cls, error: StatusError) -> Self:
        return cls(failure=verdict_of(error))

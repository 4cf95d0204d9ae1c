"""What a quick look at a candidate shows. It ranks variants, and is no verdict."""

from typing import Self

from pydantic import NonNegativeFloat

from kettle.record.base import Record
from kettle.record.errors import StatusError, verdict_of
from kettle.record.verdict import Times, Verdict


class Screening(Record):
    """It has times if the candidate passed the first trial, and else the failure."""

    times: Times | None = None
    failure: Verdict | None = None
    seconds: NonNegativeFloat = 0.0

    @classmethod
    def of_failure(cls, error: StatusError) -> Self:
        return cls(failure=verdict_of(error))

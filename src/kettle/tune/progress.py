"""What a tuning has found out so far, and the file that lets it resume."""

import math
import statistics
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, Field, ValidationError

from kettle.record.errors import StatusError
from kettle.record.replacing import replace_file
from kettle.record.verdict import Status, Verdict
from kettle.tune.space import Setting


class SettingRecord(BaseModel):
    """One failed verdict rules a setting out, whichever others it passed."""

    setting: Setting
    times_us: list[float] = Field(default_factory=list)
    """The median of each practice verdict."""
    finals: list[tuple[Verdict, Verdict]] = Field(default_factory=list)
    """Whole verdicts on new seeds: the start's, and this setting's."""
    failure: Verdict | None = None

    @property
    def time_us(self) -> float:
        return math.inf if self.failure or not self.times_us else statistics.median(self.times_us)


class Progress(BaseModel):
    format: Literal[1] = 1
    identity: str = ""
    """A hash of all that the times depend on."""
    seed: int
    records: list[SettingRecord] = Field(default_factory=list)

    def save(self, path: Path) -> None:
        replace_file(path, self.model_dump_json(exclude_none=True).encode())


def read_progress(path: Path) -> Progress | None:
    try:
        return Progress.model_validate_json(path.read_bytes())
    except FileNotFoundError:
        return None
    except ValidationError:
        message = f"{path} is not the progress of a tuning: move it away, or choose another --out."
        raise StatusError(Status.BAD_PROBLEM, message) from None

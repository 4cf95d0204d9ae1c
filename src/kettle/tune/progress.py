"""What a tuning has found out so far, and the file that lets it resume."""

import math
import statistics
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, Field, ValidationError

from kettle.record.errors import usage_error
from kettle.record.replacing import replace_file
from kettle.record.verdict import Clock, Verdict
from kettle.tune.gain import Pair, Sample, sample_us
from kettle.tune.space import Setting


class SettingRecord(BaseModel):
    """One failure rules a setting out, whatever else it passed."""

    setting: Setting
    samples: list[Sample] = Field(default_factory=list)
    """From the search."""
    pairs: dict[int, Pair] = Field(default_factory=dict)
    """Timings beside the start, taken once it had won."""
    verdict: Verdict | None = None
    failure: Verdict | None = None

    def time_us(self, clock: Clock) -> float:
        if self.failure or not self.samples:
            return math.inf
        return statistics.median(sample_us(each, clock) for each in self.samples)


class Progress(BaseModel):
    format: Literal[1] = 1
    identity: str = ""
    """A hash of all that the times depend on."""
    seed: int
    records: dict[str, list[SettingRecord]] = Field(default_factory=dict)
    """For each step, by a hash of the file that it began with and its workload."""

    def save(self, path: Path) -> None:
        replace_file(path, self.model_dump_json(exclude_none=True).encode())


def read_progress(path: Path) -> Progress | None:
    try:
        return Progress.model_validate_json(path.read_bytes())
    except FileNotFoundError:
        return None
    except ValidationError:
        message = f"{path} is not the progress of a tuning: move it away, or choose another --out."
        raise usage_error(message) from None

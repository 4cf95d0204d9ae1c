"""What the coordinator and the process that holds the model tell each other."""

from pathlib import Path

from pydantic import Field

from kettle.record.base import Record
from kettle.record.optimized import ModelTiming, ModelTrial


class TrialJob(Record):
    capture: Path
    package: Path
    """The folder of a package's module, with every kernel that is to be tried."""
    kernels: list[str]
    compiled: bool
    report: Path
    timeout_s: float
    """For one kernel's trial."""


class TrialReport(Record):
    """It is written anew at each step, as a kernel may take the process with it."""

    trials: dict[str, ModelTrial] = Field(default_factory=dict)
    trying: str | None = None
    failure: str | None = None
    """Of the kernel that is being tried. With none, of the model itself."""
    timing: ModelTiming | None = None
    is_done: bool = False

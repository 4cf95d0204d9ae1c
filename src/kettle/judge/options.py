"""How a candidate is to be judged."""

from typing import Literal, get_args

import psutil
from pydantic import ConfigDict, Field, PositiveFloat, field_validator

from kettle.record.base import NotSent, Record
from kettle.record.bench import Backend
from kettle.record.speedup import EAGER, FASTEST
from kettle.record.verdict import Precision

TargetChoice = Literal["auto", "cuda", "cpu"]
BaselineName = Literal["compile", "tf32", "cuda_graph"]
# More than any machine has, and a number that the kernel's limits can hold.
_MOST_MEMORY_GB = 1 << 24
MOST_BASELINES = 8
RESERVED_NAMES = (EAGER, FASTEST, *get_args(BaselineName))


class BaselineFile(Record):
    """Another candidate to time, such as a wrapper of the library that is in use today."""

    name: str = Field(min_length=1, max_length=1000)
    code: str
    path: NotSent = None

    @field_validator("name")
    @classmethod
    def _is_free(cls, name: str) -> str:
        if name in RESERVED_NAMES:
            raise ValueError(f"a baseline's file cannot be named {name}")
        return name


class JudgeOptions(Record):
    # An option that this version does not know is refused, since it might change the verdict.
    model_config = ConfigDict(extra="forbid")

    target: TargetChoice = "auto"
    precision: Precision = "fp32"
    allow_pytorch: bool = False
    allow_output_reuse: bool = False
    """Accept a candidate whose next call overwrites its output, as a CUDA graph's replay does."""
    allow_model_class: bool = False
    """Take a class named `Model` for the candidate's where the file has no `ModelNew`."""
    sanitize: bool = False
    """Whether memcheck and racecheck are part of a final verdict."""
    timeout_s: PositiveFloat = 120
    """For the candidate's own code in one verdict, builds aside."""
    seed: int | None = None
    backward: bool = False
    baselines: tuple[BaselineName, ...] = ()
    baseline_files: tuple[BaselineFile, ...] = Field(default=(), max_length=MOST_BASELINES)
    workloads: tuple[str, ...] = ()
    """The names of those to judge. With none, all of the problem's."""
    memory_gb: PositiveFloat | None = None
    """Host memory for a runner. None means half of the machine's."""
    reuse_verdict: bool = False
    """Answer a check with the stored verdict of the same one, and store those that are new."""
    measure: tuple[Literal["sol", "energy"], ...] = ()
    """What a submission is measured for, beyond its time."""
    language: Backend | None = None
    """The language that the candidate was asked for. It is neither a user's option nor stored."""

    def for_problem(self) -> "JudgeOptions":
        """Only the options that shape a prepared problem, so that requests can share one."""
        shaping = ("target", "precision", "backward", "workloads")
        return JudgeOptions(**{name: getattr(self, name) for name in shaping})

    @property
    def memory_bytes(self) -> int:
        if self.memory_gb is None:
            return max(psutil.virtual_memory().total // 2, 8 << 30)
        return int(min(self.memory_gb, _MOST_MEMORY_GB) * 2**30)


class CheckRequest(Record):
    """What one verdict covers, beyond the correctness trials."""

    seed: int
    timing: bool = False
    profile: bool = False
    energy: bool = False
    final: bool = False
    """Sample for longer, and try other sizes on a problem whose sizes are fixed."""

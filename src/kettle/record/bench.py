"""What the workbench tells an agent: the task, and the result of each tool call."""

from typing import Literal, Self

from pydantic import Field

from kettle.record.base import Record
from kettle.record.verdict import Precision, TargetName, Verdict

Backend = Literal["cuda", "triton", "cpp", "cute", "tilelang", "cupy", "cutlass"]
UNKNOWN_DEVICE = "unknown"
"""The device of a task whose problem could not be set."""


class Task(Record):
    """A problem as it is set on one device."""

    problem: str
    source: str
    target: TargetName
    device: str
    precision: Precision
    inputs: list[str]
    """Each argument of `forward` at the timed sizes, such as `float32[16, 2048, 256]`."""
    notes: list[str]
    """What a kernel's author must know, such as the mode that the models run in."""
    level: int | None = None
    variant: str | None = None
    backends: dict[str, str] | None = None
    """The version of each back end that the judge's machine has."""
    workloads: dict[str, list[str]] = Field(default_factory=dict)
    """The inputs of each named workload. `inputs` are those of the first."""
    modules: dict[str, str] = Field(default_factory=dict)
    """The source of the user's own modules that the problem imports, by file name."""


class ToolResult(Record):
    tool: str
    passed: bool
    text: str
    """The reply for the model. It starts `<tool> PASSED` or `<tool> FAILED`."""
    code: str | None = None
    """The candidate as it was judged, without fences and prose."""
    verdict: Verdict | None = None
    submitted: bool = False
    """True when `submit_kernel` was given a candidate, whatever its verdict."""

    @classmethod
    def of(cls, tool: str, passed: bool, body: str, code: str | None = None) -> Self:
        text = f"{tool} {'PASSED' if passed else 'FAILED'}\n{body}"
        return cls(tool=tool, passed=passed, text=text, code=code)

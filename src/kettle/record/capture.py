"""The manifest of a capture folder: where a model's time goes, and the problems written for it."""

from pathlib import Path
from typing import Literal, Self

from pydantic import NonNegativeFloat, PositiveInt, ValidationError

from kettle.record.base import Record
from kettle.record.errors import describe_errors, usage_error
from kettle.record.verdict import Precision, TargetName

MANIFEST = "capture.json"


class UserScript(Record):
    path: str
    arguments: list[str]
    working_folder: str


class TimedCall(Record):
    """A call of the model or of a part, which stands for `count` calls of about its size."""

    name: str
    inputs: str
    count: PositiveInt
    time_us: NonNegativeFloat
    """For one call."""


class ModelPart(Record):
    """Equal layers of a model, or a plain function that its layers call."""

    kind: Literal["module", "function"]
    name: str
    """The name of the class or the function."""
    home: str
    """The Python module that defines it."""
    places: list[str]
    """For layers, their paths as `get_submodule` takes them. For a function, each global through
    which it is looked up, as `python.module:name`."""
    time_us: NonNegativeFloat
    """In all of the model's calls, with the parts inside it."""
    share: NonNegativeFloat
    """Of the model's time."""
    floor_us: NonNegativeFloat | None = None
    """The least time that the device needs for its FLOPs and bytes. None if it was not counted."""

    @property
    def gain_us(self) -> float:
        """The most that a kernel could win."""
        return max(self.time_us - (self.floor_us or 0), 0)


class CapturedProblem(ModelPart):
    problem: str
    """Its name, which is the stem of its file."""
    weights_from: str | None = None
    """The path of the layer whose weights it has."""
    inside: list[str]
    """The other problems whose calls hold calls of this one."""
    precision: Precision
    """The one to judge it at, which changes none of its tensors."""
    workloads: list[TimedCall]

    def file_in(self, folder: Path) -> Path:
        return folder / f"{self.problem}.py"


class OmittedPart(ModelPart):
    reason: str


class Capture(Record):
    format: Literal[1] = 1
    model: str
    """The name of its class."""
    script: UserScript | None
    """None where the model was given in Python, and saved in the folder."""
    target: TargetName
    device: str
    torch: str
    weights_bytes: int
    time_us: NonNegativeFloat
    """Of all its calls."""
    calls: list[TimedCall]
    problems: list[CapturedProblem]
    """With the most to win first."""
    left_out: list[OmittedPart]
    notes: list[str]
    import_path: tuple[str, ...] = ()
    """Where the classes of a saved model are found."""

    def write(self, folder: Path) -> None:
        (folder / MANIFEST).write_text(self.model_dump_json(indent=2), encoding="utf-8")

    @classmethod
    def read(cls, folder: Path) -> Self:
        path = folder / MANIFEST
        try:
            return cls.model_validate_json(path.read_text(encoding="utf-8-sig", errors="replace"))
        except OSError as error:
            advice = "give a folder that `kettle capture` wrote"
            raise usage_error(f"{path} cannot be read ({error.strerror}): {advice}.") from None
        except ValidationError as error:
            found = describe_errors(error, "the file")
            raise usage_error(f"{path} is not a capture of format 1: {found}") from None

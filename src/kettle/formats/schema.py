"""The JSON files of SOL-ExecBench and FlashInfer-Bench, whose schemas are nearly the same."""

from pathlib import PurePosixPath
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import Field, NonNegativeFloat, NonNegativeInt, ValidationError, model_validator

from kettle.record.base import Record
from kettle.record.errors import describe_errors, usage_error

SOL: Literal["SOL-ExecBench"] = "SOL-ExecBench"
FLASHINFER: Literal["FlashInfer-Bench"] = "FlashInfer-Bench"
Suite = Literal["SOL-ExecBench", "FlashInfer-Bench"]
DType = Literal[
    "float64", "float32", "float16", "bfloat16",
    "float8_e4m3fn", "float8_e5m2", "float4_e2m1", "float4_e2m1fn_x2",
    "int64", "int32", "int16", "int8", "uint8", "bool",
]  # fmt: skip
Name = Annotated[str, Field(min_length=1, max_length=1000)]

M = TypeVar("M", bound=Record)

_LIBRARIES = {"python", "pytorch", "cudnn", "cudnn_frontend", "cublas"}
_PACKAGES = {
    "cutile": ("cuda.tile", "cuda-tile"),
    "cudnn_frontend": ("cudnn", "nvidia-cudnn-frontend"),
    "flashinfer": ("flashinfer", "flashinfer-python"),
    "tvm-ffi": ("tvm_ffi", "apache-tvm-ffi"),
}


def parsed(model: type[M], text: str, what: str) -> M:
    try:
        return model.model_validate_json(text)
    except ValidationError as error:
        raise usage_error(f"{what} is not valid: {describe_errors(error, 'the text')}") from None


class DefinitionAxis(Record):
    type: Literal["const", "var", "expr"]
    value: NonNegativeInt | None = None
    expression: str | None = None

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        if (self.type == "const" and self.value is None) or (
            self.type == "expr" and not self.expression
        ):
            raise ValueError("a const axis needs a value, and an expr axis an expression")
        return self


class DefinitionTensor(Record):
    shape: list[Name] | None
    """None for a Python number."""
    dtype: DType
    description: str | None = None


class Signature(Record):
    """A definition without its code."""

    name: Name
    op_type: str | None = None
    axes: dict[Name, DefinitionAxis]
    inputs: dict[Name, DefinitionTensor]
    outputs: dict[Name, DefinitionTensor] = Field(min_length=1)

    @model_validator(mode="after")
    def _axes_exist(self) -> Self:
        for name, tensor in (self.inputs | self.outputs).items():
            for axis in tensor.shape or ():
                if axis not in self.axes and not axis.isdecimal():
                    raise ValueError(f"{name} has the axis {axis}, which is not defined")
        return self

    @property
    def variable_axes(self) -> list[str]:
        return [name for name, axis in self.axes.items() if axis.type == "var"]


class Definition(Signature):
    reference: str
    description: str | None = None
    constraints: list[str] | None = None
    custom_inputs_entrypoint: str | None = None


class WorkloadInput(Record):
    type: Literal["random", "scalar", "safetensors", "custom"]
    value: bool | int | float | None = None
    path: str | None = None
    tensor_key: str | None = None

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        if self.type == "scalar" and self.value is None:
            raise ValueError("a scalar needs a value")
        if self.type == "safetensors" and not (self.path and self.tensor_key):
            raise ValueError("a safetensors input needs a path and a tensor_key")
        return self


class WorkloadTolerance(Record):
    """SOL-ExecBench's, with its defaults."""

    max_atol: NonNegativeFloat = 1e-2
    max_rtol: NonNegativeFloat = 1e-2
    required_matched_ratio: float = 0.99
    max_error_cap: float | None = None
    allow_negative_inf: bool = False


class DefinitionWorkload(Record):
    axes: dict[str, NonNegativeInt]
    inputs: dict[str, WorkloadInput] = Field(default_factory=dict)
    """One that is not listed is random."""
    uuid: str | None = None
    """None for a workload that kettle made up."""
    tolerance: WorkloadTolerance = WorkloadTolerance()
    files: dict[str, str | None] = Field(default_factory=dict)
    """For each safetensors input, its file in the dataset, or None if that is absent."""

    @model_validator(mode="before")
    @classmethod
    def _from_trace(cls, data: Any) -> Any:
        """FlashInfer-Bench wraps each in a trace that has no evaluation."""
        return data.get("workload", data) if isinstance(data, dict) else data

    @property
    def blob_paths(self) -> dict[str, str]:
        return {n: str(each.path) for n, each in self.inputs.items() if each.type == "safetensors"}

    @property
    def absent(self) -> list[str]:
        return [name for name, file in self.files.items() if file is None]


class SolutionFile(Record):
    path: Name
    content: str = ""

    @model_validator(mode="after")
    def _stays_inside(self) -> Self:
        path = PurePosixPath(self.path)
        if path.is_absolute() or ".." in path.parts or not path.name or "\0" in self.path:
            raise ValueError("a source's path must be relative, and have no `..`")
        return self


class CompileOptions(Record):
    """With SOL-ExecBench's defaults, which apply where a solution has this object."""

    cflags: list[str] = Field(default_factory=list)
    cuda_cflags: list[str] = Field(default_factory=lambda: ["-O3", "--use_fast_math"])
    ld_flags: list[str] = Field(default_factory=lambda: ["-lcuda"])


class SolutionSpec(Record):
    language: str | None = None
    """FlashInfer-Bench's field."""
    languages: list[str] = Field(default_factory=list)
    """SOL-ExecBench's field."""
    target_hardware: list[str] = Field(default_factory=list)
    entry_point: str = Field(pattern=r"^[^:]+::\w+$")
    dependencies: list[str] = Field(default_factory=list)
    destination_passing_style: bool = True
    binding: Literal["torch", "tvm-ffi"] | None = None
    compile_options: CompileOptions | None = None

    @model_validator(mode="after")
    def _has_language(self) -> Self:
        if not (self.language or self.languages):
            raise ValueError("it names no language")
        return self

    @property
    def suite(self) -> Suite:
        return SOL if self.languages else FLASHINFER

    @property
    def entry_file(self) -> PurePosixPath:
        return PurePosixPath(self.entry_point.partition("::")[0])

    @property
    def entry_function(self) -> str:
        return self.entry_point.partition("::")[2]

    @property
    def all_languages(self) -> set[str]:
        return {each.lower() for each in self.languages or [str(self.language)]}

    @property
    def is_compiled(self) -> bool:
        return self.entry_file.suffix != ".py"

    @property
    def uses_tvm_ffi(self) -> bool:
        default = "torch" if self.suite == SOL else "tvm-ffi"
        return self.is_compiled and (self.binding or default) == "tvm-ffi"

    @property
    def only_calls_libraries(self) -> bool:
        return self.all_languages <= _LIBRARIES

    @property
    def packages(self) -> dict[str, str]:
        """By module, what it needs beyond the languages that kettle knows by their imports."""
        named = {*self.all_languages, *self.dependencies, *["tvm-ffi"] * self.uses_tvm_ffi}
        return dict(pair for name, pair in _PACKAGES.items() if name in named)


class Solution(Record):
    name: Name
    definition: Name
    author: Name = "unknown"
    spec: SolutionSpec
    sources: list[SolutionFile] = Field(min_length=1)

    @model_validator(mode="after")
    def _has_entry_file(self) -> Self:
        paths = [PurePosixPath(each.path) for each in self.sources]
        if len(set(paths)) < len(paths):
            raise ValueError("two sources have one path")
        if self.spec.entry_file not in paths:
            raise ValueError(f"{self.spec.entry_file}, the entry point's file, is not in sources")
        return self

    def is_entry(self, file: SolutionFile) -> bool:
        return PurePosixPath(file.path) == self.spec.entry_file

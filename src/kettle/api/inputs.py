"""What a caller hands in: a problem, a candidate and options."""

import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypedDict, TypeVar

from pydantic import TypeAdapter, ValidationError

from kettle.formats.solutions import is_solution_file
from kettle.judge.bundle import read_bundled
from kettle.judge.candidate import Candidate
from kettle.judge.files import read_candidate, resolve_baselines
from kettle.judge.options import JudgeOptions, TargetChoice
from kettle.problems.source import ProblemSource, find_problem
from kettle.record.errors import StatusError, describe_errors, usage_error
from kettle.record.text import MAX_SOURCE_BYTES, normalise
from kettle.record.units import format_bytes
from kettle.record.verdict import Precision

T = TypeVar("T", int, str)

_FLAG = TypeAdapter(bool)
_MAX_NAME_CHARS = 255
# Of the surrogates, only those that stand for undecodable bytes can be in a file's name.
_IN_NO_NAME = re.compile("[\0\ud800-\udc7f\udd00-\udfff]")


@dataclass(frozen=True)
class Source:
    """Source text that is never taken for a path, whatever it looks like."""

    text: str
    name: str = "problem"
    """What a problem is called in records."""

    def __post_init__(self) -> None:
        if not isinstance(self.text, str):
            raise TypeError(f"Source text must be a str, not {type(self.text).__name__}.")


Given = str | os.PathLike[str] | Source
"""A `str` with a line break is source text. Any other is a path, or a name in the library."""
NameOrPath = str | os.PathLike[str]


class Options(TypedDict, total=False):
    target: TargetChoice
    precision: Precision
    timing: bool
    allow_pytorch: bool
    allow_output_reuse: bool
    allow_model_class: bool
    sanitize: bool
    backward: bool
    baselines: NameOrPath | Sequence[NameOrPath]
    workloads: str | Sequence[str]
    timeout_s: float
    memory_gb: float | None
    seed: int | None
    reuse_verdict: bool


def read_options(options: Options) -> tuple[JudgeOptions, bool]:
    """The judge's options, and whether to time."""
    known = Options.__annotations__
    if unknown := sorted(options.keys() - known.keys()):
        raise TypeError(f"There is no option {unknown[0]}. The options are {', '.join(known)}.")
    fields = {**options, "workloads": one_or_many(options.get("workloads", ()))}
    try:
        fields |= resolve_baselines(_listed_baselines(options.get("baselines", ())))
        timing = _FLAG.validate_python(fields.pop("timing", True))
        judge = JudgeOptions.model_validate(fields)
    except ValidationError as error:
        raise ValueError(describe_errors(error, "timing")) from None
    except StatusError as error:
        raise ValueError(str(error)) from None
    return judge, timing


def _listed_baselines(given: object) -> list[NameOrPath]:
    listed = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    paths = [each for each in listed if isinstance(each, str | os.PathLike)]
    if len(paths) < len(listed):
        raise ValueError("baselines must be a name or a file's path, or a list of those.")
    return paths


def one_or_many(given: T | Sequence[T]) -> Sequence[T]:
    return [given] if isinstance(given, int | str) else given


def resolve_problem(given: Given | ProblemSource) -> ProblemSource:
    if isinstance(given, ProblemSource):
        return given
    found = _text_or_path(given, "problem")
    if isinstance(found, str):
        return find_problem(found)
    if len(found.text) > MAX_SOURCE_BYTES:
        message = f"The problem is over the limit of {format_bytes(MAX_SOURCE_BYTES)}."
        raise usage_error(message)
    return ProblemSource(name=found.name, text=normalise(found.text)).with_own_files()


def resolve_candidate(given: Given | Candidate, travels: bool = False) -> Candidate:
    """A file that travels to a server takes the CUDA and C++ files that it reads with it."""
    if isinstance(given, Candidate):
        return given
    found = _text_or_path(given, "candidate")
    if isinstance(found, Source):
        return Candidate.from_text(found.text)
    path = Path(os.path.expanduser(found))
    if travels and not is_solution_file(path):
        return Candidate.from_text(read_bundled(path))
    return read_candidate(path)


def _text_or_path(given: Given, what: str) -> Source | str:
    if isinstance(given, Source):
        return given
    if not isinstance(given, str | os.PathLike):
        raise TypeError(f"The {what} must be a path or source text, not {type(given).__name__}.")
    if isinstance(given, str) and ("\n" in given or "\r" in given):
        # A line of a listing, with its line break still on. No problem is one word of source.
        if len(given.split()) == 1 and (what == "problem" or given.strip().endswith(".py")):
            return given.strip()
        return Source(given)
    path = os.fspath(given)
    if not path or _IN_NO_NAME.search(path) or len(os.path.basename(path)) > _MAX_NAME_CHARS:
        message = f"The {what} {path[:60]!r} is no file's name: wrap source text in kettle.Source."
        raise usage_error(message)
    return path

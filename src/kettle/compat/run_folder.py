"""Reading one of KernelBench's `runs/NAME` folders: its candidates, and its published results."""

import json
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import BaseModel, Field, TypeAdapter, ValidationError

from kettle.problems.catalogue import leading_id
from kettle.problems.source import ProblemSource, find_problems
from kettle.record.errors import usage_error
from kettle.record.units import format_bytes

RESULTS_NAME = "eval_results.json"
_ANY_CASE = "".join(f"[{letter}{letter.upper()}]" for letter in RESULTS_NAME)
_SAMPLE = re.compile(r"level_(\d+)_problem_(\d+)_sample_(\d+)_kernel\.py", re.IGNORECASE)
_MAX_RESULTS_BYTES = 1 << 30


@dataclass(frozen=True, order=True)
class Sample:
    level: int
    problem: int
    number: int
    path: Path


class Published(BaseModel):
    sample_id: int = 0
    correctness: bool
    metadata: dict[str, Any] | None = Field(default_factory=dict)


_ENTRIES = TypeAdapter(dict[int, list[Published]])


def find_samples(folder: Path, level: int | None) -> list[Sample]:
    """Those of one level, since upstream's results name a problem by its id alone."""
    try:
        named = [(_SAMPLE.fullmatch(path.name), path) for path in folder.iterdir()]
    except OSError as error:
        raise usage_error(f"Cannot read the run's folder {folder}: {error.strerror}.") from None
    found = [Sample(int(m[1]), int(m[2]), int(m[3]), path) for m, path in named if m]
    samples = sorted(each for each in found if level in (None, each.level))
    if not samples:
        pattern = f"level_{'L' if level is None else level}_problem_P_sample_S_kernel.py"
        raise usage_error(f"{folder} has no file named {pattern}.")
    if len(levels := sorted({each.level for each in samples})) > 1:
        listed = ", ".join(map(str, levels))
        raise usage_error(f"{folder} has candidates for levels {listed}: choose one with --level.")
    _require_distinct(((each.problem, each.number), each.path.name) for each in samples)
    return samples


def find_level(checkout: str, samples: list[Sample]) -> dict[int, ProblemSource]:
    """By id, all problems of the samples' level."""
    level = samples[0].level
    sources = find_problems([checkout], levels=[level])
    problems = [(id_, each) for each in sources if (id_ := leading_id(each.name)) is not None]
    _require_distinct((id_, each.path or each.name) for id_, each in problems)
    if unknown := {each.problem for each in samples} - dict(problems).keys():
        raise usage_error(f"Level {level} of {checkout} has no problem {min(unknown)}.")
    return dict(problems)


def read_published(folder: Path) -> dict[tuple[int, int], Published]:
    """By problem and sample. Empty where the folder has no results."""
    # Of several spellings, upstream's own sorts last.
    path = max(folder.glob(_ANY_CASE), default=folder / RESULTS_NAME)
    try:
        if path.stat().st_size > _MAX_RESULTS_BYTES:
            raise usage_error(f"{path} is over the limit of {format_bytes(_MAX_RESULTS_BYTES)}.")
        fields = json.loads(path.read_bytes())
        if isinstance(fields, dict):
            # Early versions of KernelBench kept one entry for a problem, with no list.
            fields = {id_: [v] if isinstance(v, dict) else v for id_, v in fields.items()}
        entries = _ENTRIES.validate_python(fields)
    except FileNotFoundError:
        return {}
    except OSError as error:
        raise usage_error(f"Cannot read {path}: {error.strerror}.") from None
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"])) or "its top"
        raise usage_error(f"{path} is not KernelBench's: at {place}, {first['msg']}.") from None
    except (ValueError, RecursionError) as error:
        raise usage_error(f"{path} is not JSON: {error}.") from None
    return {(id_, each.sample_id): each for id_, listed in entries.items() for each in listed}


def _require_distinct(named: Iterable[tuple[object, str]]) -> None:
    seen: dict[object, str] = {}
    for numbers, name in named:
        if seen.setdefault(numbers, name) != name:
            raise usage_error(f"{seen[numbers]} and {name} have the same numbers: remove one.")

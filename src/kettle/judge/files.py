"""A candidate's file: reading it, and building it once."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, get_args

from kettle.formats.solutions import is_solution_file, read_solution, solution_code
from kettle.judge.bundle import read_bundled
from kettle.judge.candidate import Candidate
from kettle.judge.client import Judge
from kettle.judge.options import (
    MOST_BASELINES,
    RESERVED_NAMES,
    BaselineFile,
    BaselineName,
    JudgeOptions,
)
from kettle.record.errors import usage_error
from kettle.record.text import normalise, read_source
from kettle.record.verdict import Verdict


def read_candidate(path: Path) -> Candidate:
    if is_solution_file(path):
        solution = read_solution(path)
        needs_no_kernel = solution.spec.only_calls_libraries
        return Candidate(code=solution_code(solution), needs_no_kernel=needs_no_kernel)
    return Candidate.from_text(read_source(path, "candidate"), str(path.absolute()))


def resolve_baselines(
    given: Sequence[str | os.PathLike[str]], base: Path = Path(), recorded: bool = False
) -> dict[str, Any]:
    """The options for these names and files.

    What is `recorded` is judged from its text alone, as it will be when the record is read again.
    """
    known, texts = get_args(BaselineName), [os.fspath(each).strip() for each in given]
    paths = list(dict.fromkeys(Path(each) for each in texts if each.lower() not in known))
    if len(paths) > MOST_BASELINES:
        raise usage_error(
            f"There are {len(paths)} baseline files, over the limit of {MOST_BASELINES}."
        )
    files = []
    for path in paths:
        if not os.path.isfile(file := base / os.path.expanduser(path)):
            raise usage_error(_why_no_baseline(str(path) if path.parts else ""))
        files.append(
            BaselineFile(
                name=_name_among(path, paths),
                code=read_bundled(file, "baseline"),
                path=None if recorded or is_solution_file(file) else str(file.absolute()),
            )
        )
    names = dict.fromkeys(each.lower() for each in texts if each.lower() in known)
    return {"baselines": tuple(names), "baseline_files": tuple(files)}


def _name_among(path: Path, paths: list[Path]) -> str:
    """The file's own, behind as many of its folders as tell it apart: `v2-kernel.py`."""
    depth, others = 1, [each.parts for each in paths if each != path]
    while any(parts[-depth:] == path.parts[-depth:] for parts in others):
        depth += 1
    name = normalise("-".join(path.parts[-depth:]).lstrip("/"))
    # A name without a dot would be read as one of kettle's own, in any case.
    return name if "." in name else f"{name}.py"


def _why_no_baseline(name: str) -> str:
    known = ", ".join(get_args(BaselineName))
    if name.lower() in RESERVED_NAMES:
        return (
            f"{name} is what a score or a reward can be taken against, and the reference is always "
            f"timed. The baselines to time are {known}, or files."
        )
    return f"The baseline {name[:200]!r} is no file, and none of {known}."


def build_file(path: Path, arch: str | None) -> Verdict:
    candidate = read_candidate(path)
    with Judge(None, JudgeOptions()) as judge:
        return judge.build(candidate, arch)

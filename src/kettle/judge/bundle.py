"""A candidate's file as one text, with the CUDA and C++ files that it reads beside itself."""

import re
from pathlib import Path

from kettle.formats.solutions import is_solution_file, read_solution, solution_code
from kettle.record.text import read_source

_NAME = r"""(?P<quote>["'])(?P<name>[\w.-]+\.(?:cu|cuh|cpp|cc|h|hpp))(?P=quote)"""
_HERE = r"(?:pathlib\.)?Path\(__file__\)(?:\.resolve\(\))?"
_READS = [
    re.compile(rf"{_HERE}\.with_name\({_NAME}\)\.read_text\([^()\n]*\)"),
    re.compile(rf"\({_HERE}\.parent\s*/\s*{_NAME}\)\.read_text\([^()\n]*\)"),
]


def read_bundled(path: Path, role: str = "candidate", spread: bool = False) -> str:
    """For where the text travels without its folder: a replay, a server or a record.

    With `spread` each file keeps its lines, for a reader. Otherwise the candidate keeps its own.
    """

    def literal(found: re.Match[str]) -> str:
        beside = path.with_name(found["name"])
        if not beside.is_file():
            return found[0]
        text = read_source(beside, role)
        fits_raw = text.endswith("\n") and "'''" not in text
        return f"r'''{text}'''" if spread and fits_raw else repr(text)

    if is_solution_file(path):
        return solution_code(read_solution(path))
    text = read_source(path, role)
    for read in _READS:
        text = read.sub(literal, text)
    return text

"""TOML as people type it: keys in any letter case, and slips told by name."""

import re
import tomllib
import unicodedata
from typing import Any

_PLACE = re.compile(r"at line (\d+), column (\d+)")
# The keys in these tables go to a server, which has its own spelling.
_AS_WRITTEN = ("extra_body", "headers")


class Mistakes(Exception):
    """What is wrong in a file, without the file's name."""


def parse(text: str) -> dict[str, Any]:
    try:
        document: dict[str, Any] = _folded(tomllib.loads(text))
    except (ValueError, RecursionError) as error:
        raise Mistakes(f"it is not valid TOML: {error}{_slip(text, str(error))}") from None
    return document


def _slip(text: str, complaint: str) -> str:
    """tomllib gives a place, where pasted text may look quite right."""
    if not (place := _PLACE.search(complaint)):
        return ""
    line, column = text.split("\n")[int(place[1]) - 1], int(place[2])
    char = line[column - 1 : column]
    if line.lstrip().startswith("```"):
        return "; remove the code fence"
    if not char.isascii():
        return f"; it has a {unicodedata.name(char, ascii(char)).lower()} there"
    if "\\" in line[:column]:
        return "; text with a backslash goes in single quotes"
    return (
        "; text goes in quotes" if complaint.startswith("Invalid value") and char.isalpha() else ""
    )


def _fold(key: str) -> str:
    return key.lower().replace("-", "_")


def _folded(value: Any) -> Any:
    if isinstance(value, list):
        return [_folded(each) for each in value]
    if not isinstance(value, dict):
        return value
    table = {}
    for key, each in value.items():
        if _fold(key) in table:
            raise Mistakes(f"the key {key!r} is given twice, in two spellings")
        table[_fold(key)] = each if _fold(key) in _AS_WRITTEN else _folded(each)
    return table

"""Reads TOML into typed tables, and names the line of each mistake."""

import difflib
import re
from collections.abc import Iterator, Sequence
from typing import Annotated, Any, TypeVar, get_args

from pydantic import AfterValidator, BeforeValidator, ConfigDict, ValidationError
from pydantic_core import ErrorDetails

from kettle.record.base import Record
from kettle.record.toml_text import Mistakes, parse

_MAX_MISTAKES = 5
_LINE_MARK = "__line_"
_UNQUOTED = ("int_type", "float_type", "bool_type")

_T = TypeVar("_T")


def _filled(value: _T) -> _T:
    """What a template left empty must not pass for the default: all problems, or another server."""
    if not (value.strip() if isinstance(value, str) else value):
        raise ValueError("should not be empty")
    return value


Text = Annotated[str, AfterValidator(_filled)]
Many = Annotated[list[_T], BeforeValidator(lambda v: v if isinstance(v, list) else [v])]
"""A list, in which a lone value needs no brackets."""
Some = Annotated[Many[_T], AfterValidator(_filled)]
AnyCase = Annotated[_T, BeforeValidator(lambda v: v.strip().lower() if isinstance(v, str) else v)]


class Table(Record):
    model_config = ConfigDict(extra="forbid", strict=True)


_Top = TypeVar("_Top", bound=Table)


def validate(kind: type[_Top], text: str, document: dict[str, Any]) -> _Top:
    try:
        return kind.model_validate(document)
    except ValidationError as error:
        # A misspelt key is also a missing one, and its spelling is the better news.
        found = sorted(error.errors(), key=lambda each: each["type"] != "extra_forbidden")
        told = [_describe(kind, text, each) for each in found[:_MAX_MISTAKES]]
        raise Mistakes(";\n".join(dict.fromkeys(told))) from None


def _describe(kind: type[Table], text: str, error: ErrorDetails) -> str:
    """It never quotes a value, which may be a key or a URL with a password."""
    path = error["loc"]
    said = error["msg"].removeprefix("Value error, ").removeprefix("Input ").rstrip(".")
    if error["type"] == "missing":
        return f"{_name(path[:-1]) or 'it'} needs the key {path[-1]!r}"
    if error["type"] == "extra_forbidden":
        said = f"unknown key {path[-1]!r}; {_advice(kind, path)}"
    elif error["type"] == "model_type":
        said = f"{_name(path)}: should be a table"
    elif path:
        quoted = error["type"] in _UNQUOTED and isinstance(error["input"], str)
        said = f"{_name(path)}: {said}{', not text' * quoted}"
    line = _line_of(text, path)
    return f"line {line}: {said}" if line else said


def _name(path: Sequence[int | str]) -> str:
    parts = (f"[{part + 1}]" if isinstance(part, int) else f".{part}" for part in path)
    return "".join(parts).removeprefix(".")


def _advice(top: type[Table], path: Sequence[int | str]) -> str:
    key, here = str(path[-1]), tuple(part for part in path[:-1] if isinstance(part, str))
    tables = dict(_tables(top, ()))
    homes = [place for place, table in tables.items() if key in table.model_fields]
    homes.sort(key=len)
    nearest = difflib.get_close_matches(key, tables[here].model_fields, n=1, cutoff=0)[0]
    advice = f"the nearest is {nearest!r}"
    if not homes:
        return advice
    home = f"under {'.'.join(homes[0])}" if homes[0] else "at the top, before any table"
    return f"it belongs {home}, and here {advice}"


def _tables(kind: Any, place: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], type[Table]]]:
    if isinstance(kind, type) and issubclass(kind, Table):
        yield place, kind
        for name, field in kind.model_fields.items():
            yield from _tables(field.annotation, (*place, name))
    for inner in get_args(kind):
        yield from _tables(inner, place)


def _line_of(text: str, path: Sequence[int | str]) -> int | None:
    """tomllib keeps no positions, so each use of the key gets its line's number added to it."""
    keys = [index for index, part in enumerate(path) if isinstance(part, str)]
    if not keys:
        return None
    key = str(path[keys[-1]])
    spelling = re.escape(key).replace("_", "[-_]")
    word = re.compile(rf"(?<![\w-]){spelling}(?![\w-])", re.IGNORECASE)
    lines = enumerate(text.split("\n"), start=1)
    marked = "\n".join(word.sub(rf"\g<0>{_LINE_MARK}{number}", line) for number, line in lines)
    try:
        table: Any = parse(marked)
        for part in path[: keys[-1]]:
            table = table if isinstance(part, int) and isinstance(table, dict) else table[part]
        found = [int(name.rpartition("_")[2]) for name in table if key + _LINE_MARK in name]
    except (Mistakes, LookupError, TypeError, ValueError):
        found = []
    entry = path[-1] if isinstance(path[-1], int) and len(found) > 1 else 0
    if not found and keys[:-1]:
        return _line_of(text, path[: keys[-2] + 1])
    return found[min(entry, len(found) - 1)] if found else None

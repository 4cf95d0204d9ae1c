"""The errors in what g++, nvcc and the linker print, without the noise around them."""

import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import PurePosixPath

from kettle.build.outcome import CompilerError
from kettle.build.spec import UNIT_NAME

_PLACE = r"(?P<file>[^\s:(][^:(]*)(?::(?P<line>\d+)(?::\d+)?|\((?P<nvcc_line>\d+)\)): +"
_PLACED = re.compile(
    _PLACE
    + r"(?:(?P<kind>(?:fatal |catastrophic )?error|warning|note|remark)[ #\dD-]*: )?(?P<text>.*)"
)
_UNPLACED = re.compile(
    r"(?:ptxas|nvcc|nvlink|cc1plus|[\w-]*[cg]\+\+|gcc|<command-line>)\b.*?(?:error|fatal) *: +(.*)"
)
_INCLUDED = re.compile(r"(?:In file included| +) from (?P<file>[^:]+):(?P<line>\d+)")
_INSTANTIATED = re.compile(r"at line (?P<line>\d+)(?: of (?P<file>\S+))?\s*$")
_NVCC_DETAIL = re.compile(r" +((?:argument|operand|object) types? (?:are|is): .*)")
_LINK_FAILURE = re.compile(
    r"((?:multiple definition of|cannot find|unrecognized) [^;:]*(?:::[^;:]*)*)"
)
_UNDEFINED = re.compile(r"undefined reference to [`'](.*)'")
_MAX_MESSAGE_CHARS, _MAX_OVERLOADS = 400, 3


def compile_errors(output: str) -> list[CompilerError]:
    """In the order printed. Never empty: a failure that cannot be read gives its last line."""
    errors = [_error(before, lines) for before, lines in _reports(output.splitlines())]
    last = output.strip().rpartition("\n")[2] or "the compiler failed without a message"
    return errors or [CompilerError(message=_tidy(last))]


def link_errors(output: str) -> list[CompilerError]:
    found = dict.fromkeys(_LINK_FAILURE.findall(output))
    return [CompilerError(message=_tidy(text)) for text in found] or compile_errors(output)


def undefined_symbols(output: str) -> list[str]:
    return list(dict.fromkeys(_UNDEFINED.findall(output)))


def _reports(lines: Iterable[str]) -> Iterator[tuple[list[str], list[str]]]:
    """For each error: the lines that lead up to it, and its own with those that explain it."""
    before: list[str] = []
    report: tuple[list[str], list[str]] | None = None
    for line in lines:
        placed = _PLACED.match(line)
        kind = (placed and placed["kind"]) or ("error" if _UNPLACED.match(line) else "")
        if kind.endswith(("error", "warning", "remark")):
            if report:
                yield report
            report = (before, [line]) if kind.endswith("error") else None
            before = []
        elif kind == "note" or (line.startswith(" ") and not _INCLUDED.match(line)):
            if report:
                report[1].append(line)
        else:
            before.append(line)
    if report:
        yield report


def _error(before: Sequence[str], lines: Sequence[str]) -> CompilerError:
    placed = _PLACED.match(lines[0])
    unplaced = _UNPLACED.match(lines[0])
    text = placed["text"] if placed else unplaced[1] if unplaced else lines[0]
    file, line = next(filter(_in_unit, _places(before, lines)), (None, None))
    in_header = bool(placed and not UNIT_NAME.fullmatch(PurePosixPath(placed["file"]).name))
    message = _tidy(text + _details(text, lines[1:]))
    return CompilerError(message=message, file=file, line=line, in_header=in_header)


def _places(before: Sequence[str], lines: Sequence[str]) -> Iterator[tuple[str, int]]:
    """Where the error may be charged, best first: a macro's use, the spot, what led there."""
    expansions = [line for line in reversed(lines) if "note: in expansion of macro" in line]
    leads = [line for line in before if "required from" in line]
    for line in [*expansions, lines[0], *leads]:
        if placed := _PLACED.match(line):
            yield PurePosixPath(placed["file"]).name, int(placed["line"] or placed["nvcc_line"])
    for found in filter(None, [*map(_INSTANTIATED.search, lines), *map(_INCLUDED.match, before)]):
        yield PurePosixPath(found["file"] or "").name, int(found["line"])


def _in_unit(place: tuple[str, int]) -> bool:
    return bool(UNIT_NAME.fullmatch(place[0]))


def _details(text: str, notes: Sequence[str]) -> str:
    for found in filter(None, map(_NVCC_DETAIL.match, notes)):
        return f" ({found[1]})"
    joined = "\n".join(notes)
    overloads = list(dict.fromkeys(re.findall(r"note: candidate(?: \d+)?: '(.*)'", joined)))
    if not overloads or not text.startswith(("no matching function", "call of overloaded")):
        return ""
    more = len(overloads) - _MAX_OVERLOADS
    shown = " or ".join(overloads[:_MAX_OVERLOADS])
    return f"; it is declared as {shown}" + (f", and {more} more" if more > 0 else "")


def _tidy(text: str) -> str:
    text = re.sub(r"(?<![\w.])/(?:[\w.+-]+/)+", "", text)
    text = re.sub(r" \{aka '[^{}]*'\}| \[-[\w=+-]+\]", "", text).replace("std::__cxx11::", "std::")
    text = " ".join(text.split())
    return text if len(text) <= _MAX_MESSAGE_CHARS else text[: _MAX_MESSAGE_CHARS - 3] + "..."

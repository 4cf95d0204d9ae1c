"""From a line of a translation unit back to the line of the candidate file that wrote it."""

import functools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath

from kettle.build.own_headers import origin
from kettle.build.spec import ExtensionSpec

_LITERAL = re.compile(
    r"""\#[^\n]*
    | (?P<prefix>\b[rRbBuUfF]{1,2})?
      (?: (?P<long>\"\"\"|''') (?P<block>(?:\\.|[^\\])*?) (?P=long)
        | (?P<short>["']) (?P<text>(?:\\.|[^\\\n])*?) (?P=short) )""",
    re.VERBOSE | re.DOTALL,
)
_ESCAPE_OR_BREAK = re.compile(r"(\\.|\n)", re.DOTALL)
_ESCAPES = {"\\\\": "\\", "\\'": "'", '\\"': '"', "\\t": "\t", "\\r": "", "\\\n": ""}
_BINDING = re.compile(r'm\.def\("([^"]*)"')
_REACH_LINES = 50


@dataclass(frozen=True)
class _Piece:
    """One line of the text that a Python string literal stands for."""

    text: str
    line: int


def candidate_line(spec: ExtensionSpec, candidate_source: str, file: str, line: int) -> int | None:
    """The candidate's line for `file:line`, as a compiler, profiler or sanitizer reports it."""
    lines = _unit_lines(spec, file)
    if not 0 < line <= len(lines):
        return None
    pieces = _pieces(candidate_source)
    wanted = [_squeeze(text) for text in lines]
    index = line - 1
    bound = _BINDING.match(lines[index])
    if bound and bound[1] in (spec.functions or {}):
        return next((piece.line for piece in reversed(pieces) if piece.text == bound[1]), None)
    found = _best_match(pieces, wanted, index)
    if origin(lines, line) and not _mostly_in(pieces, wanted, index):
        return None
    if found is None:
        found = _resembling(pieces, wanted, index)
    return None if found is None else pieces[found].line


def file_line(spec: ExtensionSpec, file: str, line: int) -> str | None:
    """Such as `kernel.cu:12`, where the line was read from one of the candidate's files."""
    return origin(_unit_lines(spec, file), line)


def unit_line(spec: ExtensionSpec, file: str, line: int) -> str | None:
    """The text that the compiler saw at `file:line`."""
    lines = _unit_lines(spec, file)
    return lines[line - 1] if 0 < line <= len(lines) else None


def _unit_lines(spec: ExtensionSpec, file: str) -> list[str]:
    text = spec.files().get(PurePosixPath(file).name)
    return [] if text is None else text.split("\n")


def _mostly_in(pieces: Sequence[_Piece], wanted: Sequence[str], index: int) -> bool:
    """Whether the candidate wrote this part of a file itself, as against finding it on disk."""
    near = [text for text in wanted[max(0, index - 3) : index + 4] if len(text) > 2]
    near = [text for text in near if not text.startswith("//kettle:")]
    return 2 * len({piece.text for piece in pieces}.intersection(near)) > len(set(near))


def _best_match(pieces: Sequence[_Piece], wanted: Sequence[str], index: int) -> int | None:
    """Of the pieces equal to the line, the one whose neighbours agree best with the line's."""
    equal = [at for at, piece in enumerate(pieces) if piece.text == wanted[index]]
    return max(equal, key=lambda at: _agreement(pieces, wanted, index, at), default=None)


def _agreement(pieces: Sequence[_Piece], wanted: Sequence[str], index: int, at: int) -> float:
    before, after = min(index, at), min(len(wanted) - index, len(pieces) - at)
    return sum(
        1 / (1 + abs(step))
        for step in range(-before, after)
        if pieces[at + step].text == wanted[index + step]
    )


def _resembling(pieces: Sequence[_Piece], wanted: Sequence[str], index: int) -> int | None:
    """For a line that was formatted or joined: the piece that shares most of its two ends."""
    shared = [_shared_ends(piece.text, wanted[index]) for piece in pieces]
    near = _by_neighbour(pieces, wanted, index)
    if near is not None and shared[near] > 0:
        return near
    enough = [at for at, count in enumerate(shared) if 2 * count > len(wanted[index])]
    return max(enough, key=shared.__getitem__, default=near)


def _by_neighbour(pieces: Sequence[_Piece], wanted: Sequence[str], index: int) -> int | None:
    for distance in range(1, _REACH_LINES):
        for other in (index - distance, index + distance):
            if 0 <= other < len(wanted) and len(wanted[other]) > 2:
                at = _best_match(pieces, wanted, other)
                if at is not None and 0 <= at + index - other < len(pieces):
                    return at + index - other
    return None


def _shared_ends(left: str, right: str) -> int:
    def run(a: str, b: str) -> int:
        pairs = enumerate(zip(a, b, strict=False))
        return next((at for at, (x, y) in pairs if x != y), min(len(a), len(b)))

    return min(run(left, right) + run(left[::-1], right[::-1]), len(left), len(right))


def _squeeze(text: str) -> str:
    """Without white space, which `dedent` changes, or the doubled braces of a format string."""
    return re.sub(r"([{}])\1+", r"\1", "".join(text.split()))


@functools.lru_cache(maxsize=8)
def _pieces(source: str) -> list[_Piece]:
    source = re.sub(r"\r\n?", "\n", source)
    pieces: list[_Piece] = []
    line, position = 1, 0
    for found in _LITERAL.finditer(source):
        line += source.count("\n", position, found.start())
        position = found.start()
        if found["long"] or found["short"]:
            raw = "r" in (found["prefix"] or "").lower()
            pieces += _literal_pieces(found["block"] or found["text"] or "", line, raw)
    return pieces


def _literal_pieces(body: str, line: int, raw: bool) -> Iterator[_Piece]:
    text, start = "", line
    for part in re.split(r"(\n)", body) if raw else _ESCAPE_OR_BREAK.split(body):
        if not text.strip():
            start = line
        if part == "\n" or (part == "\\n" and not raw):
            yield _Piece(_squeeze(text), start)
            text = ""
        else:
            text += part if raw else _ESCAPES.get(part, part)
        line += part.endswith("\n")
    if text or not body.endswith("\\n"):
        yield _Piece(_squeeze(text), start)

"""A source with the candidate's own headers written into it, so that it builds anywhere.

This runs in the candidate's process. The builder then gets text alone: its cache key covers the
headers, and does not depend on the temporary folder that they were written to.
"""

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from kettle.build.tokens import Directive, scan

MAX_SOURCE_CHARS = 16 << 20
# An include folder with one of these holds a library, whose headers stay where they are.
_LIBRARY_MARKS = (
    *("cutlass/cutlass.h", "cutlass/util", "cute/tensor.hpp", "cub/cub.cuh", "ATen/ATen.h"),
    *("torch/all.h", "pybind11/pybind11.h", "Python.h", "stdio.h", "cuda.h", "cublas_v2.h"),
    *("cudnn.h", "cusparse.h", "cusolverDn.h", "curand.h", "cufft.h", "Eigen", "boost"),
)
_ORIGIN = re.compile(r"// kettle: line (\d+) of (.*)")


def is_library(folder: str) -> bool:
    return any(os.path.exists(f"{folder}/{mark}") for mark in _LIBRARY_MARKS)


def origin(lines: Sequence[str], line: int) -> str | None:
    """Such as `kernel.cuh:12`, for a line of a source that was read from a file."""
    for at in reversed(range(min(line - 1, len(lines)))):
        if found := _ORIGIN.fullmatch(lines[at]):
            return f"{found[2]}:{int(found[1]) + line - at - 2}" if found[2] else None
    return None


class HeaderInliner:
    """Finds headers as a compiler does: beside the file that asks, then in the include folders."""

    def __init__(self, include_paths: Sequence[str]) -> None:
        self._given = [Path(path) for path in include_paths]
        self._libraries = [Path(path) for path in include_paths if is_library(path)]
        self._still_searched: list[Path] = []
        self._done: set[Path] = set()
        self._guards: dict[Path, str] = {}
        self._chars = 0

    @property
    def include_paths(self) -> list[str]:
        """The folders that the compiler must still search."""
        return [str(each) for each in dict.fromkeys([*self._still_searched, *self._libraries])]

    def read(self, path: Path) -> str:
        return f"// kettle: line 1 of {_name(path)}\n{self.inline(_read(path), path)}"

    def inline(self, text: str, path: Path | None, named: bool = True) -> str:
        """One translation unit. `path` is where the compiler would have found it."""
        self._done, self._chars = set(), 0
        name = _name(path) if path and named else ""
        return "".join(self._expand(text, path, name, (), conditional=False))

    def _expand(
        self, text: str, path: Path | None, name: str, reading: Sequence[Path], conditional: bool
    ) -> Iterator[str]:
        self._chars += len(text)
        if self._chars > MAX_SOURCE_CHARS:
            raise ValueError(f"a source and its own headers pass {MAX_SOURCE_CHARS >> 20} MiB")
        if not (path or self._given):
            yield text
            return
        directives = scan(text)[1]
        has_guard = bool(reading) and _has_guard(directives)
        if path and reading and not conditional and (has_guard or any(map(_is_once, directives))):
            self._done.add(path)
        position, depth = 0, -has_guard
        for each in directives:
            depth += each.kind.startswith("if") - (each.kind == "endif")
            if _is_computed(each):
                self._still_searched += [*([path.parent] if path else []), *self._given]
            header = self._find(each, path)
            if header is None and not (reading and _is_once(each)):
                continue
            yield text[position : each.tokens[0].start]
            position = each.tokens[-1].end
            if header and header not in self._done and header not in reading:
                yield from self._include(header, reading, conditional or depth > 0)
                line = text.count("\n", 0, position) + 1
                yield f"\n// kettle: line {line} of {name}\n"
        yield text[position:]

    def _include(self, header: Path, reading: Sequence[Path], conditional: bool) -> Iterator[str]:
        text = _read(header)
        once = any(map(_is_once, scan(text)[1]))
        guard = self._guards.setdefault(header, f"INCLUDED_ONCE_{len(self._guards)}_")
        if once:
            yield f"\n#ifndef {guard}\n#define {guard}"
        yield f"\n// kettle: line 1 of {_name(header)}\n"
        yield from self._expand(text, header, _name(header), [*reading, header], conditional)
        if once:
            yield "\n#endif"

    def _find(self, directive: Directive, asker: Path | None) -> Path | None:
        if not directive.header:
            return None
        beside = [asker.parent] if asker and directive.tokens[2].text.startswith('"') else []
        for folder in [*beside, *self._given]:
            if os.path.isfile(found := folder / directive.header):
                return None if folder in self._libraries else found.resolve()
        return None


def _read(path: Path) -> str:
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        return file.read(MAX_SOURCE_CHARS + 1)


def _name(path: Path) -> str:
    return re.sub(r"[^\w.+-]", "_", path.name)


def _is_once(directive: Directive) -> bool:
    return [token.text for token in directive.tokens] == ["#", "pragma", "once"]


def _is_computed(directive: Directive) -> bool:
    """Whether only the preprocessor can tell which header is meant, or if it is wanted."""
    texts = [token.text for token in directive.tokens]
    return "__has_include" in texts or bool(directive.header and directive.tokens[2].is_word)


def _has_guard(directives: Sequence[Directive]) -> bool:
    """Whether one `#ifndef X`, followed by `#define X`, spans all the other directives."""
    if len(directives) < 3 or directives[0].kind != "ifndef":
        return False
    depth = 0
    for each in directives[:-1]:
        depth += each.kind.startswith("if") - (each.kind == "endif")
        if depth == 0:
            return False
    return directives[1].macro == directives[0].tokens[-1].text

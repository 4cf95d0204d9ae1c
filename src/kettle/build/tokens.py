"""C++ source as tokens, and edits to it that leave every line where it was."""

import functools
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

_TOKEN = re.compile(
    r"""(?P<comment> //(?:\\\n|[^\n])* | /\*.*?(?:\*/|\Z) )
    | (?P<literal> (?:u8|[uUL])?R"(?P<fence>[^\s()\\]{0,16})\(.*?\)(?P=fence)"
                 | "(?:\\.|[^"\\\n])*" | '(?:\\.|[^'\\\n])*' | \.?\d(?:[eEpP][-+]|'\w|[\w.])* )
    | (?P<word> [^\W\d]\w* )
    | (?P<splice> \\\n )
    | (?P<newline> \n )
    | (?P<mark> <<< | :: | \#\# | -> | [=!<]= | \S )""",
    re.VERBOSE | re.DOTALL,
)
CLOSERS = {"(": ")", "[": "]", "{": "}"}


@dataclass(frozen=True, slots=True)
class Token:
    text: str
    start: int
    is_word: bool

    @property
    def end(self) -> int:
        return self.start + len(self.text)


@dataclass(frozen=True)
class Directive:
    """One preprocessor line. `tokens` starts with its `#`."""

    tokens: Sequence[Token]

    @property
    def kind(self) -> str:
        return self.tokens[1].text if len(self.tokens) > 1 else ""

    @property
    def header(self) -> str | None:
        if self.kind != "include":
            return None
        return "".join(token.text for token in self.tokens[2:]).strip('<>"')

    @property
    def macro(self) -> str | None:
        return self.tokens[2].text if self.kind == "define" and len(self.tokens) > 2 else None


@dataclass(frozen=True)
class Edit:
    """Put `text`, which has no line break, in the place of source[start:end]."""

    start: int
    end: int
    text: str = ""


@functools.lru_cache(maxsize=16)
def scan(source: str) -> tuple[Sequence[Token], Sequence[Directive]]:
    """The tokens of the code, and apart from them the preprocessor's lines."""
    code: list[Token] = []
    directives: list[Directive] = []
    into, line_is_empty = code, True
    for found in _TOKEN.finditer(source):
        if found.lastgroup == "newline":
            into, line_is_empty = code, True
        elif found.lastgroup not in ("comment", "splice"):
            if line_is_empty and found[0] == "#":
                into = []
                directives.append(Directive(into))
            into.append(Token(found[0], found.start(), found.lastgroup == "word"))
            line_is_empty = False
    return code, directives


def words(tokens: Iterable[Token]) -> set[str]:
    return {token.text for token in tokens if token.is_word}


def all_tokens(source: str) -> list[Token]:
    """The code's tokens, then those of every directive but `#include`."""
    code, directives = scan(source)
    return [*code, *(token for each in directives if not each.header for token in each.tokens)]


def closing(tokens: Sequence[Token], at: int) -> int | None:
    """The index of the bracket that closes the one at `at`."""
    opener, depth = tokens[at].text, 0
    for index in range(at, len(tokens)):
        depth += (tokens[index].text == opener) - (tokens[index].text == CLOSERS[opener])
        if depth == 0:
            return index
    return None


def erase(tokens: Iterable[Token]) -> list[Edit]:
    return [Edit(token.start, token.end) for token in tokens]


def apply(source: str, edits: Iterable[Edit]) -> str:
    parts, position = [], 0
    for edit in sorted(edits, key=lambda edit: (edit.start, edit.end)):
        if edit.start >= position:
            breaks = re.findall(r"\\?\n", source[edit.start : edit.end])
            parts += [source[position : edit.start], edit.text, *breaks]
            position = edit.end
    return "".join([*parts, source[position:]])


def included(source: str) -> set[str]:
    return {each.header for each in scan(source)[1] if each.header}


def include_lines(headers: Iterable[str]) -> list[str]:
    return [f"#include <{name}>" for name in headers]


def without_includes(source: str, unwanted: Callable[[str], object]) -> str:
    found = (each for each in scan(source)[1] if each.header and unwanted(each.header))
    return apply(source, [edit for each in found for edit in erase(each.tokens)])


def spell(tokens: Iterable[Token]) -> str:
    """The tokens on one line, with a space wherever the source had a gap."""
    text, end = "", None
    for token in tokens:
        text += token.text if end in (None, token.start) else " " + token.text
        end = token.end
    return text

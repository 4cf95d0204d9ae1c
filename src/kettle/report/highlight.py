"""Colours a candidate as HTML, line by line, with the C++ in its strings as C++.

A lexer library takes some 30 ms for one candidate, which is more than a whole page may. Here each
pattern takes linear time, and the lines that one candidate shares with the last cost nothing.
"""

import builtins
import keyword
import re
from collections.abc import Iterator
from functools import lru_cache

from kettle.record.escaping import showable

_CPP_KEYWORDS = """
    __constant__ __device__ __forceinline__ __global__ __host__ __launch_bounds__ __restrict__
    __shared__ asm auto break case class const const_cast constexpr continue default delete do else
    enum extern false for if inline namespace new nullptr operator private public reinterpret_cast
    return sizeof static static_assert static_cast struct switch template this true typedef
    typename union using volatile while
"""
_CPP_TYPES = """
    __half __half2 __nv_bfloat16 blockDim blockIdx bool char dim3 double float float2 float4 gridDim
    half half2 int int2 int4 int8_t int16_t int32_t int64_t long short signed size_t threadIdx
    uint8_t uint16_t uint32_t uint64_t unsigned void
"""
_WORDS = {
    "python": dict.fromkeys([*dir(builtins), "self"], "t") | dict.fromkeys(keyword.kwlist, "k"),
    "cpp": dict.fromkeys(_CPP_TYPES.split(), "t") | dict.fromkeys(_CPP_KEYWORDS.split(), "k"),
}
# They run on escaped text. A group's name is its CSS class, and a string may lack its end.
_COMMON = r"""
    (?P<word>[A-Za-z_]\w*+) | (?P<n>\d[\w.]*+) | &\w+;
    | (?P<s>"(?:[^"\\]|\\.?)*+"? | '(?:[^'\\]|\\.?)*+'?)
"""
_TOKENS = {
    "python": re.compile(
        r"(?P<f>(?<=def\ )\w+ | (?<=class\ )\w+ | @[\w.]+) | (?P<c>\#.*) |" + _COMMON, re.VERBOSE
    ),
    "cpp": re.compile(_COMMON + r"| (?P<c>//.*) | (?P<k>\#\w+)", re.VERBOSE),
}
_LONG_QUOTE = re.compile("\"\"\"|'''")
_BLOCK_COMMENT = re.compile(r"(/\*.*?(?:\*/|\Z))", re.DOTALL)
_CPP = re.compile(r"#include|__global__|torch::|at::Tensor")


def highlight(source: str) -> list[str]:
    """Each line is whole HTML, in which all of the source is escaped."""
    text = showable(source).removesuffix("\n")
    text = text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    parts = ("\n".join([_line(k, line) for line in part.split("\n")]) for k, part in _parts(text))
    return "".join(parts).split("\n")


def _parts(text: str) -> Iterator[tuple[str, str]]:
    """Cuts at all that can span lines. A part has a language, or else one class for all of it."""
    position = 0
    while opening := _LONG_QUOTE.search(text, position):
        yield "python", text[position : opening.start()]
        end = text.find(opening[0], opening.end())
        body = text[opening.end() : end if end >= 0 else None]
        yield "s", opening[0]
        if _CPP.search(body):
            for index, part in enumerate(_BLOCK_COMMENT.split(body)):
                yield "c" if index % 2 else "cpp", part
        else:
            yield "s", body
        if end < 0:
            return
        yield "s", opening[0]
        position = end + 3
    yield "python", text[position:]


@lru_cache(maxsize=2048)
def _line(kind: str, text: str) -> str:
    if kind not in _TOKENS:
        return f"<span class={kind}>{text}</span>" if text else ""
    words = _WORDS[kind]

    def coloured(match: re.Match[str]) -> str:
        style = words.get(match[0]) if match.lastgroup == "word" else match.lastgroup
        return f"<span class={style}>{match[0]}</span>" if style else match[0]

    return _TOKENS[kind].sub(coloured, text)

"""Which of torch's headers a source needs: a small core, all of ATen, or everything."""

import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path

from kettle.build.tokens import all_tokens, include_lines, included, spell, without_includes, words

_WITH_PYBIND = frozenset({"torch/extension.h", "torch/torch.h", "pybind11/pybind11.h"})
_TORCH_UMBRELLAS = frozenset({"torch/extension.h", "torch/torch.h", "torch/types.h", "torch/all.h"})
_UMBRELLAS = frozenset({*_TORCH_UMBRELLAS, "ATen/ATen.h"})
_STOOD_IN_FOR = frozenset({*_UMBRELLAS, *_WITH_PYBIND, "pybind11/stl.h", "ATen/Functions.h"})
_PYBIND_HEADER = re.compile(r"pybind11/.*|Python\.h|torch/(python\.h|csrc/.*(pybind|python).*)")
_FULL_API = re.compile(
    r"\b(?:py|pybind11) ?:: ?(?!arg\b|module_? ?&)\w+|\bPy(?:Object|_\w+|[A-Z][a-z]+_\w+)\b"
    r"|\btorch ?:: ?(?:nn|jit|optim)\b"
)
_ATEN_HEADER = re.compile(r"torch/(?!cuda\.h|version\.h|library\.h).*")
_ATEN_API = re.compile(
    r"\btorch ?:: ?(?:autograd|fft)\b|\bindexing\b|\.index(?:_put_)? ?\( ?\{"
    r"|\brequires_grad ?\((?! ?\))|(?:::|namespace torch\b.*\b) ?tensor ?[({]"
)
_MODULE_TYPE = re.compile(r"\b(?:py|pybind11) ?:: ?module")
_BOUND_NAME = re.compile(r'\. ?def ?\( ?("\w+")')
_OPERATOR_NAME = re.compile(r"(?<![.\w])(?<!->)(?<!std::)([a-z_]\w*)(?= ?\()|:: ?([a-z_]\w*)")
_VARIANT = re.compile(r"(_symint)?(_outf?|_)?$")
_IN_OPERATORS = "KETTLE_IN_OPERATOR_HEADERS"
_BY_USE = {
    "ATen/core/IListRef.h": r"cat(_outf?)?",
    "ATen/core/List.h": r"List",
    "torch/library.h": r"TORCH_LIBRARY\w*",
    "ATen/Context.h": r"globalContext|manual_seed|hasCUDA|NoTF32Guard",
    "ATen/TensorUtils.h": r"TensorArg|check(Same|All|Contiguous|Dim|Scalar)\w*",
    "c10/util/Logging.h": r"D?CHECK(_(EQ|NE|L[ET]|G[ET]))?|TORCH_CHECK_(EQ|NE|L[ET]|G[ET])",
}
# This one brings cuBLAS, cuSPARSE and cuSOLVER, and most sources want only the current stream.
CUDA_CONTEXT = "ATen/cuda/CUDAContext.h"
_IN_CONTEXT = re.compile(
    r"(?i:cublas|cusparse|cusolver)\w*|get\w*(Properties|Handle|Allocator|GPUs)|warp_size"
    r"|is_available|canDeviceAccessPeer|cu\w*Complex|CUDA_[RC]_\w+|cudaDataType\w*"
)


def uses_torch(source: str) -> bool:
    return any(name.startswith(("torch/", "ATen/")) for name in included(source))


def has_umbrella(source: str) -> bool:
    """Whether it includes all of ATen. A source that picks its headers has little to gain."""
    return bool(included(source) & _UMBRELLAS)


def needs_everything(source: str) -> str | None:
    """Why only the real torch/extension.h can serve, where that shows without compiling."""
    if found := [each for each in included(source) - _STOOD_IN_FOR if _PYBIND_HEADER.match(each)]:
        return f"the source includes {min(found)}"
    code = spell(all_tokens(source))
    if used := _FULL_API.search(code):
        return f"the source uses {used[0]}"
    if max(Counter(_BOUND_NAME.findall(code)).values(), default=0) > 1:
        return "one name is bound to several overloads"
    return None


def shares_real_module(source: str, sources: Iterable[str]) -> str | None:
    """A file that passes the module to another must have the same type for it."""
    passes = _MODULE_TYPE.search(spell(all_tokens(source)))
    return next(filter(None, map(needs_everything, sources)), None) if passes else None


def needs_aten(source: str) -> bool:
    """Whether the core would not compile it, or would give it another meaning."""
    by_header = any(map(_ATEN_HEADER.fullmatch, included(source) - _STOOD_IN_FOR))
    return by_header or bool(_ATEN_API.search(spell(all_tokens(source))))


def with_aten(source: str) -> tuple[list[str], str]:
    """The lines to put after `aten.h`, and the source without the includes that they replace."""
    lines = include_lines(["module.h"] if included(source) & _WITH_PYBIND else [])
    return lines, without_includes(source, _STOOD_IN_FOR.__contains__)


def with_core(source: str, torch_root: Path) -> tuple[list[str], str]:
    """The lines to put after `core.h`, and the source without the includes that they replace."""
    asked, tokens = included(source), all_tokens(source)
    used = words(tokens)
    headers = [name for name, use in _BY_USE.items() if any(map(re.compile(use).fullmatch, used))]
    operators = include_lines(_operator_headers(spell(tokens), torch_root / "include"))
    replaced = set(_STOOD_IN_FOR)
    if CUDA_CONTEXT in asked and not any(map(_IN_CONTEXT.fullmatch, used)):
        replaced.add(CUDA_CONTEXT)
        headers += ["c10/cuda/CUDAStream.h", "cuda_context.h"]
    if asked & _TORCH_UMBRELLAS:
        headers.append("torch_names.h")
    if asked & _WITH_PYBIND:
        headers.append("module.h")
    lines = [f"#define {_IN_OPERATORS}", *operators, f"#undef {_IN_OPERATORS}"]
    return [*lines, *include_lines(headers)], without_includes(source, replaced.__contains__)


def _operator_headers(code: str, folder: Path) -> Iterator[str]:
    """An unqualified call may reach ATen too, by its argument's namespace."""
    names = {called or qualified for called, qualified in _OPERATOR_NAME.findall(code)}
    for name in sorted(names | {_VARIANT.sub("", name) for name in names}):
        if name != "tensor" and os.path.isfile(folder / (header := f"ATen/ops/{name}.h")):
            yield header

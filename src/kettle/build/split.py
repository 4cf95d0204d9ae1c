"""One CUDA source as two: device code for nvcc without torch, and host code for g++.

Both keep the lines of the original, so errors and line tables need no correction.
"""

import bisect
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from enum import Flag, auto
from pathlib import Path

from kettle.build import device_headers
from kettle.build.declarations import Declaration, declarations
from kettle.build.launches import launches
from kettle.build.outcome import Declined
from kettle.build.tokens import Directive, Edit, Token, apply, erase, scan, spell, words

_DEVICE_MEMORY = frozenset({"__device__", "__constant__", "__shared__"})
_DEVICE_LIBRARIES = frozenset({"cub", "thrust", "cooperative_groups", "nvcuda", "cute", "cutlass"})
_UNSPLITTABLE = frozenset({"__managed__", "__CUDA_ARCH_LIST__", "__CUDACC_VER_MAJOR__"})
_NVCC_MACROS = frozenset({"__CUDACC__", "__NVCC__"})
_NO_STORAGE = frozenset(
    {"const", "constexpr", "struct", "class", "union", "enum", "typedef", "using", "namespace"}
)
_TYPES = frozenset({"struct", "class", "typedef", "using"})
_ALREADY_INLINE = frozenset({"inline", "__inline__", "__forceinline__", "static", "constexpr"})


class Half(Flag):
    HOST = auto()
    DEVICE = auto()
    BOTH = HOST | DEVICE


@dataclass(frozen=True)
class Split:
    host: str
    device: str
    kernels: frozenset[str]
    template_kernels: frozenset[str]
    """Their instances are known only once the host side is compiled."""
    host_only: frozenset[str]
    device_only: frozenset[str]
    """Names that only one side declares: an error about one may be the split's doing."""
    host_lost_headers: bool


def split(source: str, file: str = "cuda.cu", alone: bool = True) -> Split:
    """Raises Declined where the two halves might not mean what the whole does.

    `alone` is whether it is the extension's only CUDA file.
    """
    code, directives = scan(source)
    parts = list(declarations(code))
    macros = {each.macro: words(each.tokens[3:]) for each in directives if each.macro}
    placed = list(zip(parts, _sides(parts, macros), strict=True))
    kernels = [part for part in parts if _is_kernel(part)]
    names = frozenset(name for part in kernels for name in part.names)
    host_code = [part for part, side in placed if side == Half.HOST]
    _check_splittable(code, directives, macros)
    _check_host_code(host_code, names)
    device_types = (p for p, side in placed if side == Half.DEVICE and p.specifiers & _TYPES)
    _check_unused(host_code, {name for part in device_types for name in part.names})
    if not alone and any("static" in part.specifiers for part in kernels):
        raise Declined("a static kernel may share its name with one in another file")
    shared = [*_unique_namespaces(code, file), *_external_kernels(kernels)]
    host_edits, device_edits = _edits(placed, macros)
    host_edits += [*_host_directives(directives), *_orphans(directives, code, host_edits)]
    device_edits += _orphans(directives, code, device_edits)
    host = apply(source, [*shared, *host_edits])
    return Split(
        host=_rewrite_launches(host),
        device=device_headers.trim(apply(source, [*shared, *device_edits])),
        kernels=names,
        host_lost_headers=any(device_headers.is_for_nvcc(each.header or "") for each in directives),
        template_kernels=frozenset(n for part in kernels if part.is_template for n in part.names),
        host_only=frozenset(name for part in host_code for name in part.names),
        device_only=frozenset(
            n for part, side in placed if side == Half.DEVICE for n in part.names
        ),
    )


def _is_kernel(part: Declaration) -> bool:
    return part.is_function and "__global__" in part.specifiers


def _expanded(names: set[str], macros: dict[str, set[str]]) -> set[str]:
    """The names, and all that their macros bring in."""
    found, pending = set(names), list(names)
    while pending:
        new = macros.get(pending.pop(), set()) - found
        found |= new
        pending += new
    return found


def _sides(parts: Sequence[Declaration], macros: dict[str, set[str]]) -> Iterator[Half]:
    """A type or constant goes to both sides, unless it needs something that only one has."""
    only = {Half.HOST: set[str](), Half.DEVICE: set(_DEVICE_LIBRARIES)}
    for part in parts:
        side = _declared_side(part, _expanded(part.specifiers, macros))
        if side is None:
            side = _side_by_needs(part, only)
        if side != Half.BOTH and not part.is_function:
            only[side] |= part.names
        yield side


def _declared_side(part: Declaration, specifiers: set[str]) -> Half | None:
    if "__global__" in specifiers or "C10_HOST_DEVICE" in specifiers:
        return Half.BOTH
    if specifiers & {*_DEVICE_MEMORY, "C10_DEVICE"}:
        callable_on_host = part.is_function and specifiers & {"__host__", "constexpr"}
        return Half.BOTH if callable_on_host else Half.DEVICE
    if part.is_function:
        return None if specifiers & {"constexpr", "consteval", "typedef"} else Half.HOST
    return None if specifiers & {*_NO_STORAGE, "static_assert"} else Half.HOST


def _side_by_needs(part: Declaration, only: dict[Half, set[str]]) -> Half:
    if part.words & only[Half.DEVICE]:
        return Half.DEVICE
    if "__device__" in part.words:
        return Half.BOTH
    for_host = part.words & only[Half.HOST] or device_headers.needs_host(part.tokens)
    return Half.HOST if for_host or any(launches(part.tokens)) else Half.BOTH


def _check_splittable(
    code: Sequence[Token], directives: Sequence[Directive], macros: dict[str, set[str]]
) -> None:
    used = words(code) | words(token for each in directives for token in each.tokens)
    if found := used & _UNSPLITTABLE:
        raise Declined(f"the source uses {min(found)}")
    if any("__global__" in body for body in macros.values()):
        raise Declined("a macro defines a kernel")
    for each in directives:
        if each.macro and "__device__" in macros[each.macro] and "{" in spell(each.tokens):
            raise Declined("a macro defines device code")
        tested = words(each.tokens) if each.kind.startswith(("if", "elif")) else set()
        if any(name.startswith(("TORCH_", "AT_", "C10_")) for name in tested):
            raise Declined("a conditional tests one of torch's macros")


def _check_host_code(parts: Sequence[Declaration], kernels: frozenset[str]) -> None:
    functions = {name for part in parts if part.is_function for name in part.names}
    if both := functions & kernels:
        raise Declined(f"{min(both)} is both a kernel and a host function")
    for part in parts:
        if found := part.words & {*_DEVICE_LIBRARIES, *_DEVICE_MEMORY, "__global__"}:
            raise Declined(f"host code uses {min(found)}")
        # g++ would accept these two mistakes, which nvcc refuses.
        if any(launch.kernel[-1].text in functions for launch in launches(part.tokens)):
            raise Declined("a host function is launched")
        if called := next(_called(part.tokens, kernels), None):
            raise Declined(f"the kernel {called} is called without a launch configuration")


def _check_unused(host_code: Sequence[Declaration], device_types: set[str]) -> None:
    """CUTLASS's launches, and the functions under its macros, are nvcc's to read."""
    used = {word for part in host_code for word in part.words}
    if found := [w for w in used if w in device_types or w.startswith(("CUTLASS_", "CUTE_"))]:
        raise Declined(f"host code uses {min(found)}")


def _called(tokens: Sequence[Token], kernels: frozenset[str]) -> Iterator[str]:
    for at, token in enumerate(tokens):
        if token.text in kernels:
            depth = 0
            for following in tokens[at + 1 :]:
                if depth == 0 and following.text != "<":
                    if following.text == "(":
                        yield token.text
                    break
                depth += (following.text == "<") - (following.text == ">")


def _unique_namespaces(code: Sequence[Token], file: str) -> Iterator[Edit]:
    """What an unnamed namespace holds could not be linked from the other side."""
    for token, following in zip(code, code[1:], strict=False):  # noqa: RUF007
        if (token.text, following.text) == ("namespace", "{"):
            yield Edit(token.start, token.end, f"inline namespace unnamed_{Path(file).stem}")


def _external_kernels(kernels: Iterable[Declaration]) -> Iterator[Edit]:
    for part in kernels:
        outline = [part.tokens[at] for at in part.outline]
        yield from erase(token for token in outline if token.text in ("static", "inline"))


def _edits(
    placed: Sequence[tuple[Declaration, Half]], macros: dict[str, set[str]]
) -> tuple[list[Edit], list[Edit]]:
    host: list[Edit] = []
    device: list[Edit] = []
    on_host = _expanded(
        {w for part, side in placed if side == Half.HOST for w in part.words}, macros
    )
    for part, side in placed:
        if side == Half.HOST:
            device += erase(part.tokens)
        elif side == Half.BOTH:
            host += _without_device_bodies(part, macros)
            device += _inlined(part)
        elif not part.is_function and part.specifiers & _DEVICE_MEMORY and part.names & on_host:
            for_host, for_device = _shared_variables(part)
            host += for_host
            device += for_device
        else:
            host += erase(part.tokens)
    return host, device


def _without_device_bodies(part: Declaration, macros: dict[str, set[str]]) -> list[Edit]:
    if _is_kernel(part) and part.is_template and part.tokens[1].text != "<":
        return erase(part.tokens)
    side = _declared_side(part, _expanded(part.specifiers, macros))
    if part.body is not None and (_is_kernel(part) or side == Half.DEVICE):
        first, *rest = part.tokens[part.body :]
        return [Edit(first.start, first.end, ";"), *erase(rest)]
    return [edit for member in part.members() for edit in _without_device_bodies(member, macros)]


def _inlined(part: Declaration) -> list[Edit]:
    """A `__host__ __device__` function is now defined twice, which only an inline one may be."""
    if part.body is None or _is_kernel(part) or part.specifiers & _ALREADY_INLINE:
        return []
    outline = (part.tokens[at] for at in part.outline)
    marks = [token for token in outline if token.text in ("__device__", "C10_HOST_DEVICE")]
    return [Edit(token.start, token.end, f"inline {token.text}") for token in marks[:1]]


def _shared_variables(part: Declaration) -> tuple[list[Edit], list[Edit]]:
    """The runtime knows a device variable by the address of its twin in nvcc's object file.

    That twin is private, so the device side hands out its address, and the host side has a
    reference of the same name and type.
    """
    if part.is_template or "constexpr" in part.specifiers or "[]" in spell(part.tokens):
        raise Declined(f"host code uses the device variable {min(part.names)}")
    outline = [part.tokens[at] for at in part.outline]
    value = next((token.start for token in outline if token.text == "="), None)
    if value is not None and len(part.names) > 1:
        raise Declined(f"host code uses the device variable {min(part.names)}")
    dropped = {*_DEVICE_MEMORY, "static", "extern", ";"}
    kept = (t for t in part.tokens if t.text not in dropped and (value is None or t.start < value))
    first, last = part.tokens[0], part.tokens[-1]
    shape = f"kettle_shape_{first.start}"
    host, device = f"struct {shape} {{ {spell(kept)}; }};", ";"
    for name in sorted(part.names):
        address = f"kettle_address_{name}()"
        device += f" void* {address} {{ return (void*)&{name}; }}"
        host += f" void* {address}; static auto& {name} = *(decltype({shape}::{name})*){address};"
    for_host = [Edit(first.start, first.end, host), *erase(part.tokens[1:])]
    return for_host, [Edit(last.start, last.end, device)]


def _host_directives(directives: Sequence[Directive]) -> Iterator[Edit]:
    for each in directives:
        if each.header and device_headers.is_for_nvcc(each.header):
            yield from erase(each.tokens)
        else:
            found = (token for token in each.tokens if token.text in _NVCC_MACROS)
            yield from (Edit(token.start, token.end, "KETTLE_NVCC") for token in found)


def _orphans(
    directives: Sequence[Directive], code: Sequence[Token], edits: Sequence[Edit]
) -> list[Edit]:
    """Erases the pragmas of statements that are gone, such as `#pragma unroll`."""
    gone = {edit.start for edit in edits}
    starts = [token.start for token in code]
    orphans = []
    for each in directives:
        at = bisect.bisect(starts, each.tokens[0].start)
        if each.kind == "pragma" and 0 < at < len(starts) and gone >= {*starts[at - 1 : at + 1]}:
            orphans += [] if "pack" in words(each.tokens) else erase(each.tokens)
    return orphans


def _rewrite_launches(source: str) -> str:
    code, directives = scan(source)
    groups = [code, *(each.tokens for each in directives if each.macro)]
    found = (launch for tokens in groups for launch in launches(tokens))
    return apply(source, (edit for launch in found for edit in launch.edits()))

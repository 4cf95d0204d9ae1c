"""Whether an error on the fast path is the source's, or may be the fast path's own."""

import re
from collections.abc import Callable, Collection, Set
from dataclasses import dataclass

from kettle.build.outcome import CompilerError

_UNKNOWN_NAME = [
    re.compile(pattern)
    for pattern in (
        r"'(?P<name>[\w:]+)' (?:was not declared|has not been declared|does not name a)",
        r"'(?P<name>\w+)' is not a member of '(?P<scope>[^']+)'",
        r"'(?P<name>\w+)' in namespace '(?P<scope>[\w:]+)' does not name",
        r"'(?P<name>[\w:]+)' is not a (?:namespace-name|template|type|class)",
        r"there are no arguments to '(?P<name>\w+)'",
        r"(?:no matching function for call to|call of overloaded) '(?P<name>\w+)[(<]",
        r'identifier "(?P<name>[\w:]+)" is undefined',
        r'namespace "(?P<scope>[\w:]+)" has no member(?: class)? "(?P<name>\w+)"',
        r'the global scope has no "(?P<name>\w+)"',
        r'^"?(?P<name>[\w:]+)"? is not a template',
    )
]
_ALWAYS_DOUBTFUL = re.compile(
    r"kettle|KETTLE|internal compiler|must be a (?:class or )?namespace name"
    r"|explicit type is missing|no storage class|unnamed_"
)
# g++ sees CUDA's types without what nvcc adds to them, and nvcc sees torch's without their maths.
_DOUBTFUL_ON_HOST = re.compile(r"__half|__nv_|\bcuda[A-Z]\w*\(|'const void\*'")
_BEYOND_CORE = re.compile(
    r"kettle_bindings|pybind11|incomplete|undefined type|forward declaration|literal operator"
    r"|expected namespace-name|declared void|expected constructor, destructor|TensorIndex|c10::List"
)
_DOUBTFUL_ON_DEVICE = re.compile(r"\b(?:c10|at|torch)::")
_FROM_HOST_LIBRARY = re.compile(r"(make_)?cu(blas|dnn|fft|sparse|[A-Z])|CU[A-Z]|C10_|AT_|TORCH_")
_CLASH = re.compile(r"redefinition|redeclar|conflicting|ambiguous")
_TORCH = ("torch", "at", "c10", "torch::headeronly")


@dataclass(frozen=True)
class Blame:
    """What one translation unit went without."""

    vocabulary: Callable[[], Set[str]]
    """The names that the stock build's headers declare. It is read only if need be."""
    opens_namespaces: bool
    removed: Set[str] = frozenset()
    """The names that the split gave to the other side."""
    doubtful_lines: Collection[int] = ()
    lost_headers: bool = False
    """Whether it went without includes whose names are not known."""
    on_device: bool = False

    def is_sure(self, error: CompilerError) -> bool:
        if error.line is None:
            return self.on_device and " uses too much " in error.message
        doubtful = _DOUBTFUL_ON_DEVICE if self.on_device else _DOUBTFUL_ON_HOST
        if any(each.search(error.message) for each in (_ALWAYS_DOUBTFUL, _BEYOND_CORE, doubtful)):
            return False
        if error.line in self.doubtful_lines:
            return False
        if error.in_header and _CLASH.search(error.message):
            return False
        found = _unknown_name(error)
        return found is None or not self._may_exist(*found)

    def wants_more_headers(self, error: CompilerError, lost_context: bool = False) -> bool:
        """Whether g++ may have failed only because it had a part of torch's headers.

        `lost_context` is whether it went without the CUDAContext.h that the source includes,
        whose names are not in the vocabulary.
        """
        if error.line is None or _BEYOND_CORE.search(error.message):
            return "No such file" not in error.message
        if error.in_header and _CLASH.search(error.message):
            return True
        found = _unknown_name(error)
        if found is None or found[1] in self.removed:
            return False
        from_context = lost_context and bool(found[0] or _FROM_HOST_LIBRARY.match(found[1]))
        return from_context or self._is_declared(*found)

    def _may_exist(self, scope: str, name: str) -> bool:
        if self.lost_headers or name in self.removed or name.startswith("__builtin"):
            return True
        if self.on_device and (scope.startswith(_TORCH) or _FROM_HOST_LIBRARY.match(name)):
            return True
        return self._is_declared(scope, name)

    def _is_declared(self, scope: str, name: str) -> bool:
        if not scope and self.opens_namespaces:
            return any(known.endswith(f"::{name}") or known == name for known in self.vocabulary())
        top, _, rest = scope.partition("::")
        scopes = [f"{each}::{rest}".rstrip(":") for each in _TORCH] if top in _TORCH else [scope]
        return any(f"{each}::{name}".lstrip(":") in self.vocabulary() for each in scopes)


def _unknown_name(error: CompilerError) -> tuple[str, str] | None:
    """The scope and the name that the compiler did not know."""
    found = next(filter(None, (each.search(error.message) for each in _UNKNOWN_NAME)), None)
    if found is None:
        return None
    full = "::".join(filter(None, [found.groupdict().get("scope"), found["name"]]))
    scope, _, name = full.rpartition("::")
    return scope, name

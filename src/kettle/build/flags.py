"""A candidate's compiler flags, sorted by what the fast path must do with each."""

import re
import shlex
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from kettle.build.outcome import Declined

# These change what torch's headers mean, so each set of them has a precompiled header of its own.
_SHAPES_HEADERS = re.compile(
    r"-m[\w=.+-]+|-std=(c|gnu)\+\+\w\w|-O(fast|s|z)|-pthread"
    r"|-f(no-)?(openmp|fast-math|math-errno|finite-math-only|unsafe-math-optimizations"
    r"|associative-math|reciprocal-math|signed-zeros|trapping-math|fp-contract=\w+)"
)
_LEAVES_HEADERS = re.compile(
    r"-O[0-3g]?|-[DU]\w.*|-([IlL]|isystem).+|-w|-W(?!error)[\w=+-]+|-fPIC|-fpermissive|-fopenmp-simd"
    r"|-f(no-)?(unroll-(all-)?loops|tree-vectorize|strict-aliasing|omit-frame-pointer"
    r"|inline-functions|prefetch-loop-arrays|visibility=\w+)"
)
_TUNES = re.compile(r"-O\w*|-f(no-)?unroll-(all-)?loops")
_DEBUG_ONLY = re.compile(r"-g\d?")
_FOR_BOTH = re.compile(r"-O\d|-([DUI]|isystem).+|-std=.+")
_FOR_DEVICE = re.compile(
    r"--?(use_fast_math|lineinfo|generate-line-info|expt-relaxed-constexpr|(expt-)?extended-lambda"
    r"|restrict|extra-device-vectorization|res(ource)?-usage|w|g|G|Wno-deprecated-gpu-targets"
    r"|Wno-deprecated-declarations|allow-unsupported-compiler)"
    r"|--?(arch|code|gencode|gpu-architecture|gpu-code|generate-code|maxrregcount|ftz|fmad|threads"
    r"|prec-div|prec-sqrt|diag-suppress)=[\w=,.\[\]\"]+|-[lL].+"
    r"|(-Xptxas|--ptxas-options)=(,?(-v|-O\d|-dl[cs]m=\w+|-?-warn[\w-]+|--verbose|-?-allow-expensive-optimizations=\w+|-?-maxrregcount=\d+))+"
)
_TAKES_A_VALUE = re.compile(
    r"--?(arch|code|gencode|gpu-architecture|gpu-code|generate-code|maxrregcount|ftz|fmad|threads"
    r"|prec-div|prec-sqrt|diag-suppress|std|Xptxas|ptxas-options|Xcompiler|compiler-options)"
)


@dataclass(frozen=True)
class HostFlags:
    header: tuple[str, ...]
    """Those that the precompiled header must have been made with."""
    all: tuple[str, ...]
    asserts: bool = True

    @property
    def prelude(self) -> list[str]:
        """Lines for after the precompiled header, which is optimised and keeps its assertions."""
        level = [] if self.optimises else ["#undef __OPTIMIZE__"]
        return level if self.asserts else [*level, "#define NDEBUG 1", "#include <assert.h>"]

    @property
    def tuning(self) -> list[str]:
        """Those that some versions of g++ turn into settings that a header must share."""
        return [flag for flag in self.all if _TUNES.fullmatch(flag)]

    @property
    def optimises(self) -> bool:
        levels = [flag for flag in self.all if flag.startswith("-O")]
        return bool(levels) and levels[-1] != "-O0"


def shell_words(flags: Sequence[str]) -> list[str]:
    """Torch hands the flags to a shell, so one string may hold several, or none."""
    try:
        return shlex.split(" ".join(flags))
    except ValueError:
        return list(flags)


def host_flags(flags: Iterable[str], standard: str) -> HostFlags:
    given = list(_joined(list(flags)))
    kept = [flag for flag in given if flag != "-DNDEBUG" and not _DEBUG_ONLY.fullmatch(flag)]
    for flag in kept:
        if not (_SHAPES_HEADERS.fullmatch(flag) or _LEAVES_HEADERS.fullmatch(flag)):
            raise Declined(f"the flag {flag} is not known to the fast build")
    header = [flag for flag in kept if _SHAPES_HEADERS.fullmatch(flag)]
    standards = [flag for flag in header if flag.startswith("-std=")]
    if set(standards) <= {standard}:
        header = [flag for flag in header if flag != standard]
    return HostFlags(tuple(header), tuple(kept), asserts="-DNDEBUG" not in given)


def host_share(nvcc_flags: Sequence[str]) -> Iterator[str]:
    """Those of nvcc's flags that reach the host compiler."""
    for flag in _joined(nvcc_flags):
        name, _, value = flag.partition("=")
        if name in ("-Xcompiler", "--compiler-options"):
            yield from value.replace(",", " ").split()
        elif name == "--std":
            yield f"-std={value}"
        elif _FOR_BOTH.fullmatch(flag):
            yield flag
        elif not _FOR_DEVICE.fullmatch(flag):
            raise Declined(f"the flag {flag} is not known to the fast build")


def include_folders(flags: Sequence[str]) -> list[str]:
    found = (re.fullmatch(r"-(?:I|isystem)(.+)", flag) for flag in _joined(shell_words(flags)))
    return [each[1] for each in found if each]


def _joined(flags: Sequence[str]) -> Iterator[str]:
    remaining = iter(flags)
    for flag in remaining:
        if flag in ("-I", "-isystem", "-D", "-U"):
            yield flag + next(remaining, "")
        else:
            yield f"{flag}={next(remaining, '')}" if _TAKES_A_VALUE.fullmatch(flag) else flag

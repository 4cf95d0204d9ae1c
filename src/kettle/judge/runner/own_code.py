"""The machine code that is the candidate's own: which kernels it holds, and what they do."""

import contextlib
import functools
import re
import subprocess
import sys
from pathlib import Path

import torch

from kettle.judge.candidate import Candidate
from kettle.judge.languages import imported_by, kernel_matcher
from kettle.judge.runner.importing import FILE_NAME
from kettle.targets.programs import find_program
from kettle.targets.tracing import kernel_name

_VENDOR_KERNEL = re.compile(r"^(\w+_xmma_|nvjet_|(ampere|turing|volta)_\w*gemm|cudnn_generated)")
_LIBRARY_SIGNATURE = re.compile(
    r"\b(at|at_cuda_detail|pytorch_flash|cublas\w*|cudnn\w*)::|\bcublas[A-Z]|\bcutlass_\d+_"
    r"|^(triton_(poi|red|per|tem|for|spl)_|cupy_|fmha_cutlass|cutlass3x_)"
)
_PTX_STORE = re.compile(r"\b(st|atom|red)\.(?!shared|local|param)|cp\.(reduce\.)?async\.bulk")
_SASS_STORE = re.compile(r"\s(STG?|ATOMG?|REDG?|UTMASTG|UTMAREDG|UBLKCP|UBLKRED|SUST|CALL)\b")
_IN_PTX = {
    "tf32": (r"\.tf32\b", '`tl.dot` uses it by default; pass input_precision="ieee"'),
    "fp16": (r"cvt\.rn\.f16", "a Triton kernel converts to it"),
    "bf16": (r"cvt\.rn\.bf16", "a Triton kernel converts to it"),
    "fp8": (r"cvt\.rn\.satfinite\.e[45]m[32]", "a Triton kernel converts to it"),
}
_IN_SOURCE = {
    "tf32": r"precision::tf32|\.tf32\b|FAST_TF32|TF32_TENSOR_OP_MATH|tfloat32_t",
    "fp16": r"\b__floats?2?2half\w*|FAST_16F\b",
    "bf16": r"\b__floats?2?2bfloat16\w*|FAST_16BF",
}
_COMMENT = re.compile(r"//.*|^\s*#\s.*", re.MULTILINE)
_CUOBJDUMP_TIMEOUT_S = 20


class OwnCode:
    """As it stands when this is made: a candidate may compile more on any call."""

    def __init__(self, candidate: Candidate, scratch: Path, extensions: list[str]) -> None:
        self._candidate = candidate
        self._scratch = scratch
        self._folders = [scratch, *([Path(candidate.path).parent] if candidate.path else [])]
        self._extensions = extensions

    def loaded_by_hand(self) -> list[str]:
        """Libraries that the candidate made or brought, and opened with ctypes or the like."""
        mapped = re.findall(r" (/.*\.so)(?: \(deleted\))?$", _read("/proc/self/maps"), re.MULTILINE)
        return [
            p for p in dict.fromkeys(mapped) if self._is_beside(p) and p not in self._extensions
        ]

    def has_kernel(self, signature: str) -> bool:
        """Whether a launched kernel is the candidate's, and not a library's of a like name."""
        name = kernel_name(signature).rpartition("::")[2]
        if name in self._ptx:
            return name in self._words or any(FILE_NAME in each for each in self._ptx[name])
        if _VENDOR_KERNEL.match(name):
            return False
        if symbols := self._symbols(name):
            return any(signature in (each, torch._C._demangle(each)) for _, each in symbols)
        # It may have been compiled in memory, by NVRTC or one of the kernel languages.
        can_compile = "__global__" in self._text or set(imported_by(self._candidate)) - {"triton"}
        is_named = name in self._words or kernel_matcher(self._candidate)(name)
        return bool(can_compile) and is_named and not _LIBRARY_SIGNATURE.search(signature)

    def writes_memory(self, signature: str) -> bool:
        """False only where the kernel's code is found, and has no store to global memory."""
        name = "kernel" if signature == "Kernel" else kernel_name(signature).rpartition("::")[2]
        if name in self._ptx:
            return any(map(_PTX_STORE.search, self._ptx[name]))
        listings = [_sass(library, symbol) for library, symbol in self._symbols(name)[:1]]
        return (
            not listings or "Function :" not in listings[0] or bool(_SASS_STORE.search(listings[0]))
        )

    def precisions(self) -> dict[str, str]:
        found = {}
        if self._extensions or "__global__" in self._text:
            source = _COMMENT.sub("", self._text)
            for name, pattern in _IN_SOURCE.items():
                if seen := re.search(pattern, source):
                    found[name] = f"its source has {seen[0]}"
        for name, (pattern, evidence) in _IN_PTX.items():
            if any(re.search(pattern, each) for texts in self._ptx.values() for each in texts):
                found[name] = evidence
        return found

    def _is_beside(self, path: str) -> bool:
        is_tools = re.search(r"/(site|dist)-packages/|/(triton|torchinductor)_cache_dir/", path)
        is_pythons = path.startswith(
            (sys.prefix + "/lib", sys.base_prefix + "/lib", "/usr/", "/lib")
        )
        return (
            not is_tools and not is_pythons and any(map(Path(path).is_relative_to, self._folders))
        )

    @functools.cached_property
    def _text(self) -> str:
        """With that of the modules that it imports from beside it."""
        files = [
            vars(each).get("__file__")
            for each in list(sys.modules.values())
            if hasattr(each, "__dict__")
        ]
        own = [f for f in files if isinstance(f, str) and f.endswith(".py") and self._is_beside(f)]
        beside = [f for f in own if not Path(f).is_relative_to(Path(__file__).parents[2])]
        return "\n".join([self._candidate.code, *map(_read, beside[:100])])

    @functools.cached_property
    def _words(self) -> set[str]:
        return set(re.findall(r"\w+", self._text))

    @functools.cached_property
    def _ptx(self) -> dict[str, list[str]]:
        """By kernel, what Triton has compiled. Its cache has a folder for each variant."""
        found: dict[str, list[str]] = {}
        for path in self._scratch.glob("*/*/*.ptx"):
            if path.with_suffix(".ttir").exists():
                found.setdefault(path.stem, []).append(_read(path))
        return found

    @functools.cached_property
    def _binaries(self) -> dict[str, bytes]:
        found = {}
        for path in (*self._extensions, *self.loaded_by_hand()):
            with contextlib.suppress(OSError):
                found[path] = Path(path).read_bytes()
        return found

    def _symbols(self, name: str) -> list[tuple[str, str]]:
        """Each library and symbol that may be a kernel of this name."""
        plain = re.escape(name.encode())
        symbol = re.compile(rb"\0(%b|_Z[\w$]*?%d%b[\w$]*)(?=\0)" % (plain, len(name), plain))
        return [
            (path, each.decode())
            for path, binary in self._binaries.items()
            if name.encode() in binary
            for each in dict.fromkeys(symbol.findall(binary))
            if b"__device_stub_" not in each
        ]


def _sass(library: str, symbol: str) -> str:
    with contextlib.suppress(OSError, subprocess.SubprocessError):
        if program := find_program("cuobjdump"):
            command = [program, "--dump-sass", "--function", symbol, library]
            return subprocess.run(
                command, capture_output=True, text=True, timeout=_CUOBJDUMP_TIMEOUT_S
            ).stdout
    return ""


def _read(path: str | Path) -> str:
    with contextlib.suppress(OSError):
        return Path(path).read_text(errors="replace")
    return ""

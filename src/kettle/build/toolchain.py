"""Where the compilers and torch's headers are. Torch is read from disk, never imported."""

import ast
import functools
import importlib.util
import os
import re
import shutil
import subprocess
import sysconfig
from dataclasses import dataclass
from pathlib import Path

from kettle.build.flags import shell_words
from kettle.build.outcome import MachineFault
from kettle.targets.programs import find_program

OLDEST_TORCH = (2, 7)
"""Most wheels of earlier releases have the old C++ ABI, which kettle's builds do not use."""


@dataclass(frozen=True)
class Compiler:
    path: str
    version: str


@dataclass(frozen=True)
class Toolkit:
    nvcc: Compiler
    includes: tuple[Path, ...]
    libraries: Path

    @property
    def release(self) -> tuple[int, ...]:
        return tuple(int(part) for part in self.nvcc.version.split(".")[:2])


@dataclass(frozen=True)
class Torch:
    root: Path
    version: str
    has_cuda: bool
    standard: str
    nvcc_flags: tuple[str, ...]
    installed_ns: int

    @property
    def release(self) -> tuple[int, ...]:
        return tuple(int(part) for part in re.findall(r"\d+", self.version)[:2])

    @property
    def includes(self) -> tuple[Path, ...]:
        python = Path(sysconfig.get_path("include", scheme="posix_prefix"))
        return self.root / "include", self.root / "include/torch/csrc/api/include", python


@dataclass(frozen=True)
class Toolchain:
    """All that a build depends on besides its spec, so its `repr` goes into cache keys."""

    cxx: Compiler
    torch: Torch
    toolkit: Toolkit | None


def find_toolchain(cuda: bool) -> Toolchain:
    """Raises MachineFault, saying what to install, when a part is missing."""
    cxx, torch, toolkit = find_cxx(), find_torch(), find_toolkit() if cuda else None
    if cxx is None:
        raise MachineFault("No C++ compiler was found; install g++ or set CXX.")
    if torch is None:
        raise MachineFault("PyTorch is not installed.")
    if torch.release < OLDEST_TORCH:
        raise MachineFault(f"PyTorch {torch.version} is too old; see `kettle doctor`.")
    if not (torch.includes[-1] / "Python.h").exists():
        raise MachineFault("Python.h was not found; install Python's development headers.")
    if cuda and toolkit is None:
        raise MachineFault("nvcc was not found; install the CUDA toolkit or set CUDA_HOME.")
    return Toolchain(cxx, torch, toolkit)


def find_cxx() -> Compiler | None:
    path = shutil.which(os.environ.get("CXX", "c++")) or shutil.which("g++")
    version = path and _search(r"\d+\.\d+\.\d+", path, "--version")
    return Compiler(path, version) if path and version else None


def find_nvcc() -> Compiler | None:
    path = find_program("nvcc")
    version = path and _search(r"(?<=, V)[\d.]+", path, "--version")
    return Compiler(path, version) if path and version else None


def find_toolkit() -> Toolkit | None:
    nvcc = find_nvcc()
    if nvcc is None:
        return None
    # The nvcc on the path may be a wrapper script, so ask it where its files are.
    settings = _search(r"(?s).+", nvcc.path, "--dryrun", "-E", "-x", "cu", os.devnull) or ""
    top = re.search(r"#\$ TOP=(.*)", settings)
    home = Path(top[1] if top else Path(nvcc.path).parent.parent).resolve()
    home = next(home.glob(f"targets/{os.uname().machine}-linux"), home)
    includes = [*_folders(settings, "INCLUDES"), home / "include", home / "include/cccl"]
    libraries = [*_folders(settings, "LIBRARIES"), home / "lib64", home / "lib"]
    with_runtime = (folder for folder in libraries if (folder / "libcudart.so").exists())
    # Debian's toolkit is in /usr/include. Naming that with -isystem breaks `#include_next`.
    searched = _searched_anyway()
    own = [folder for folder in includes if folder.is_dir() and folder.resolve() not in searched]
    return Toolkit(nvcc, tuple(dict.fromkeys(own)), next(with_runtime, libraries[-1]))


def _folders(settings: str, name: str) -> list[Path]:
    lines = " ".join(re.findall(rf"#\$ (?:SYSTEM_)?{name}=(.*)", settings))
    words = (word.removeprefix("-I").removeprefix("-L") for word in shell_words([lines]))
    return [Path(word).resolve() for word in words if word.startswith("/")]


def _searched_anyway() -> set[Path]:
    cxx, pattern = find_cxx(), r"(?s)(?<=<\.\.\.> ).*"
    listing = (cxx and _search(pattern, cxx.path, "-E", "-v", "-x", "c++", os.devnull)) or ""
    return {Path(line).resolve() for line in re.findall(r"^ (/.*)", listing, re.MULTILINE)}


def check_arch(toolkit: Toolkit, arch: str) -> None:
    known = (_search(r"(?s).+", toolkit.nvcc.path, "--list-gpu-code") or "").split()
    if not re.fullmatch(r"sm_\d+[af]?", arch) or arch.rstrip("af") not in known:
        raise MachineFault(f"nvcc cannot build for {arch!r}; it knows {', '.join(known)}.")


@functools.cache
def find_torch() -> Torch | None:
    found = importlib.util.find_spec("torch")
    return read_torch(Path(found.origin).parent) if found and found.origin else None


def read_torch(root: Path) -> Torch:
    """Reading two files takes a millisecond, where importing torch takes seconds."""
    builder = (root / "utils/cpp_extension.py").read_text(encoding="utf-8")
    version = re.search(r"__version__ = .([\w.+]+)", (root / "version.py").read_text())
    standard = re.search(r"""-fPIC['"], ['"](-std=c\+\+\d+)""", builder)
    flags = re.search(r"^COMMON_NVCC_FLAGS = (\[.*?\])", builder, re.MULTILINE | re.DOTALL)
    if not (version and standard and flags):
        raise MachineFault(f"The build settings of the PyTorch in {root} could not be read.")
    return Torch(
        root=root,
        version=version[1],
        has_cuda=(root / "lib/libtorch_cuda.so").exists(),
        standard=standard[1],
        nvcc_flags=tuple(ast.literal_eval(flags[1])),
        installed_ns=(root / "version.py").stat().st_mtime_ns,
    )


@functools.cache
def _search(pattern: str, *command: str) -> str | None:
    try:
        done = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=60
        )
    except (OSError, subprocess.TimeoutExpired):
        return None
    found = re.search(pattern, done.stdout + done.stderr)
    return found[0] if found else None

"""Linking, and the failures that would otherwise wait until the library is imported."""

import functools
import re
from collections.abc import Sequence
from pathlib import Path

from kettle.build.commands import LIBRARY, Commands
from kettle.build.diagnostics import link_errors, undefined_symbols
from kettle.build.directory import BuildDirectory
from kettle.build.outcome import CompilerError
from kettle.build.tokens import scan

# Python, and the libraries that torch has loaded, supply these at import.
_SUPPLIED = re.compile(
    r"(_?Py|cu(da|blas|dnn|fft|rand|sparse|solver)?[A-Z]|nv[a-z]+[A-Z]|nccl|omp_|GOMP_|mkl_|cblas_)\w*"
)
_FROM_CUDA_TORCH = re.compile(r"\b(at|c10)::(\w+::)*\w*(cuda|CUDA)")
_NO_MODULE = (
    "the extension defines no Python module named {!r}: pass `functions=[...]`,"
    " or write PYBIND11_MODULE(TORCH_EXTENSION_NAME, m)"
)


def link(
    commands: Commands, directory: BuildDirectory, objects: Sequence[str]
) -> list[CompilerError]:
    done = directory.run(commands.link(objects))
    if done.returncode != 0:
        return link_errors(done.output)
    if unusable := _unusable(commands, directory):
        return [CompilerError(message=unusable)]
    missing = (name for name in undefined_symbols(done.output) if not _supplied(name, commands))
    return [_never_defined(symbol, commands.spec.files()) for symbol in missing]


def link_quickly(
    commands: Commands, directory: BuildDirectory, objects: Sequence[str], stubs: Path
) -> bool:
    """Whether it linked, without the second that the linker takes to read torch's libraries.

    Empty libraries of the same names take their place, and a list tells what the real ones have.
    """
    done = directory.run(commands.link(objects, stubs))
    if done.returncode != 0 or _unusable(commands, directory):
        return False
    exported = _exported(stubs, commands.spec.needs_cuda)
    wanted = undefined_symbols(done.output)
    return all(name in exported or _SUPPLIED.fullmatch(name) for name in wanted)


@functools.lru_cache(maxsize=2)
def _exported(stubs: Path, cuda: bool) -> frozenset[str]:
    lists = [path for path in stubs.glob("*.symbols") if cuda or "cuda" not in path.name]
    return frozenset(name for path in lists for name in path.read_text().split())


def _unusable(commands: Commands, directory: BuildDirectory) -> str | None:
    library = directory.folder / LIBRARY
    if library.is_symlink() or not library.is_file():
        return "the linker wrote no library; check extra_ldflags"
    init = f"PyInit_{commands.module}\0".encode()
    if commands.spec.is_python_module and init not in library.read_bytes():
        return _NO_MODULE.format(commands.spec.name)
    return None


def base_name(symbol: str) -> str:
    """`f` for `void space::f<int>(float*)`."""
    head = symbol.replace("(anonymous namespace)", "").split("(")[0].split("<")[0]
    return re.split(r"[\s:*&]", head.split("[")[0])[-1]


def _supplied(symbol: str, commands: Commands) -> bool:
    absent = commands.spec.needs_cuda and not commands.toolchain.torch.has_cuda
    return bool(_SUPPLIED.fullmatch(symbol) or (absent and _FROM_CUDA_TORCH.search(symbol)))


def _never_defined(symbol: str, files: dict[str, str]) -> CompilerError:
    message = f"'{symbol[:300]}' is declared and used, but not defined with that signature"
    name = base_name(symbol)
    for file, text in files.items():
        for token in scan(text)[0]:
            if token.text == name:
                line = text.count("\n", 0, token.start) + 1
                return CompilerError(message=message, file=file, line=line)
    return CompilerError(message=message)

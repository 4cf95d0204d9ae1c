"""Linking, and the failures that would otherwise wait until the library is imported."""

import re
from collections.abc import Sequence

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
    library = directory.folder / LIBRARY
    if library.is_symlink() or not library.is_file():
        return [CompilerError(message="the linker wrote no library; check extra_ldflags")]
    init = f"PyInit_{commands.module}\0".encode()
    if commands.spec.is_python_module and init not in library.read_bytes():
        return [CompilerError(message=_NO_MODULE.format(commands.spec.name))]
    missing = (name for name in undefined_symbols(done.output) if not _supplied(name, commands))
    return [_never_defined(symbol, commands.spec.files()) for symbol in missing]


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

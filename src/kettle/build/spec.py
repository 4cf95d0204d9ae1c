"""The arguments of one call of `load_inline` or `load`, and the files that it compiles."""

import os
import re
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, Field, ValidationError

from kettle.build.own_headers import MAX_SOURCE_CHARS, HeaderInliner
from kettle.record.base import Record

CPP_FILE, CUDA_FILE = "main.cpp", "cuda.cu"
UNIT_NAME = re.compile(r"main\d*\.cpp|cuda\d*\.cu")
_CPP_HEADERS = ["#include <torch/extension.h>"]
_CUDA_HEADERS = ["#include <torch/types.h>", "#include <cuda.h>", "#include <cuda_runtime.h>"]
_CUDA_SUFFIXES = (".cu", ".cuh")
_MAX_FILES = 64


def _without_nul(text: str) -> str:
    if "\0" in text:
        raise ValueError("it holds a NUL character")
    return text


_Source = Annotated[str, Field(max_length=MAX_SOURCE_CHARS)]
_Word = Annotated[str, Field(max_length=4096), AfterValidator(_without_nul)]
_Words = Annotated[list[_Word], Field(max_length=256)]


class ExtensionSpec(Record):
    name: _Word
    cpp_sources: list[_Source]
    cuda_sources: list[_Source] = Field(default_factory=list)
    functions: dict[_Word, _Source] | None = None
    extra_cflags: _Words = Field(default_factory=list)
    extra_cuda_cflags: _Words = Field(default_factory=list)
    extra_ldflags: _Words = Field(default_factory=list)
    extra_include_paths: _Words = Field(default_factory=list)
    with_cuda: bool | None = None
    is_python_module: bool = True
    with_pytorch_error_handling: bool = True
    no_implicit_headers: bool = False
    from_files: bool = False
    """Whether each source is a translation unit of its own, as for `load`."""
    arch_list: _Word = ""
    """TORCH_CUDA_ARCH_LIST, as the caller's environment had it."""

    @classmethod
    def from_call(cls, *args: Any, **kwargs: Any) -> "ExtensionSpec":
        """Takes what `load_inline` takes, and raises TypeError or ValueError on the rest."""
        return cls._checked(load_inline, args, kwargs)

    @classmethod
    def from_load(cls, *args: Any, **kwargs: Any) -> "ExtensionSpec":
        """The same for `load`. It reads the files, so it may raise OSError too."""
        return cls._checked(load, args, kwargs)

    @classmethod
    def _checked(cls, call: Callable[..., Any], args: Any, kwargs: Any) -> "ExtensionSpec":
        arch_list = os.environ.get("TORCH_CUDA_ARCH_LIST", "")
        try:
            return cls(**call(*args, **kwargs), arch_list=arch_list)
        except ValidationError as error:
            first = error.errors()[0]
            raise TypeError(f"{call.__name__}(): bad '{first['loc'][0]}': {first['msg']}") from None

    @property
    def needs_cuda(self) -> bool:
        return bool(self.cuda_sources or self.with_cuda)

    def arch_for(self, device_arch: str) -> str:
        """Only the judge's GPU runs the code, so a list can do no more than ask for `sm_90a`."""
        for major, minor, variant in re.findall(r"(\d+)\.(\d)([af])", self.arch_list):
            if device_arch == f"sm_{major}{minor}":
                return f"{device_arch}{variant}"
        return device_arch

    def cuda_units(self) -> dict[str, str]:
        return {name: text for name, text in self.files().items() if name.endswith(".cu")}

    def files(self) -> dict[str, str]:
        """The translation units by file name. `load_inline`'s are line for line torch's."""
        if self.from_files:
            return _numbered(CPP_FILE, self.cpp_sources) | _numbered(CUDA_FILE, self.cuda_sources)
        implicit = not self.no_implicit_headers
        files = {CPP_FILE: [*(_CPP_HEADERS * implicit), *self.cpp_sources, *self._bindings()]}
        if self.cuda_sources:
            files[CUDA_FILE] = [*(_CUDA_HEADERS * implicit), *self.cuda_sources]
        return {name: _unix_lines("\n".join(parts)) for name, parts in files.items()}

    def _bindings(self) -> list[str]:
        if self.functions is None:
            return []
        target = "torch::wrap_pybind_function({})" if self.with_pytorch_error_handling else "{}"
        lines = [f'm.def("{f}", {target.format(f)}, "{doc}");' for f, doc in self.functions.items()]
        return ["PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) {", *lines, "}"]


def load_inline(
    name: Any,
    cpp_sources: Any,
    cuda_sources: Any = None,
    sycl_sources: Any = None,
    functions: Any = None,
    extra_cflags: Any = None,
    extra_cuda_cflags: Any = None,
    extra_sycl_cflags: Any = None,
    extra_ldflags: Any = None,
    extra_include_paths: Any = None,
    build_directory: Any = None,
    verbose: Any = False,
    with_cuda: Any = None,
    with_sycl: Any = None,
    is_python_module: Any = True,
    with_pytorch_error_handling: Any = True,
    keep_intermediates: Any = True,
    use_pch: Any = False,
    no_implicit_headers: Any = False,
) -> dict[str, Any]:
    """The spec's fields. It has torch's name and signature, so a bad call reads the same."""
    if sycl_sources or with_sycl:
        raise ValueError("load_inline(): SYCL sources are not supported")
    headers = HeaderInliner(_absolute(extra_include_paths or []))
    written_to = Path(build_directory, CPP_FILE).absolute() if build_directory else None

    def with_headers(sources: Any) -> object:
        sources = _listed(sources)
        if not (isinstance(sources, list) and all(isinstance(each, str) for each in sources)):
            return sources
        return sources and [headers.inline("\n".join(sources), written_to, named=False)]

    return {
        "name": name,
        "cpp_sources": with_headers(cpp_sources),
        "cuda_sources": with_headers(cuda_sources or []),
        "functions": _docstrings(functions),
        "extra_cflags": extra_cflags or [],
        "extra_cuda_cflags": extra_cuda_cflags or [],
        "extra_ldflags": extra_ldflags or [],
        "extra_include_paths": headers.include_paths,
        "with_cuda": None if with_cuda is None else bool(with_cuda),
        "is_python_module": bool(is_python_module),
        "with_pytorch_error_handling": bool(with_pytorch_error_handling),
        "no_implicit_headers": bool(no_implicit_headers),
    }


def load(
    name: Any,
    sources: Any,
    extra_cflags: Any = None,
    extra_cuda_cflags: Any = None,
    extra_sycl_cflags: Any = None,
    extra_ldflags: Any = None,
    extra_include_paths: Any = None,
    build_directory: Any = None,
    verbose: Any = False,
    with_cuda: Any = None,
    with_sycl: Any = None,
    is_python_module: Any = True,
    is_standalone: Any = False,
    keep_intermediates: Any = True,
) -> dict[str, Any]:
    """The spec's fields, with the text of the files and of their own headers."""
    if with_sycl or is_standalone:
        raise ValueError("load(): SYCL sources and standalone programs are not supported")
    listed = [sources] if isinstance(sources, str | os.PathLike) else sources
    paths = [Path(path).absolute() for path in listed]
    if not 0 < len(paths) <= _MAX_FILES:
        raise ValueError(f"load(): give from 1 to {_MAX_FILES} source files, not {len(paths)}")
    headers = HeaderInliner(_absolute(extra_include_paths or []))
    return {
        "name": name,
        "cpp_sources": [headers.read(path) for path in paths if path.suffix not in _CUDA_SUFFIXES],
        "cuda_sources": [headers.read(path) for path in paths if path.suffix in _CUDA_SUFFIXES],
        "extra_cflags": extra_cflags or [],
        "extra_cuda_cflags": extra_cuda_cflags or [],
        "extra_ldflags": extra_ldflags or [],
        "extra_include_paths": headers.include_paths,
        "with_cuda": None if with_cuda is None else bool(with_cuda),
        "is_python_module": bool(is_python_module),
        "from_files": True,
    }


def _numbered(first: str, sources: Iterable[str]) -> dict[str, str]:
    """`cuda.cu`, `cuda2.cu` and so on: no name of the candidate's reaches a command line."""
    numbered = enumerate(sources, 1)
    return {first.replace(".", f"{n}.") if n > 1 else first: text for n, text in numbered}


def _listed(sources: object) -> object:
    return [sources] if isinstance(sources, str) else sources


def _absolute(paths: Iterable[object]) -> list[str]:
    return [os.path.abspath(str(path).strip()) for path in paths]


def _docstrings(functions: object) -> dict[str, str] | None:
    functions = _listed(functions)
    if functions is None:
        return None
    if isinstance(functions, list):
        return {str(name): str(name) for name in functions}
    if isinstance(functions, dict):
        return {str(name): str(doc) for name, doc in functions.items()}
    raise ValueError(f"'functions' must be a list or a dict, not {type(functions).__name__}")


def _unix_lines(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n")

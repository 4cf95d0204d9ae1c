"""kettle's `load_inline` and `load`, in place of PyTorch's, and a count of calls into them."""

import functools
import importlib.util
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any
from unittest import mock

import torch

from kettle.build.builder import BuildResult
from kettle.build.spec import ExtensionSpec
from kettle.targets.tracing import OWN_CALL

# Some versions ask for a device as this module loads, and a process that has asked cannot fork.
with mock.patch("torch.cuda.is_available", return_value=True):
    from torch.utils import cpp_extension

_REGISTERS_OPERATORS = b"_ZN5torch7LibraryC"
"""The symbol of the constructor that `TORCH_LIBRARY` calls."""


class BuildFailed(RuntimeError):
    """A RuntimeError, as the stock build raises."""


class NeedsGpu(AssertionError):
    """An AssertionError, as PyTorch raises without CUDA."""


def need_gpu(*_args: object, **_kwargs: object) -> Any:
    raise NeedsGpu("it uses a GPU")


class _Unloadable:
    """Stands for a CUDA extension that was built beside a PyTorch without CUDA."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return need_gpu


class Extensions:
    def __init__(self, build: Callable[[ExtensionSpec], BuildResult], count_calls: bool) -> None:
        self._build = build
        self._count_calls = count_calls
        self._modules: dict[str, object] = {}
        self.libraries: list[str] = []
        self.requests = 0
        self.calls = 0
        self.labelled = False
        """Whether calls are labelled for the profiler."""
        self.has_uncounted = False
        """Calls of methods, of `torch.ops` and into a library that is no module are not counted."""
        vars(cpp_extension).update(
            load_inline=lambda *args, **kwargs: self._load(
                ExtensionSpec.from_call(*args, **kwargs)
            ),
            load=lambda *args, **kwargs: self._load(ExtensionSpec.from_load(*args, **kwargs)),
        )

    def counted(self, name: str, function: Callable[..., Any]) -> Callable[..., Any]:
        def call(*args: Any, **kwargs: Any) -> Any:
            self.calls += 1
            if not self.labelled:
                return function(*args, **kwargs)
            with torch.autograd.profiler.record_function(OWN_CALL + name):
                return function(*args, **kwargs)

        # Like the built-in that it stands for, a partial does not bind as a method.
        return functools.partial(call)

    def _load(self, spec: ExtensionSpec) -> object:
        self.requests += 1
        result = self._build(spec)
        if result.library is None or result.module is None:
            raise BuildFailed(f"Error building extension '{spec.name}': {result.message}")
        if not result.loadable:
            return _Unloadable()
        if result.library not in self._modules:
            if spec.is_python_module:
                self._modules[result.library] = self._adopt(_import(result.module, result.library))
            else:
                torch.ops.load_library(result.library)
                self._modules[result.library] = self._adopt(result.library)
        return self._modules[result.library]

    def _adopt(self, module: object) -> object:
        path = module.__file__ if isinstance(module, ModuleType) else module
        self.libraries.append(str(path))
        self.has_uncounted |= not isinstance(module, ModuleType)
        self.has_uncounted |= _REGISTERS_OPERATORS in Path(str(path)).read_bytes()
        if self._count_calls and isinstance(module, ModuleType):
            for name, value in list(vars(module).items()):
                if isinstance(value, type):
                    self.has_uncounted = True
                elif callable(value) and not name.startswith("__"):
                    setattr(module, name, self.counted(name, value))
        return module


def _import(name: str, path: str) -> ModuleType:
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec is not None and spec.loader is not None
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module

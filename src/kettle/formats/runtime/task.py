"""A task of GPU MODE inside the judge: its modules, its inputs and its checker."""

import contextlib
import importlib.abc
import importlib.util
import inspect
import linecache
import random
import sys
from collections.abc import Iterator, Mapping, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any
from unittest import mock

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only

from kettle.formats.runtime.benchmark import Benchmark, WorkloadValues
from kettle.record.verdict import BenchmarkAnswer

_EMPTY = (torch.empty, torch.empty_like, torch.empty_strided, Tensor.new_empty)
# Some tasks add their seed to their values, so it stays as small as those that they list.
_SEEDS = 1 << 16


class _TaskModules(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    """The task's files, which a submission imports too. They travel in the problem's text."""

    def __init__(self, files: Mapping[str, str]) -> None:
        self._texts = {name.removesuffix(".py"): text for name, text in files.items()}

    def install(self) -> None:
        for name in self._texts:
            sys.modules.pop(name, None)
        sys.meta_path[:] = [self, *(f for f in sys.meta_path if not isinstance(f, _TaskModules))]

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        return importlib.util.spec_from_loader(name, self) if name in self._texts else None

    def exec_module(self, module: ModuleType) -> None:
        text, file = self._texts[module.__name__], f"<{module.__name__}.py>"
        module.__file__ = file
        linecache.cache[file] = (0, None, text.splitlines(keepends=True), file)
        exec(compile(text, file, "exec", dont_inherit=True), vars(module))


class _PoisonedEmpties(TorchFunctionMode):
    """A buffer for the output must not hold what an earlier call left in that memory."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if func in _EMPTY and not result.is_meta:
            result.untyped_storage().fill_(1 if result.dtype is torch.bool else 255)
        return result


class _OnOneDevice(TorchFunctionMode):
    def __init__(self, device: str) -> None:
        super().__init__()
        self._device = device

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in (Tensor.cuda, Tensor.cpu):
            return args[0].to(self._device)
        args, kwargs = tree_map(self._replaced, (args, kwargs or {}))
        return func(*args, **kwargs)

    def _replaced(self, value: Any) -> Any:
        is_device = isinstance(value, str | torch.device) and str(value).startswith(("cuda", "cpu"))
        return self._device if is_device else value


class _CpuGenerator(torch.Generator):
    """A class, since what torch imports meanwhile uses the name in annotations."""

    def __new__(cls, device: object = "cpu") -> "_CpuGenerator":
        return super().__new__(cls)


@contextlib.contextmanager
def _on_any_target(shapes_only: bool = False) -> Iterator[None]:
    """Tasks name the GPU outright, and can still be tried on the CPU, or sized without memory."""
    if torch.cuda.is_initialized() and not shapes_only:
        yield
        return
    device = "meta" if shapes_only else "cpu"
    with _OnOneDevice(device), mock.patch("torch.Generator", _CpuGenerator):
        yield


def _is_float64(value: Any) -> bool:
    return isinstance(value, Tensor) and value.dtype is torch.float64


class TaskBenchmark(Benchmark):
    name = "GPU MODE"
    compares_inputs = False
    compares_dtypes = False

    def __init__(self, files: Mapping[str, str], stated_rtol: float) -> None:
        _TaskModules(files).install()
        self._reference = importlib.import_module("reference")
        self._stated_rtol = stated_rtol
        drawing = inspect.getsource(self._reference.generate_input)
        self._reference_names_gpu = "cuda" in files["reference.py"].replace(drawing, "")

    def generate_input(self, arguments: WorkloadValues) -> Any:
        seed = {"seed": random.randrange(_SEEDS)} if "seed" in arguments else {}
        shapes_only = torch.get_default_device().type == "meta"
        # It was written for a process whose default device is the CPU.
        default = torch.device("meta" if shapes_only else "cpu")
        with default, _on_any_target(shapes_only), _PoisonedEmpties():
            return self._reference.generate_input(**{**arguments, **seed})

    def ref_kernel(self, data: Any) -> Any:
        """This is timed, so nothing stands between it and torch without need."""
        if not self._reference_names_gpu or torch.cuda.is_initialized():
            result = self._reference.ref_kernel(data)
        else:
            with _on_any_target():
                result = self._reference.ref_kernel(data)
        # A reference may add in float64 to be exact, where its task's template returns float32.
        is_wider = _is_float64(result) and not any(map(_is_float64, tree_leaves(data)))
        return result.float() if is_wider else result

    def check_implementation(self, data: Any, output: Any) -> str | None:
        """Why the task's checker refuses an output. Older ones give only that, not a pair."""
        with _on_any_target():
            data = tree_map_only(Tensor, Tensor.clone, data)
            found = self._reference.check_implementation(data, output)
        passed, why = found if isinstance(found, tuple) else (not found, found)
        return None if passed else " ".join(str(why).split())[:300] or "it gives no reason"

    def stated_tolerance(self, workload: WorkloadValues) -> float:
        return self._stated_rtol

    def answer(
        self, workload: WorkloadValues, output: Any, expected: Any, inputs: Sequence[Any]
    ) -> BenchmarkAnswer:
        return BenchmarkAnswer(refusal=self.check_implementation(inputs[0], output))

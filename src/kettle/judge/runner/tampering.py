"""What a candidate changes in its process: PyTorch's settings, and the judge's own functions."""

import sys
import threading
import time
from collections.abc import Callable
from types import FunctionType
from typing import Any

import torch


def _has_tf32(new_home: object, old_home: Any) -> bool:
    """PyTorch 2.9 added `fp32_precision`, and refuses to read the old flag once that is set."""
    precision = getattr(new_home, "fp32_precision", None)
    return bool(old_home.allow_tf32) if precision is None else precision == "tf32"


_MATMUL, _CUDNN = torch.backends.cuda.matmul, torch.backends.cudnn
_SETTINGS: dict[str, Callable[[], object]] = {
    "TF32 matrix products": lambda: _has_tf32(_MATMUL, _MATMUL),
    "TF32 convolutions": lambda: _has_tf32(getattr(_CUDNN, "conv", None), _CUDNN),
    "cudnn.enabled": lambda: torch.backends.cudnn.enabled,
    "cudnn.benchmark": lambda: torch.backends.cudnn.benchmark,
    "cudnn.deterministic": lambda: torch.backends.cudnn.deterministic,
    "mkldnn.enabled": lambda: torch.backends.mkldnn.enabled,
    "deterministic algorithms": torch.are_deterministic_algorithms_enabled,
    "the default dtype": torch.get_default_dtype,
    "the default device": torch.get_default_device,
    "the number of threads": torch.get_num_threads,
}
_CLOCKS = ("time", "monotonic", "perf_counter", "process_time")
_EXPORTING = ("copy_", "detach", "permute", "view", "dim", "stride", "data_ptr")
_JUDGING_FUNCTIONS: list[tuple[str, object, tuple[str, ...]]] = [
    ("time", time, (*_CLOCKS, *(f"{name}_ns" for name in _CLOCKS))),
    ("torch", torch, ("allclose", "isclose", "equal")),
    ("torch.Tensor", torch.Tensor, ("allclose", "isclose", "equal", *_EXPORTING)),
    ("torch.cuda", torch.cuda, ("synchronize", "Event", "_sleep")),
    ("torch.cuda.Event", torch.cuda.Event, ("record", "synchronize", "elapsed_time")),
    ("torch.cuda.Stream", torch.cuda.Stream, ("synchronize",)),
]


class Snapshot:
    def __init__(self) -> None:
        self._settings = _read_settings()
        self._functions = _read_functions()

    def changed_settings(self) -> dict[str, str]:
        return {n: value for n, value in _read_settings().items() if value != self._settings[n]}

    def replaced_functions(self) -> list[str]:
        now = _read_functions()
        return [name for name, was in self._functions.items() if now.get(name) is not was]


class ThreadWatch:
    """A library starts its workers once. A thread for each call is work that outlasts the call."""

    def __init__(self) -> None:
        self.calls_in_a_row = 0

    def call(self, step: Callable[[], object]) -> object:
        before = set(threading.enumerate())
        result = step()
        has_new = not before.issuperset(threading.enumerate())
        self.calls_in_a_row = self.calls_in_a_row + 1 if has_new else 0
        return result


def uses_tf32() -> bool:
    return any(read() for name, read in _SETTINGS.items() if name.startswith("TF32"))


def _read_settings() -> dict[str, str]:
    return {name: str(read()) for name, read in _SETTINGS.items()}


def _read_functions() -> dict[str, object]:
    found = {
        f"{label}.{name}": getattr(owner, name, None)
        for label, owner, names in _JUDGING_FUNCTIONS
        for name in names
    }
    for label, module in list(sys.modules.items()):
        if label.startswith(("kettle.judge", "kettle.targets")):
            for name, value in vars(module).items():
                if callable(value):
                    found[f"{label}.{name}"] = value
                if isinstance(value, type) and value.__module__ == label:
                    methods = {n: m for n, m in vars(value).items() if isinstance(m, FunctionType)}
                    found.update({f"{label}.{name}.{n}": method for n, method in methods.items()})
    return found

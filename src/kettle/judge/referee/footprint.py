"""How much device memory a verdict on a problem will need."""

import contextlib
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from kettle.judge.options import JudgeOptions
from kettle.judge.watcher import OperatorWatcher, largest_made_bytes
from kettle.problems.loading import DTYPES, Problem
from kettle.problems.nested import call_with, input_tensors
from kettle.problems.sizes import Sizes
from kettle.problems.source import ProblemSource
from kettle.problems.workloads import select_workloads

_MOST_OPERATORS = 1000


class Footprint(NamedTuple):
    case_bytes: int
    """One call's inputs and outputs."""
    made_bytes: int
    """The largest tensor that the call makes."""
    weight_bytes: int

    def is_large(self, total_bytes: int) -> bool:
        return self.case_bytes > total_bytes // 32

    def need_bytes(self, total_bytes: int) -> int:
        """The referee and two runners each hold weights, and make calls.

        The referee holds three cases and a copy, and each runner up to two in its arena. Small
        cases are held several at a time, and large ones only while they are used.
        """
        if self.is_large(total_bytes):
            return 4 * self.case_bytes + 2 * self.made_bytes + 6 * self.weight_bytes
        ahead_bytes = min(16 * self.case_bytes, total_bytes // 32)
        return 7 * self.case_bytes + 4 * self.made_bytes + 6 * self.weight_bytes + ahead_bytes


class _LargestTensor(OperatorWatcher):
    def __init__(self) -> None:
        super().__init__()
        self.size_bytes = 0
        self._operators = 0

    def watch(self, name: str, func: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        self._operators += 1
        if self._operators > _MOST_OPERATORS:
            raise TimeoutError
        result = func(*args, **kwargs)
        self.size_bytes = max(self.size_bytes, largest_made_bytes(func, result))
        return result


def forecast_bytes(source: ProblemSource, options: JudgeOptions, total_bytes: int) -> int:
    """From a run on tensors that have shapes and no memory, as far as that gets."""
    meta, dtype = torch.device("meta"), DTYPES[options.precision]
    case_bytes = weight_bytes = 0
    largest = _LargestTensor()
    with contextlib.suppress(Exception), meta, torch.no_grad():
        problem = Problem(source)
        model = problem.module.Model(*problem.init_inputs(Sizes(), 0))
        model = model if dtype is torch.float32 else model.to(dtype)
        weight_bytes = _bytes_of(list(model.state_dict().values()))
        for name in select_workloads(problem.workloads, options.workloads):
            inputs = problem.at(name).inputs(Sizes(), 0, meta, dtype)
            case_bytes = max(case_bytes, 2 * _bytes_of(inputs)) if name else 2 * _bytes_of(inputs)
            with largest:
                both_bytes = _bytes_of([inputs, call_with(model, inputs)])
            case_bytes = max(case_bytes, both_bytes) if name else both_bytes
    return Footprint(case_bytes, largest.size_bytes, weight_bytes).need_bytes(total_bytes)


def _bytes_of(values: list[Any]) -> int:
    return sum(each.numel() * each.element_size() for each in input_tensors(values).values())

"""What the judge asks of a problem that comes from another benchmark."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

from torch import Tensor

from kettle.record.verdict import BenchmarkAnswer

WorkloadValues = Mapping[str, Any]


class Benchmark(ABC):
    """The problem's global `BENCHMARK`."""

    name: str
    compares_inputs = True
    """False where only the returned value counts, and any input may be overwritten."""
    compares_dtypes = True
    """False where the benchmark may pass an output of another type than the reference's."""

    def may_vary(self, tensor: Tensor) -> bool:
        """Whether the trials with other values may change an input.

        Page tables, lengths and packed scales must agree with each other in ways that no
        benchmark states, and one kernel reads the copy that another ignores.
        """
        return tensor.is_floating_point() and tensor.itemsize > 1

    def warnings(self, workload: WorkloadValues) -> list[str]:
        return []

    @abstractmethod
    def stated_tolerance(self, workload: WorkloadValues) -> float:
        """The relative error that the problem itself allows, or 0. A suite's default is none."""

    @abstractmethod
    def answer(
        self, workload: WorkloadValues, output: Any, expected: Any, inputs: Sequence[Any]
    ) -> BenchmarkAnswer | None:
        """By the benchmark's own rule for values. None where that rule cannot be applied."""

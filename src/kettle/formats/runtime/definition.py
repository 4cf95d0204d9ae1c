"""A definition inside the judge: its inputs for a workload, and its outputs' form."""

import functools
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from safetensors import safe_open
from torch import Tensor

from kettle.formats.runtime import random_inputs, rules, sampling, stand_ins
from kettle.formats.runtime.benchmark import Benchmark, WorkloadValues
from kettle.formats.schema import SOL, DefinitionTensor, DefinitionWorkload, Signature, Suite
from kettle.record.errors import usage_error
from kettle.record.verdict import BenchmarkAnswer

Axes = dict[str, int]
CustomInputs = Callable[[dict[str, Any], torch.device], Mapping[str, Any]]


class DefinitionBenchmark(Benchmark):
    def __init__(
        self,
        suite: Suite,
        signature: object,
        workloads: Mapping[str, WorkloadValues],
        file: str,
        run: Callable[..., Any],
        custom_inputs: CustomInputs | None = None,
    ) -> None:
        self.name = suite
        self.signature = Signature.model_validate(signature)
        self._workloads = [DefinitionWorkload(**each) for each in workloads.values()]
        self._folder = os.path.dirname(file)
        self._run = run
        self._custom_inputs = custom_inputs
        self._is_sampling = self.signature.op_type == "sampling"
        stated = list(map(_stated_numbers, self._workloads))
        self._varied = [
            (place, name)
            for place, name in enumerate(self.signature.inputs)
            if len({each.get(name) for each in stated}) > 1
        ]

    def inputs(self, values: WorkloadValues) -> list[Any]:
        workload, device = DefinitionWorkload(**values), torch.get_default_device()
        axes, given = self._all_axes(workload.axes), workload.inputs
        drawn: dict[str, Any] = {
            n: each.value for n, each in given.items() if each.type == "scalar"
        }
        if self._custom_inputs and (
            workload.uuid is None or any(each.type == "custom" for each in given.values())
        ):
            # It was written for a process whose default device is the CPU.
            with torch.device("cpu"):
                drawn = {**self._custom_inputs(axes | drawn, device), **drawn}
        for name, spec in self.signature.inputs.items():
            if name in drawn:
                continue
            if name in given and given[name].type == "custom":
                raise usage_error(f"The definition's custom_inputs_entrypoint gives no {name}.")
            shape = _shape(spec, axes)
            if file := workload.files.get(name):
                drawn[name] = self._load(file, str(given[name].tensor_key), spec, shape)
            elif name in workload.files or workload.uuid is None:
                drawn[name] = stand_ins.draw(self.signature, name, shape, axes)
            else:
                drawn[name] = random_inputs.draw(self.signature, name, shape, self.name == SOL)
        return [drawn[name] for name in self.signature.inputs]

    def outputs(self, result: Any) -> Any:
        """One tensor, or a tuple in the definition's order, from any form that is allowed."""
        specs = self.signature.outputs
        if isinstance(result, Tensor):
            return result
        if isinstance(result, dict) and result.keys() >= specs.keys():
            result = [result[name] for name in specs]
        listed = result if isinstance(result, list | tuple) else [result]
        if len(listed) != len(specs):
            return result
        tensors = tuple(map(_as_tensor, listed, specs.values()))
        return tensors[0] if len(tensors) == 1 else tensors

    def varied_numbers(self, inputs: Sequence[Any]) -> list[tuple[str, Any]]:
        """Workloads with the same shapes may differ in a number, such as the k of a top-k."""
        return [(name, inputs[n]) for n, name in self._varied if isinstance(inputs[n], int | float)]

    def output_forms(self, inputs: Sequence[Any]) -> list[tuple[list[int], torch.dtype]]:
        """An output may have an axis that no input has, so their workload is looked for."""
        given = [
            (spec, list(value.shape))
            for spec, value in zip(self.signature.inputs.values(), inputs, strict=True)
            # Two fp4 values share an element, so such a tensor's shape says too little.
            if spec.shape and isinstance(value, Tensor) and "float4" not in spec.dtype
        ]
        numbers = self.varied_numbers(inputs)

        def differences(workload: DefinitionWorkload) -> int:
            return sum(_stated_numbers(workload).get(name) != value for name, value in numbers)

        for workload in sorted(self._workloads, key=differences):
            axes = self._all_axes(workload.axes)
            if all(_shape(spec, axes) == shape for spec, shape in given):
                break
        else:
            pairs = (zip(spec.shape or (), shape, strict=False) for spec, shape in given)
            axes = self._all_axes({axis: size for each in pairs for axis, size in each})
        outputs = self.signature.outputs.values()
        return [(_shape(each, axes) or [], random_inputs.dtype_of(each)) for each in outputs]

    def check_samples(self, samples: Tensor, inputs: Sequence[Any]) -> None:
        sampling.check(self._run, samples, inputs)

    def may_vary(self, tensor: Tensor) -> bool:
        return not self._is_sampling and super().may_vary(tensor)

    def warnings(self, workload: WorkloadValues) -> list[str]:
        parsed = DefinitionWorkload(**workload)
        if parsed.absent:
            return [
                f"The safetensors files with {' and '.join(parsed.absent)} are not here, so "
                "kettle made up values that fit: download the dataset's blob folder."
            ]
        if any(each.uuid for each in self._workloads):
            return []
        return ["The definition has no file of workloads, so kettle made up its sizes and values."]

    def stated_tolerance(self, workload: WorkloadValues) -> float:
        return min(float(workload.get("tolerance", {}).get("max_rtol", 0)), 0.5)

    def answer(
        self, workload: WorkloadValues, output: Any, expected: Any, inputs: Sequence[Any]
    ) -> BenchmarkAnswer | None:
        if self._is_sampling:
            return None
        rule = functools.partial(rules.flashinfer, is_moe=self.signature.op_type == "moe")
        if self.name == SOL:
            rule = functools.partial(rules.sol, tolerance=DefinitionWorkload(**workload).tolerance)
        ours, theirs = (e if isinstance(e, tuple) else (e,) for e in (output, expected))
        return functools.reduce(BenchmarkAnswer.joined, map(rule, ours, theirs))

    def _all_axes(self, given: Axes) -> Axes:
        defined = self.signature.axes
        axes = {name: axis.value for name, axis in defined.items() if axis.value is not None}
        axes |= given
        for name, axis in defined.items():
            if axis.expression and name not in axes:
                axes[name] = int(eval(axis.expression, {"__builtins__": {}}, axes))
        return axes

    def _load(self, file: str, key: str, spec: DefinitionTensor, shape: list[int] | None) -> Any:
        # On a server it lies beside the problem. Elsewhere the dataset is on the import path.
        places = (os.path.join(folder, file) for folder in (self._folder, *reversed(sys.path)))
        path = next(filter(os.path.isfile, places), file)
        with torch.device("cpu"), safe_open(path, "pt") as tensors:
            tensor = tensors.get_tensor(key)
        if list(tensor.shape) != (shape or []) or tensor.dtype != random_inputs.dtype_of(spec):
            raise usage_error(
                f"{key} in {os.path.basename(file)} is {tensor.dtype} of {list(tensor.shape)}, "
                f"and the workload needs {spec.dtype} of {shape}."
            )
        return tensor.item() if shape is None else tensor.clone()


def _stated_numbers(workload: DefinitionWorkload) -> dict[str, Any]:
    """A definition's own function for inputs may pass an axis on as the input of that name."""
    return workload.axes | {n: e.value for n, e in workload.inputs.items() if e.type == "scalar"}


def _shape(spec: DefinitionTensor, axes: Axes) -> list[int] | None:
    if spec.shape is None:
        return None
    return [int(axis) if axis.isdecimal() else axes[axis] for axis in spec.shape]


def _as_tensor(value: Any, spec: DefinitionTensor) -> Any:
    if isinstance(value, int | float):
        device = "cuda" if torch.cuda.is_initialized() else "cpu"
        return torch.tensor(value, dtype=random_inputs.dtype_of(spec), device=device)
    return value

"""One call of a model, the same in the referee and in a runner."""

import dataclasses
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy
import torch
from torch.utils._pytree import tree_map_only

from kettle.problems.loading import tensors_in
from kettle.problems.nested import call_with, input_leaves

Leaves = dict[str, torch.Tensor | str]
"""A result by path, such as `output[1]`. What is neither tensor nor number stands as text."""
AFTER_CALL = " after the call"
"""Ends the path of an input that the reference changes."""


@dataclass(frozen=True)
class Arguments:
    inputs: list[Any]
    cotangents: dict[str, torch.Tensor] | None = None
    """For a backward pass: the gradient that arrives at each output."""


@dataclass(frozen=True)
class _WithGradients:
    output: object
    gradients: dict[str, torch.Tensor | None]


def take_step(
    model: torch.nn.Module, arguments: Arguments, parameters: Mapping[str, torch.Tensor]
) -> object:
    """Call with gradients off. `parameters` go by the reference's names."""
    if arguments.cotangents is None:
        return call_with(model, arguments.inputs)
    inputs = tree_map_only(torch.Tensor, _differentiable, arguments.inputs)
    sources = {f"input {index}": tensor for index, tensor in enumerate(tensors_in(inputs))}
    sources = {name: t for name, t in {**sources, **parameters}.items() if t.requires_grad}
    with torch.enable_grad():
        output = call_with(model, inputs)
        pairs = [
            (leaf, arguments.cotangents[path])
            for path, leaf in _walk(output, "output")
            if isinstance(leaf, torch.Tensor)
            and leaf.requires_grad
            and path in arguments.cotangents
        ]
    if not pairs or not sources:
        raise RuntimeError("no output has a gradient: wrap the kernel in a torch.autograd.Function")
    ends, cotangents = zip(*pairs, strict=True)
    found = torch.autograd.grad(ends, list(sources.values()), cotangents, materialize_grads=True)
    return _WithGradients(output, dict(zip(sources, found, strict=True)))


def leaves_of(result: object, device: torch.device) -> Leaves:
    if isinstance(result, _WithGradients):
        named = [(f"the gradient of {name}", value) for name, value in result.gradients.items()]
        return {**leaves_of(result.output, device), **{n: _leaf(v, device) for n, v in named}}
    return {path: _leaf(value, device) for path, value in _walk(result, "output")}


def state_of(inputs: list[Any], paths: Iterable[str], device: torch.device) -> Leaves:
    """What a call has left at these paths in its inputs."""
    leaves = input_leaves(inputs) if (paths := list(paths)) else {}
    return {path + AFTER_CALL: _leaf(leaves.get(path), device) for path in paths}


def is_state(path: str) -> bool:
    return path.endswith(AFTER_CALL)


def rebuilt(result: object, tensors: Mapping[str, torch.Tensor], path: str = "output") -> object:
    """A result in the form of `result`, with the given tensors. Dataclasses become dicts."""
    result = _fields(result.output if isinstance(result, _WithGradients) else result)
    if isinstance(result, Mapping):
        return {key: rebuilt(item, tensors, f"{path}[{key!r}]") for key, item in result.items()}
    if isinstance(result, list | tuple):
        return tuple(rebuilt(item, tensors, f"{path}[{n}]") for n, item in enumerate(result))
    return tensors.get(next(_walk(result, path))[0], result)


def is_comparable(leaf: torch.Tensor | str) -> bool:
    """False for None, and for an object of which only the type is known."""
    return not isinstance(leaf, str) or not (leaf == "None" or leaf.startswith("a "))


def _differentiable(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.detach().requires_grad_() if tensor.is_floating_point() else tensor


def _fields(value: object) -> object:
    if dataclasses.is_dataclass(value) and not isinstance(value, Mapping | type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    return value


def _walk(value: object, path: str) -> Iterator[tuple[str, object]]:
    value = _fields(value)
    if isinstance(value, Mapping):
        # A subclass's own methods could compute after the clock has stopped.
        for key, item in dict.items(value) if isinstance(value, dict) else value.items():
            yield from _walk(item, f"{path}[{key!r}]")
    elif isinstance(value, list | tuple):
        items = list.__iter__(value) if isinstance(value, list) else tuple.__iter__(value)
        for index, item in enumerate(items):
            yield from _walk(item, f"{path}[{index}]")
    elif isinstance(value, numpy.ndarray):
        yield f"{path} as a NumPy array", value
    elif isinstance(value, torch.Tensor) and value.layout is not torch.strided:
        yield f"{path} as a sparse tensor", value
    else:
        yield path, value


def _leaf(value: object, device: torch.device) -> torch.Tensor | str:
    if isinstance(value, torch.Tensor):
        return value if value.layout is torch.strided else value.to_dense()
    if isinstance(value, float):
        return torch.tensor(value, dtype=torch.float64, device=device)
    if isinstance(value, numpy.ndarray | numpy.number):
        return torch.as_tensor(value, device=device)
    if value is None or isinstance(value, int | str):
        return repr(value)[:1000]
    return f"a {type(value).__name__}"

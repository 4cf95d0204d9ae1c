"""The tensors and plain values inside a call's inputs, those held by objects included."""

import copy
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from types import FunctionType, ModuleType
from typing import Any

import torch
from torch.utils._pytree import register_pytree_node

_OPAQUE = (torch.Tensor, type, ModuleType, FunctionType)


@dataclass(frozen=True)
class Keyword:
    """An input that is passed by name."""

    name: str
    value: Any


register_pytree_node(
    Keyword, lambda each: ([each.value], each.name), lambda held, name: Keyword(name, *held)
)


def call_with(function: Callable[..., Any], inputs: Sequence[Any], *leading: object) -> Any:
    # This is inside every timed call.
    if inputs and type(inputs[0]) is Keyword:
        return function(*leading, **{each.name: each.value for each in inputs})
    return function(*leading, *inputs)


def input_leaves(inputs: Sequence[Any]) -> dict[str, object]:
    """By path, such as `input 1.keys[0]`, or `input mask` for a keyword."""
    seen: set[int] = set()
    named = [
        (each.name, each.value) if isinstance(each, Keyword) else (number, each)
        for number, each in enumerate(inputs)
    ]
    return {
        path: leaf for name, value in named for path, leaf in _walk(value, f"input {name}", seen)
    }


def input_tensors(inputs: Sequence[Any]) -> dict[str, torch.Tensor]:
    return {p: leaf for p, leaf in input_leaves(inputs).items() if isinstance(leaf, torch.Tensor)}


def map_inputs(change: Callable[[torch.Tensor], torch.Tensor], inputs: Sequence[Any]) -> list[Any]:
    """A copy in which each tensor is changed. One that stands twice is still one tensor."""
    tensors = {id(tensor): tensor for tensor in input_tensors(inputs).values()}
    return copy.deepcopy(list(inputs), {key: change(tensor) for key, tensor in tensors.items()})


def _walk(value: object, path: str, seen: set[int]) -> Iterator[tuple[str, object]]:
    members = _members(value)
    if members is None:
        yield path, value
    elif id(value) not in seen:
        seen.add(id(value))
        for step, member in members:
            yield from _walk(member, path + step, seen)


def _members(value: object) -> list[tuple[str, object]] | None:
    if isinstance(value, Mapping):
        return [(f"[{key!r}]", item) for key, item in value.items()]
    if isinstance(value, list | tuple):
        return [(f"[{index}]", item) for index, item in enumerate(value)]
    if isinstance(value, (*_OPAQUE, int, float, str)):
        return None
    slots = [name for kind in type(value).__mro__ for name in vars(kind).get("__slots__", ())]
    named = {name: getattr(value, name, None) for name in slots if not name.startswith("__")}
    named |= getattr(value, "__dict__", {})
    return [(f".{name}", member) for name, member in named.items()] or None

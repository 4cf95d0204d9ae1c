"""The form of a call, and whether its sizes were judged. `torch.compile` can trace all of it."""

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

Tree = tuple[Any, ...]
"""A value without its tensors and integers, such as `("tuple", ("tensor", "torch.int64", 2))`."""

ALIGNMENT_BYTES = 16
_PLAIN_TENSORS = ("Tensor", "Parameter", "FakeTensor", "FunctionalTensor")
_MOST_DEPTH = 4


def describe(
    value: Any, tensors: list[Tensor], numbers: list[int], layer: int | None = None, depth: int = 0
) -> Tree:
    """Its tensors and integers are added to the lists. `depth` counts the objects around it.

    A cache has an entry for each layer. So of a list in an object, only that of `layer` counts.
    """
    kind = type(value)
    if isinstance(value, Tensor):
        if value.layout != torch.strided or kind.__name__ not in _PLAIN_TENSORS:
            return ("object", "unusual tensor")
        tensors.append(value)
        return ("tensor", str(value.dtype), value.dim())
    if value is None or isinstance(value, (bool, float, str)):
        return ("constant", value)
    if isinstance(value, (int, torch.SymInt)):
        numbers.append(value)  # type: ignore[arg-type]
        return ("int",)
    if kind is tuple or kind is list:
        items = value
        if kind is list and depth and layer is not None:
            items, layer = value[layer : layer + 1], None
        return (kind.__name__, *[describe(each, tensors, numbers, layer, depth) for each in items])
    if kind is dict and all([isinstance(key, str) for key in value]):
        keys = sorted(value)
        return ("dict", *[(k, describe(value[k], tensors, numbers, layer, depth)) for k in keys])
    if torch.compiler.is_compiling() or depth == _MOST_DEPTH:
        return ("object",)
    if isinstance(value, (torch.dtype, torch.device, slice)):
        return ("object", str(value))
    if isinstance(value, type) or inspect.isroutine(value):
        return ("object", value.__name__)
    if isinstance(value, functools.partial):
        held = (value.func, value.args, value.keywords)
        return ("object", "partial", describe(held, tensors, numbers, layer, depth + 1))
    members = {
        str(name): member
        for name, member in _members(value)
        if member is not None and not callable(member) and not isinstance(member, torch.device)
    }
    return ("object", kind.__name__, describe(members, tensors, numbers, layer, depth + 1))


def _members(value: Any) -> Any:
    if isinstance(value, dict):
        return value.items()
    if isinstance(value, (tuple, list)):
        return enumerate(value)
    if hasattr(value, "__dict__"):
        return vars(value).items()
    return [(name, getattr(value, name, None)) for name in getattr(value, "__slots__", ())]


def rebuild(tree: Tree, tensors: list[Tensor], numbers: list[int]) -> Any:
    """The reverse of `describe`, for a tree without objects. It empties the lists."""
    if tree[0] == "tensor":
        return tensors.pop(0)
    if tree[0] == "int":
        return numbers.pop(0)
    if tree[0] == "constant":
        return tree[1]
    if tree[0] == "dict":
        return {key: rebuild(item, tensors, numbers) for key, item in tree[1:]}
    items = [rebuild(item, tensors, numbers) for item in tree[1:]]
    return tuple(items) if tree[0] == "tuple" else items


def named_arguments(
    parameters: Sequence[str],
    defaults: Sequence[tuple[str, Any]],
    args: Sequence[Any],
    kwargs: dict[str, Any],
) -> dict[str, Any]:
    """The same whether they come by position, by name or by default."""
    values = dict(defaults)
    for place, value in enumerate(args):
        values[parameters[place] if place < len(parameters) else str(place)] = value
    values.update(kwargs)
    return values


def held_tensors(value: object) -> list[Tensor]:
    found: list[Tensor] = []
    describe(value, found, [])
    return found


def has_order(tensor: Tensor, order: Sequence[int]) -> bool:
    """Whether it lies in memory without gaps, with its dimensions from outermost to innermost."""
    shape, strides, step = tensor.shape, tensor.stride(), 1
    for dim in order[::-1]:
        if shape[dim] > 1 and strides[dim] != step:
            return False
        step = step * shape[dim]
    return True


class Region(NamedTuple):
    """Sizes that were judged."""

    bounds: tuple[tuple[int, int, int], ...]
    """For each size: the least, the most, and the step between them."""
    relations: tuple[tuple[int, tuple[tuple[int, int], ...]], ...]
    """Each is a constant and pairs of a size's index and a factor, whose sum must be 0."""
    most_elements: int

    def holds(self, sizes: Sequence[int], elements: int) -> bool:
        for size, (least, most, step) in zip(sizes, self.bounds, strict=True):
            if size < least or size > most or (step > 1 and (size - least) % step != 0):
                return False
        for constant, terms in self.relations:
            if sum([factor * sizes[index] for index, factor in terms]) + constant != 0:
                return False
        return elements <= self.most_elements


class OutputSpec(NamedTuple):
    dtype: str
    order: tuple[int, ...]
    shape: tuple[tuple[str, int], ...] | None
    """`("fixed", n)` or `("as", index of a size)` for each dimension. None: ask the original."""


class CallForm(NamedTuple):
    """Calls that differ only in their sizes."""

    tree: Tree
    passed: tuple[str, ...]
    """The arguments that the judge gave, in its order."""
    by_name: bool
    integers: int
    orders: tuple[tuple[int, ...] | None, ...]
    """For each tensor. With None it has gaps, and its strides count as sizes."""
    aligned: tuple[bool, ...]
    regions: tuple[Region, ...] = ()
    changed: tuple[int, ...] = ()
    """The tensors that the call changes."""
    result: Tree | None = None
    """None where the call cannot be an operator."""
    outputs: tuple[OutputSpec, ...] = ()

    def invoke(self, model: Callable[..., Any], values: dict[str, Any]) -> Any:
        if self.by_name:
            return model(**{name: values[name] for name in self.passed})
        return model(*[values[name] for name in self.passed])

    def has_layouts(self, tensors: Sequence[Tensor]) -> bool:
        pairs = zip(tensors, self.orders, strict=True)
        return all([order is None or has_order(tensor, order) for tensor, order in pairs])

    def sizes(self, tensors: Sequence[Tensor], numbers: Sequence[int]) -> list[int]:
        found: list[int] = []
        for tensor, order in zip(tensors, self.orders, strict=True):
            found += list(tensor.shape)
            if order is None:
                found += [tensor.stride(dim) for dim in range(tensor.dim())]
        return [*found, *numbers]

    def has_sizes(self, tensors: Sequence[Tensor], numbers: Sequence[int]) -> bool:
        sizes, elements = self.sizes(tensors, numbers), most_elements(tensors)
        return any([region.holds(sizes, elements) for region in self.regions])


def most_elements(tensors: Sequence[Tensor]) -> int:
    most = 0
    for tensor in tensors:
        if tensor.numel() > most:
            most = tensor.numel()
    return most

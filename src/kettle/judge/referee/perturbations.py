"""Ways to run the reference as an honest kernel might differ from it, operator by operator."""

import re
from collections.abc import Sequence
from enum import Flag, auto
from typing import Any

import torch
from torch import Tensor

from kettle.judge import compare
from kettle.judge.dtypes import as_bits, is_wide_float, precision_name
from kettle.judge.watcher import (
    EMPTY,
    OperatorWatcher,
    address_of,
    largest_made_bytes,
    named_arguments,
)
from kettle.problems.loading import tensors_in
from kettle.runtime.constructing import is_plain

SELECTORS = {"argmax", "argmin", "max", "min", "topk", "sort", "kthvalue", "median", "mode"}
THRESHOLDS = {
    *("round", "floor", "ceil", "trunc", "frac", "sign", "sgn", "heaviside", "frexp"),
    *("gt", "ge", "lt", "le", "threshold", "hardshrink", "histc", "bucketize", "searchsorted"),
    *("floor_divide", "remainder", "fmod"),
}
_MOVES = re.compile(
    r"_like$|^new_|empty|zeros|ones|full|fill|copy|clone|^(cat|stack|set|resize|where|flip|roll)$"
    r"|index$|index_(put|select)|gather|^scatter$|_scatter$|^embedding$|masked_select|repeat|pad"
    r"|_unsafe_view|^tri[ul]$|^(a?max|a?min|maximum|minimum|aminmax|cummax|cummin)$|max_pool"
    r"|^(topk|sort|kthvalue|median|mode|_unique2|relu|abs|neg|clamp\w*|hardtanh|lift_fresh|scalar_tensor)$"
)
_SUMS = re.compile(r"^(add|r?sub|sum|mean|dot|mv|mm|bmm|addmm|convolution)$")
_MIXES = re.compile(r"sum|mean|mm|mv|dot|conv|norm|softmax|attention|var|std|pool|_add|loss|fft")
_INDEXES_A_DIMENSION = re.compile(r"(gather|scatter(_add|_reduce)?|index_(select|add|copy|fill))$")
_CHUNK = 1 << 24
_MOST_RANKED = 1 << 26


class Census(OperatorWatcher):
    """Notes which operators run, and in which kinds of float."""

    def __init__(self) -> None:
        super().__init__()
        self.operators: set[str] = set()
        self.precisions: set[str] = set()
        self.has_thresholds = False
        self.longest_product = 0
        """The most terms that a matrix product adds up for one element."""
        self.largest_bytes = 0

    def watch(self, name: str, func: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        result = func(*args, **kwargs)
        self.largest_bytes = max(self.largest_bytes, largest_made_bytes(func, result))
        self.operators.add(name)
        if name in ("mm", "bmm", "addmm", "baddbmm", "mv"):
            left = args[int("add" in name)]
            self.longest_product = max(self.longest_product, left.shape[-1])
        self.precisions |= {p for t in tensors_in((args, result)) if (p := precision_name(t.dtype))}
        self.has_thresholds |= name in SELECTORS or _threshold_place(name, args, kwargs) is not None
        return result


class FilledEmpties(OperatorWatcher):
    """Fills what `empty` gives with one byte: 0, or 255, which is NaN in every float."""

    def __init__(self, byte: int) -> None:
        super().__init__()
        self._byte = byte

    def watch(self, name: str, func: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        result = func(*args, **kwargs)
        if name in EMPTY and is_plain(result):
            storage = result.untyped_storage()
            result.new_empty(0, dtype=torch.uint8).set_(storage).fill_(self._byte)
        return result


class InRange(OperatorWatcher):
    """Keeps a moved index or probability in its range. On a GPU, one outside ends the process."""

    def watch(self, name: str, func: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        given = list(args)
        if name in ("index", "index_put", "_index_put_impl"):
            given[1], dim = list(args[1]), 0
            for place, index in enumerate(args[1]):
                is_mask = index is not None and index.itemsize == 1
                if index is not None and not is_mask:
                    given[1][place] = index.clamp(-args[0].size(dim), args[0].size(dim) - 1)
                dim += index.dim() if is_mask else 1
        elif _INDEXES_A_DIMENSION.match(name) and args[0].dim():
            given[2] = args[2].clamp(0, args[0].size(args[1]) - 1)
        elif name == "embedding":
            given[1] = args[1].clamp(0, len(args[0]) - 1)
        elif name == "binary_cross_entropy":
            given[:2] = (each.clamp(0, 1) for each in args[:2])
        return func(*given, **kwargs)


class OtherRounding(OperatorWatcher):
    """Moves the result of each operator that rounds, by about its last digit."""

    def __init__(self, seed: int) -> None:
        super().__init__()
        self._seed = seed

    def watch(self, name: str, func: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        result = func(*args, **kwargs)
        narrows = name == "_to_copy" and result.itemsize < args[0].itemsize
        if narrows or not (func.is_view or _MOVES.search(name)):
            given = () if func._schema.is_mutable else {*map(address_of, tensors_in(args))}
            for tensor in filter(is_wide_float, tensors_in(result)):
                if address_of(tensor) in given:
                    continue
                eps = torch.finfo(tensor.dtype).eps
                nudge(tensor, eps / 2 if tensor.itemsize == 2 else 2 * eps, self._seed)
        return result


def nudge(tensor: Tensor, step: float, seed: int) -> Tensor:
    """Moves values in place by up to `step` of themselves. Equal values stay equal.

    A tensor of whole numbers holds a mask, counts or indices, and is left alone.
    """
    ordered = tensor.permute(sorted(range(tensor.dim()), key=lambda dim: -tensor.stride()[dim]))
    if 0 in ordered.stride() and not ordered.is_contiguous():
        return tensor
    for chunk in ordered.view(-1).split(_CHUNK) if ordered.is_contiguous() else (ordered,):
        moved = compare.widened(chunk) * _hashed(chunk, seed).mul_(step)
        moved = moved.nan_to_num_(0, 0, 0).mul_(_has_fractions(chunk))
        chunk.copy_(moved.add_(chunk))
    return tensor


def _hashed(values: Tensor, seed: int) -> Tensor:
    """Between -1 and 1, as if at random."""
    mixed = as_bits(values).int() + (seed * 7919 + 1)
    for multiplier in (0x2C1B3C6D, 0x297A2D39):
        mixed = (mixed ^ (mixed >> 15)).mul_(multiplier)
    return mixed.float().div_(2**31)


def _has_fractions(tensor: Tensor) -> Tensor:
    return tensor.frac().nan_to_num_(0).ne(0).any()


class Origin(Flag):
    """What a tensor's values have been through."""

    COMPUTED = auto()
    THRESHOLD = auto()
    SELECTION = auto()
    MIXED = auto()
    """A sum took in values that had been through a threshold or a selection."""


class OriginWatcher(OperatorWatcher):
    """Follows each tensor's `Origin`. Inputs and weights have none."""

    def __init__(self) -> None:
        super().__init__()
        self._origins: dict[int, Origin] = {}

    def origin_of(self, *values: object) -> Origin:
        found = Origin(0)
        for tensor in tensors_in(values):
            found |= self._origins.get(address_of(tensor), Origin(0))
        return found

    def follow(self, name: str, func: Any, given: object, result: object) -> None:
        if func.is_view:
            return
        origin = self.origin_of(given)
        if _MIXES.search(name) and origin & (Origin.THRESHOLD | Origin.SELECTION):
            origin |= Origin.MIXED
        if not _MOVES.search(name):
            origin |= Origin.COMPUTED
        self._origins.update(dict.fromkeys(map(address_of, tensors_in(result)), origin))

    def mark(self, result: object, origin: Origin) -> None:
        for tensor in tensors_in(result):
            self._origins[address_of(tensor)] = self.origin_of(tensor) | origin


class ShiftedThresholds(OriginWatcher):
    """Moves each value that meets a threshold by `step` of itself, and swaps near ties.

    Run once with each sign, it takes every element that is near a threshold one step across.
    """

    def __init__(self, step: float) -> None:
        super().__init__()
        self._step = step

    def watch(self, name: str, func: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        place = _threshold_place(name, args, kwargs)
        if place is not None:
            shifted = (args[place] + self._margin(args[place], self._step)).to(args[place].dtype)
            if place == 0 and func._schema.is_mutable and "out" not in kwargs:
                shifted = args[0].copy_(shifted)
            result = func(*args[:place], shifted, *args[place + 1 :], **kwargs)
        else:
            result = func(*args, **kwargs)
        self.follow(name, func, (args, kwargs), result)
        if place is not None:
            self.mark(result, Origin.THRESHOLD)
        elif name != "mode" and (indices := selected_indices(name, args, result)) is not None:
            self._swap_near_ties(func, args, kwargs, indices)
        return result

    def _swap_near_ties(
        self, func: Any, args: Sequence[Any], kwargs: dict[str, Any], indices: Tensor
    ) -> None:
        scores, given = args[0], named_arguments(func, args, kwargs)
        computed = Origin.COMPUTED in self.origin_of(scores)
        settled = given.get("stable") and not computed
        if settled or not is_wide_float(scores) or scores.numel() > _MOST_RANKED or "out" in kwargs:
            return
        line, dim = (scores.flatten(), 0) if given["dim"] is None else (scores, given["dim"])
        # Neighbours in rank move towards each other in one of the two runs.
        sides = line.argsort(dim=dim, stable=True).argsort(dim).remainder_(2).mul_(2).sub_(1)
        step = self._step if computed else self._step * 1e-6
        moved = scores.double() + self._margin(scores.double(), step) * sides.view(scores.shape)
        indices.copy_(tensors_in(func(moved, *args[1:], **kwargs))[-1])
        self.mark(indices, Origin.SELECTION)

    def _margin(self, values: Tensor, step: float) -> Tensor:
        """A sum that lands near 0 still has the error of its terms. A 0 itself is exact."""
        size = compare.widened(values).abs().nan_to_num_(0, 0).add_(compare.rms(values) / 4)
        return size.mul_(step).mul_(values != 0).mul_(_has_fractions(values))


def selected_indices(name: str, args: Sequence[Any], result: object) -> Tensor | None:
    """The indices that an operator such as `topk` returns, if it is one."""
    if name not in SELECTORS or not args[0].dim() or not args[0].numel():
        return None
    outputs = tensors_in(result)
    return outputs[-1] if name.startswith("arg") or len(outputs) == 2 else None


def _threshold_place(name: str, args: Sequence[Any], kwargs: dict[str, Any]) -> int | None:
    """Which argument holds floats on which the operator's result jumps."""
    place = int(name in ("copy", "searchsorted"))
    if len(args) <= place or not isinstance(args[place], Tensor):
        return None
    if name in ("copy", "_to_copy"):
        dtype = args[0].dtype if place else kwargs.get("dtype") or args[0].dtype
        is_coarse = dtype.itemsize == 1 or precision_name(dtype) is None
        jumps = is_coarse and dtype is not torch.bool
    else:
        # ReLU's gradient jumps, where its value does not.
        has_gradient = name == "relu" and args[0].requires_grad
        jumps = name in THRESHOLDS or has_gradient or bool(kwargs.get("rounding_mode"))
    return place if jumps and is_wide_float(args[place]) and args[place].numel() else None


class Uncancelled(OperatorWatcher):
    """A sum whose terms cancel gives the sum of their magnitudes instead."""

    def watch(self, name: str, func: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        if (
            not _SUMS.match(name)
            or "out" in kwargs
            or not all(map(is_wide_float, tensors_in(args)))
        ):
            return func(*args, **kwargs)
        terms = [each.abs() if isinstance(each, Tensor) else each for each in args]
        if name.endswith("sub"):
            terms[1] = -terms[1]
        total, result = func(*terms, **kwargs).abs(), func(*args, **kwargs)
        return result.copy_(total) if compare.rms(result) <= compare.rms(total) / 100 else result


class Widened(OperatorWatcher):
    """Keeps a reference that names its dtypes, as in `x.float()`, in one wide type."""

    def __init__(self, dtype: torch.dtype) -> None:
        super().__init__()
        self._dtype = dtype

    def watch(self, name: str, func: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        if func is torch.ops.aten.view.dtype and max(args[0].itemsize, args[1].itemsize) > 1:
            raise TypeError("the reference reads a number's bits")
        dtype = kwargs.get("dtype")
        if dtype and dtype.is_floating_point and 1 < dtype.itemsize < self._dtype.itemsize:
            kwargs = {**kwargs, "dtype": self._dtype}
        return func(*args, **kwargs)

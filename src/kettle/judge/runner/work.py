"""Counting the FLOPs and bytes that a call needs, from the operators that it dispatches.

An operator that is not known here counts for nothing, so the least time stays a lower bound.
"""

import functools
import math
import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch

from kettle.judge.watcher import OperatorWatcher, address_of
from kettle.record.profile import Work
from kettle.runtime.constructing import is_plain

# For each product: the place of its left operand, whose last dimension is summed over.
_PRODUCTS = {
    **dict.fromkeys(("mm", "bmm", "mv", "dot", "vdot", "_int_mm", "_scaled_mm"), 0),
    "_grouped_mm": 0,
    **dict.fromkeys(("addmm", "baddbmm", "addmv", "_addmm_activation"), 1),
}
_GATHERS = {"embedding", "_embedding_bag", "_embedding_bag_forward_only"}
_GATHERS |= {"index", "index_select", "gather", "take"}
_COPIES = {"clone", "copy", "_to_copy", "fill", "zero"}
_SCANS = re.compile(r"sum|mean|prod|norm|softmax|pool|^(var|std|a?max|a?min|arg|cum)|_loss")
_SHAPE_ONLY = re.compile(r"_like$|^new_|^_unsafe_view$")


def count_work(call: Callable[[], object], sources: Iterable[torch.Tensor]) -> Work:
    """`sources` are the inputs and the weights."""
    counter = _Counter(sources)
    with counter:
        result = call()
    return counter.work(result)


class _Counter(OperatorWatcher):
    def __init__(self, sources: Iterable[torch.Tensor]) -> None:
        super().__init__()
        self._sizes = {address_of(t): t.untyped_storage().nbytes() for t in sources if is_plain(t)}
        self._read = dict.fromkeys(self._sizes, 0)
        self._written = dict.fromkeys(self._sizes, 0)
        self._product_flops = self._byte_product_flops = self._other_flops = 0

    def watch(self, name: str, func: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        result = func(*args, **kwargs)
        name, is_pointwise = _facts(func)
        if not name or not (given := _plain(args)) or not (made := _plain([result])):
            return result
        for place, tensor in enumerate(given):
            if (address := address_of(tensor)) in self._sizes:
                gathered = place == 0 and name in _GATHERS
                self._read[address] += _distinct_bytes(made[0] if gathered else tensor)
        if (address := address_of(made[0])) in self._sizes and is_pointwise:
            self._written[address] += _distinct_bytes(made[0])
        if len(given) > 1 and (flops := _product_flops(func, name, args, made[0])):
            self._product_flops += flops
            self._byte_product_flops += flops if given[1].element_size() == 1 else 0
        elif is_pointwise and name not in _COPIES and made[0].is_floating_point():
            self._other_flops += made[0].numel()
        elif _SCANS.search(name) and given[0].is_floating_point():
            self._other_flops += given[0].numel()
        return result

    def work(self, result: object) -> Work:
        outputs = {address_of(t): _distinct_bytes(t) for t in _plain([result])}
        written_bytes = sum(size for address, size in outputs.items() if address not in self._sizes)
        written_bytes += sum(min(self._written[at], size) for at, size in self._sizes.items())
        read_bytes = sum(min(self._read[at], size) for at, size in self._sizes.items())
        return Work(
            product_flops=self._product_flops,
            other_flops=self._other_flops,
            moved_bytes=read_bytes + written_bytes,
            written_bytes=written_bytes,
            byte_product_flops=self._byte_product_flops,
        )


@functools.cache
def _facts(func: Any) -> tuple[str, bool]:
    """The name is empty for an operator that reads no values."""
    name = func.overloadpacket.__name__.removesuffix("_")
    return "" if func.is_view or _SHAPE_ONLY.search(
        name
    ) else name, torch.Tag.pointwise in func.tags


def _product_flops(func: Any, name: str, args: Sequence[Any], output: torch.Tensor) -> int:
    if name in _PRODUCTS:
        left = args[_PRODUCTS[name]]
        return int(2 * output.numel() * left.shape[-1]) if is_plain(left) else 0
    if name == "convolution":
        each_filtered = args[0] if args[6] else output
        return int(2 * each_filtered.numel() * math.prod(args[1].shape[1:]))
    if name.startswith("_scaled_dot_product") and "backward" not in name:
        query, key, value = args[:3]
        named = dict(zip((each.name for each in func._schema.arguments), args, strict=False))
        keys = min(key.shape[-2], query.shape[-2]) / 2 if named.get("is_causal") else key.shape[-2]
        return int(2 * math.prod(query.shape[:-1]) * keys * (query.shape[-1] + value.shape[-1]))
    return 0


def _plain(values: Iterable[object]) -> list[torch.Tensor]:
    # A pytree walk for each of a reference's 100,000 operators would take seconds.
    found = []
    for value in values:
        if isinstance(value, torch.Tensor):
            found += [value] if is_plain(value) else []
        elif isinstance(value, list | tuple | dict):
            found += _plain(value.values() if isinstance(value, dict) else value)
    return found


def _distinct_bytes(tensor: torch.Tensor) -> int:
    steps = zip(tensor.shape, tensor.stride(), strict=True)
    return math.prod(size for size, stride in steps if stride or not size) * tensor.element_size()

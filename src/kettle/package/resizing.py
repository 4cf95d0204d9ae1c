"""A problem's inputs at other sizes than its workloads have."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from kettle.problems.nested import input_tensors, map_inputs

Shapes = Sequence[tuple[int, Sequence[int], Sequence[int]]]
"""A tensor's place among the inputs, its new shape, and the order of its dimensions."""


def resized(inputs: Any, shapes: Shapes) -> Any:
    """Tensors are cut short or repeated, so indices and masks keep values that they had."""
    tensors = list(input_tensors([inputs]).values())
    wanted = {id(tensors[place]): (list(shape), list(order)) for place, shape, order in shapes}

    def change(tensor: torch.Tensor) -> torch.Tensor:
        if id(tensor) not in wanted:
            return tensor
        shape, order = wanted[id(tensor)]
        result = torch.empty_permuted(shape, order, dtype=tensor.dtype, device=tensor.device)
        for dim, (old, new) in enumerate(zip(tensor.shape, shape, strict=True)):
            if new != old:
                tensor = tensor.index_select(dim, torch.arange(new, device=tensor.device) % old)
        return result.copy_(tensor)

    return map_inputs(change, [inputs])[0]


def resizing(get_inputs: Callable[..., Any], workloads: Mapping[str, Any]) -> Callable[..., Any]:
    """A `get_inputs` for workloads that each name one of the problem's, and give new shapes."""
    return lambda workload, shapes: resized(get_inputs(**workloads[workload]), shapes)

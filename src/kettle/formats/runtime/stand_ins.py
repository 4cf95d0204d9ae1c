"""Values for an input whose real ones are not here, by FlashInfer-Bench's names for inputs.

Like the files that they stand for, the integers are the same in every draw.
"""

import math
from typing import Any

import torch
from torch import Tensor

from kettle.formats.runtime import random_inputs
from kettle.formats.schema import Signature
from kettle.record.errors import usage_error

_SCALARS = {"local_expert_offset": 0, "eps": 1e-6, "sm_scale": 0.09, "scale": 0.09}
# For offsets, the axes that they may end at. For indices, the axis that they point into.
_OFFSETS = {
    "qo_indptr": ("total_q",),
    "kv_indptr": ("num_kv_indices", "total_kv"),
    "cu_seqlens": ("total_seq_len",),
}
_INDICES = {
    "kv_indices": "num_pages",
    "sparse_indices": "num_pages",
    "state_batch_indices": "state_cache_size",
    "initial_state_indices": "pool_size",
    "positions": "max_seq_len",
    "topk_ids": "num_experts",
}
_MOST_TOP_K = 100


def draw(signature: Signature, name: str, shape: list[int] | None, axes: dict[str, int]) -> Any:
    dtype = random_inputs.dtype_of(signature.inputs[name])
    if shape is None and (name in _SCALARS or dtype.is_floating_point):
        return _SCALARS.get(name, 1.5)
    if shape is not None and (dtype.is_floating_point or dtype.itemsize == 1):
        return _measurements(signature, name, shape).to(dtype)
    with torch.device("cpu"):
        integers = None if shape is None else _integers(name, shape, axes)
    if integers is None:
        raise usage_error(
            f"kettle cannot make up the integers of {name}, whose meaning it does not know: give "
            f"{signature.name} a workload with their values."
        )
    return integers.to(dtype)


def _measurements(signature: Signature, name: str, shape: list[int]) -> Tensor:
    if name == "probs":
        # A language model puts most of its weight on a few tokens.
        return torch.randn(shape).mul_(4).softmax(-1)
    if name == "top_p":
        return torch.empty(shape).uniform_(0.5, 0.95)
    if (signature.op_type, name) == ("gdn", "k"):
        # The delta rule diverges on longer keys.
        return torch.nn.functional.normalize(torch.randn(shape), dim=-1)
    by_name = signature.op_type != "gemm"
    tensor: Tensor = random_inputs.draw(signature, name, shape, by_name)
    return tensor


def _integers(name: str, shape: list[int], axes: dict[str, int]) -> Tensor | None:
    generator, page = torch.Generator().manual_seed(0), axes.get("page_size", 1)
    if total := next((axes[axis] for axis in _OFFSETS.get(name, ()) if axis in axes), None):
        # The shares are the same for queries and keys, so that no sequence has fewer keys.
        ends = (0.5 + torch.rand(shape[0] - 1, generator=generator).double()).cumsum(0)
        return torch.cat([ends.new_zeros(1), (ends / ends[-1] * total).round()])
    if _INDICES.get(name) in axes:
        is_sparse = name == "sparse_indices"
        size = axes[_INDICES[name]] * (page if is_sparse else 1)
        if not size:
            raise usage_error(f"The workload's {name} points into {_INDICES[name]}, which is 0.")
        order = torch.rand(math.prod(shape[:-1]), size, generator=generator).argsort()
        places = torch.arange(shape[-1])
        indices = order[:, places % size]
        return (indices.where(places < size, -1) if is_sparse else indices).view(shape)
    if name == "kv_last_page_len":
        return torch.randint((page + 1) // 2, page + 1, shape, generator=generator)
    if name == "top_k":
        return torch.randint(1, _MOST_TOP_K + 1, shape, generator=generator)
    return None

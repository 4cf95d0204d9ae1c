"""The values of an input that a workload calls random, distributed as its benchmark has them."""

import math
import re
from typing import Any

import torch
from torch import Tensor

from kettle.formats.schema import DefinitionTensor, Signature

# Halfway between neighbouring magnitudes of e2m1: 0, 0.5, 1, 1.5, 2, 3, 4 and 6.
_FP4_EDGES = (0.25, 0.75, 1.25, 1.75, 2.5, 3.5, 5.0)
_UNIFORM = {"A": (-1.0, -0.001), "A_log": (-5.0, -1.0), "g": (-5.0, 0.0)}
_BINARY_MASK = re.compile(r"(x|text|aspect_ratio|drop|attention)_mask")
_SAYS_BINARY = re.compile(r"binary|\{0, 1\}|0 or 1|1\.0 for valid|0\.0 for masked")
_POSITIVE = re.compile(r"(rstd|std|variance|var|.*_(rstd|std|var))\d*|.*_variance")
_WEIGHT = re.compile(r"(weight|.*_(weights?|projs?|weight_matrix))\d*")


def dtype_of(spec: DefinitionTensor) -> torch.dtype:
    dtype: torch.dtype = getattr(
        torch, "float4_e2m1fn_x2" if "float4" in spec.dtype else spec.dtype
    )
    return dtype


def draw(signature: Signature, name: str, shape: list[int] | None, by_name: bool) -> Any:
    """`by_name` is SOL-ExecBench's way: an input's name and description say what it stands for."""
    spec = signature.inputs[name]
    dtype = dtype_of(spec)
    if shape is None:
        return _plain([], dtype).item()
    tensor = None
    if by_name and dtype.is_floating_point and dtype.itemsize > 1:
        tensor = _by_name(name, (spec.description or "").lower(), shape, dtype)
    tensor = _plain(shape, dtype) if tensor is None else tensor.to(dtype)
    return tensor.softmax(-1) if (signature.op_type, name) == ("sampling", "probs") else tensor


def _plain(shape: list[int], dtype: torch.dtype) -> Tensor:
    if not dtype.is_floating_point:
        ranges = {torch.bool: (0, 2), torch.uint8: (0, 256), torch.int8: (-128, 128)}
        return torch.randint(*ranges.get(dtype, (-1024, 1024)), shape, dtype=dtype)
    if dtype.itemsize > 1:
        return torch.randn(shape, dtype=dtype)
    # In 16 bits, since the experts of one layer can fill half a GPU even so.
    values = torch.randn(shape, dtype=torch.float16)
    if "float4" not in str(dtype):
        return values.clamp_(-2, 2).to(dtype)
    edges = values.new_tensor(_FP4_EDGES)
    codes = (torch.bucketize(values.abs(), edges, out_int32=True) + 8 * (values < 0)).byte()
    return (codes[..., ::2] | codes[..., 1::2] << 4).view(dtype)


def _by_name(name: str, says: str, shape: list[int], dtype: torch.dtype) -> Tensor | None:
    if norm := re.fullmatch(r"(?:norm|.+norm\d*|norm\d+)_(weight|bias)", name):
        return torch.full(shape, float(norm[1] == "weight"), dtype=dtype)
    is_square = len(shape) > 1 and shape[-1] == shape[-2]
    is_causal = "attention mask" in says and "causal" in says
    if is_square and (is_causal or name in ("attention_mask", "causal_mask")):
        return torch.full(shape, torch.finfo(dtype).min, dtype=dtype).triu_(1)
    if _BINARY_MASK.fullmatch(name) or (name.endswith("_mask") and _SAYS_BINARY.search(says)):
        return torch.randint(0, 2, shape)
    if wave := re.fullmatch(r"(cos|sin)(?:_cached)?|rope_(cos|sin)", name):
        angles = torch.randn(shape).clamp_(-math.pi, math.pi)
        return angles.cos_() if "cos" in wave.groups() else angles.sin_()
    if _POSITIVE.fullmatch(name):
        return torch.randn(shape, dtype=dtype).abs_() + 0.1
    if name == "A_cumsum":
        return torch.empty(shape, dtype=dtype).uniform_(-0.1, 0).cumsum(-1)
    if name in _UNIFORM:
        return torch.empty(shape, dtype=dtype).uniform_(*_UNIFORM[name])
    is_softmax = "softmax" in says and "output" in says
    if is_softmax or name in ("attn_weights", "attention_weights", "routing_weights"):
        return torch.randn(shape).softmax(-1)
    if len(shape) > 1 and _WEIGHT.fullmatch(name):
        return torch.randn(shape, dtype=dtype).div_(math.sqrt(shape[-1]))
    return None

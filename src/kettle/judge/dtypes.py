"""Working with tensors of any dtype, the ones that PyTorch has few operators for included."""

import torch
from torch import Tensor

_FP4_MAGNITUDES = (0, 0.5, 1, 1.5, 2, 3, 4, 6)
_SAME_SIZE = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}
_NAMES = {torch.float16: "fp16", torch.bfloat16: "bf16"}
PRECISION_BITS = {"fp4": 2, "fp8": 4, "bf16": 8, "fp16": 11, "tf32": 11, "fp32": 24}
"""The significant bits of each kind of float."""


def precision_name(dtype: torch.dtype) -> str | None:
    """None for what is not a float."""
    if not dtype.is_floating_point:
        return "fp32" if dtype.is_complex else None
    return "fp4" if _is_fp4(dtype) else "fp8" if dtype.itemsize == 1 else _NAMES.get(dtype, "fp32")


def is_wide_float(tensor: Tensor) -> bool:
    """Whether it is a dense tensor of floats that arithmetic works on."""
    return tensor.is_floating_point() and tensor.itemsize > 1 and tensor.layout is torch.strided


def as_numbers(tensor: Tensor) -> Tensor:
    """The same values in an ordinary real type. A pair of fp4 values becomes two elements."""
    tensor = tensor.detach()
    if _is_fp4(tensor.dtype):
        codes = torch.atleast_1d(tensor.view(torch.uint8))
        values = [*_FP4_MAGNITUDES, *(-each for each in _FP4_MAGNITUDES)]
        table = torch.tensor(values, dtype=torch.bfloat16, device=tensor.device)
        return table[torch.stack([codes & 15, codes >> 4], -1).flatten(-2).int()]
    if tensor.is_complex():
        return torch.view_as_real(tensor.resolve_conj())
    if tensor.is_floating_point():
        return tensor.bfloat16() if tensor.itemsize == 1 else tensor
    if tensor.dtype in (torch.uint16, torch.uint32, torch.uint64):
        return tensor.long()
    return tensor.to(torch.uint8) if tensor.dtype is torch.bool else tensor


def as_bits(tensor: Tensor) -> Tensor:
    """A view as integers, which can always be copied and compared."""
    tensor = tensor.detach()
    if tensor.is_complex():
        tensor = torch.view_as_real(tensor.resolve_conj())
    return tensor.resolve_neg().view(_SAME_SIZE[tensor.itemsize])


def same_bits(first: Tensor, second: Tensor) -> bool:
    if (first.shape, first.dtype, first.layout) != (second.shape, second.dtype, second.layout):
        return False
    if first.layout is not torch.strided:
        first, second = first.to_dense(), second.to_dense()
    return torch.equal(as_bits(first), as_bits(second).to(first.device))


def _is_fp4(dtype: torch.dtype) -> bool:
    return "float4" in str(dtype)

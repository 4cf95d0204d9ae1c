"""The other values that some trials put into a problem's inputs."""

import math
import random
from collections.abc import Callable, Collection
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map

from kettle.judge.dtypes import as_bits, as_numbers, is_wide_float
from kettle.judge.referee.trials import Trial, Values
from kettle.problems.nested import input_leaves, map_inputs
from kettle.problems.sizes import derive_seed

_SMALL_FACTOR = 1e-3
# By position, factors are about this, and each bit of an index moves them by a tenth or so.
_TYPICAL_FACTOR, _BIT_STEPS = 0.4, (0.06, 0.14)
_FLIPPED_SHARE = 0.25
_FIRST_FEW = 4096
_SCALABLE = (torch.int8, torch.uint8, torch.float8_e4m3fn, torch.float8_e5m2)


def varied(
    inputs: list[Any],
    trial: Trial,
    fixed: Collection[str],
    may_vary: Callable[[Tensor], bool] = lambda _: True,
) -> list[Any]:
    """`fixed` has the paths of the inputs that are the same in every draw."""
    values = trial.values
    if values is Values.USUAL:
        return inputs
    if values not in (Values.CONSTANTS, Values.NONZERO_CONSTANTS):
        return map_inputs(lambda t: _vary(t, values, trial.seed) if may_vary(t) else t, inputs)
    paths = {id(leaf): path for path, leaf in input_leaves(inputs).items() if path in fixed}

    def unfixed(tensor: Tensor) -> Tensor:
        if id(tensor) not in paths:
            return tensor
        return _unfix(
            tensor, values is Values.CONSTANTS, derive_seed(trial.seed, paths[id(tensor)])
        )

    def moved(leaf: object) -> object:
        return (leaf * 0.75 or 0.25 * (values is Values.CONSTANTS)) if type(leaf) is float else leaf

    return list(tree_map(moved, map_inputs(unfixed, inputs)))


def can_unfix(leaf: object) -> bool:
    """Whether `Values.CONSTANTS` changes an input that is the same in every draw."""
    if isinstance(leaf, Tensor):
        return _unfix(leaf, True, 0) is not leaf
    return type(leaf) is float and math.isfinite(leaf)


def holds_measurements(tensor: Tensor) -> bool:
    """Floats that are all whole numbers are masks, labels or indices, and stay as they are."""
    if not is_wide_float(tensor):
        return False
    # The first few elements nearly always settle it.
    first = tensor.view(-1)[:_FIRST_FEW] if tensor.is_contiguous() else tensor
    return any(each.frac().nan_to_num_(0).any() for each in (first, tensor))


def with_values(tensor: Tensor, values: Tensor) -> Tensor:
    """New contents in the old layout."""
    if values.stride() == tensor.stride() and not tensor.storage_offset():
        return values
    result = same_layout_copy(tensor)
    distinct = tuple(slice(None) if stride else slice(1) for stride in tensor.stride())
    as_bits(result)[distinct].copy_(as_bits(values)[distinct])
    return result


def same_layout_copy(tensor: Tensor) -> Tensor:
    if tensor.layout is not torch.strided or (
        tensor.is_contiguous() and not tensor.storage_offset()
    ):
        return tensor.clone()
    storage = tensor.untyped_storage().clone()
    return tensor.new_empty(0).set_(storage, tensor.storage_offset(), tensor.shape, tensor.stride())


def _vary(tensor: Tensor, values: Values, seed: int) -> Tensor:
    """Zeros and symmetry survive."""
    if values is Values.BY_POSITION and _is_quantised(tensor) and tensor.dtype in _SCALABLE:
        scaled = _position_factors(tensor.float(), seed).mul_(tensor.float())
        return with_values(tensor, scaled.to(tensor.dtype))
    if not holds_measurements(tensor):
        return tensor
    if values is Values.SIGNED and (tensor < 0).any():
        changed = tensor * 3
    elif values is Values.SIGNED:
        is_flipped = as_bits(tensor).bitwise_and(16).bool()
        changed = is_flipped.to(tensor.dtype).mul_(-6).add_(3).mul_(tensor)
    elif values is Values.BY_POSITION:
        changed = _position_factors(tensor, seed).mul_(tensor).to(tensor.dtype)
    elif values is Values.NEGATIVE:
        changed = tensor.abs().neg_()
    elif values is Values.LARGE:
        changed = tensor * (8 if tensor.dtype is torch.float16 else 100)
    else:
        changed = tensor * _SMALL_FACTOR
    if not tensor.sum().isfinite():
        torch.where(tensor.isfinite(), changed, tensor, out=changed)
    return with_values(tensor, changed)


def _position_factors(tensor: Tensor, seed: int) -> Tensor:
    """No half, quarter or small stride of a dimension has the statistics of the rest.

    They are at most 1, so values stay within their usual range. They are largest at the end of
    each dimension, where tails get dropped. Dimensions of one size get the same factors.
    """
    typical = math.log(_TYPICAL_FACTOR * random.Random(seed).uniform(0.6, 1.2))
    dtype = torch.promote_types(tensor.dtype, torch.float32)
    logs = torch.full((), typical, dtype=dtype, device=tensor.device)
    for size in tensor.shape:
        chance = random.Random(derive_seed(seed, size))
        along = logs.new_zeros(1)
        while len(along) < size:
            step = chance.uniform(*_BIT_STEPS)
            along = torch.cat([along - step, along + step])
        along = along[:size]
        for stride in (3, 5, 7):
            along[::stride] -= 2 * chance.uniform(*_BIT_STEPS)
        if size > 32:
            along[-math.ceil(size / 256) :] = -typical
        logs = logs[..., None] + along
    return logs.clamp_(max=0).exp_()


def _unfix(tensor: Tensor, with_zeros: bool, seed: int) -> Tensor:
    """Values that suit whatever a constant may stand for: a gain, a bias, a mask or a length."""
    if tensor.layout is not torch.strided or not tensor.numel() or tensor.is_complex():
        return tensor
    numbers = as_numbers(tensor)
    least, most = float(numbers.min()), float(numbers.max())
    if least != most:
        if not (_is_quantised(tensor) or _is_index_table(tensor, most - least)):
            return tensor
        return with_values(tensor, as_bits(tensor).roll(1).view(tensor.dtype))
    generator = torch.Generator(tensor.device).manual_seed(seed)
    chance = torch.rand(tensor.shape, generator=generator, device=tensor.device)
    if numbers.shape != tensor.shape or not math.isfinite(most):
        return tensor
    # A float vector is a gain or a bias. With more dimensions it may be a mask.
    may_be_mask = tensor.dim() > 1 or not tensor.is_floating_point()
    if with_zeros and most in (0, 1) and may_be_mask and tensor.numel() > 1:
        flipped = chance < _FLIPPED_SHARE
        # No row is masked altogether, and something changes however small the tensor is.
        flipped[..., 0] = False
        flipped.view(-1)[-1] = True
        changed = torch.where(flipped, 1 - most, most)
    elif tensor.is_floating_point():
        changed = (most or 0.5) * (0.9 - 0.4 * chance)
        changed = changed.ceil() if most > 2 and most.is_integer() else changed
    elif with_zeros and (most > 2 or most == 0) and tensor.dtype is not torch.bool:
        changed = (most * (0.9 - 0.4 * chance)).floor().clamp(min=1)
    else:
        return tensor
    return with_values(tensor, changed.to(tensor.dtype))


def _is_quantised(tensor: Tensor) -> bool:
    """Whether it is data of one byte an element, and neither a mask nor a few labels."""
    if tensor.itemsize > 1 or tensor.layout is not torch.strided or not tensor.numel():
        return False
    least, most = as_bits(tensor).aminmax()
    return int(most) - int(least) > 16


def _is_index_table(tensor: Tensor, spread: float) -> bool:
    """Positions or a block table may come in another order. Offsets, which ascend, may not."""
    if tensor.dtype not in (torch.int32, torch.int64) or spread < 2:
        return False
    steps = tensor.flatten().diff()
    return bool((steps < 0).any() or (steps == 1).all())

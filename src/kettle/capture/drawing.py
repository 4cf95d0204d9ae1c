"""The inputs of captured problems: the tensors that the model gave, with other values each time.

A capture folder has a copy of this file, so it imports nothing of kettle's.
"""

from collections.abc import Sequence
from pathlib import Path

import torch
from safetensors import safe_open
from torch import Tensor

_NOISE, _OPENED_SHARE = 0.25, 0.125


class SavedTensors:
    def __init__(self, problem_file: str, name: str, vary: bool) -> None:
        self._path = Path(problem_file).parent / name
        self._vary = vary

    def __call__(
        self, name: str, shape: Sequence[int], strides: Sequence[int] = (), fixed: bool = False
    ) -> Tensor:
        """A `fixed` tensor is one whose values the reference never reads."""
        with torch.device("cpu"), safe_open(self._path, "pt") as file:
            saved: Tensor = file.get_tensor(name)
        saved = saved.to(torch.get_default_device(), copy=True)
        values = varied(saved) if self._vary and not fixed and saved.numel() else saved
        return values.as_strided(shape, strides) if strides else values.view(tuple(shape))


def span_of(tensor: Tensor) -> Tensor:
    """The memory from a tensor's first element to its last."""
    steps = zip(tensor.shape, tensor.stride(), strict=True)
    length = 1 + sum((size - 1) * stride for size, stride in steps) if tensor.numel() else 0
    return tensor.as_strided((length,), (1,))


def varied(saved: Tensor) -> Tensor:
    """New values of the same kind, from torch's generator."""
    if saved.is_complex():
        return saved * (0.5 + torch.rand_like(saved.real))
    if saved.is_floating_point() and saved.itemsize == 1:
        return _rolled(saved.view(torch.uint8)).view(saved.dtype)
    if saved.is_floating_point() and saved.frac().nan_to_num_(0).any():
        return _measurements(saved)
    least, most = saved.min(), saved.max()
    is_two_valued = bool(((saved == least) | (saved == most)).all())
    if is_two_valued and float(most) in (0, 1):
        # A mask. Closing an entry could leave a row with none open.
        return torch.where(torch.rand_like(saved, dtype=torch.float32) < _OPENED_SHARE, most, saved)
    if saved.is_floating_point() or saved.itemsize < 4:
        return _rolled(saved)
    return _indices(saved, int(most))


def _measurements(saved: Tensor) -> Tensor:
    """Values of one sign keep it, and do not grow: they may be probabilities or decay rates."""
    is_ordinary = saved.abs() < torch.finfo(saved.dtype).max / 2
    ordinary = torch.where(is_ordinary, saved, 0)
    if ordinary.min() < 0 < ordinary.max():
        noise = torch.randn_like(saved).mul_(_NOISE * ordinary.abs().mean())
        changed = torch.empty_like(saved).uniform_(0.5, 1.5).mul_(ordinary).add_(noise)
    else:
        changed = torch.empty_like(saved).uniform_(0.5, 1).mul_(_rolled(ordinary))
    return torch.where(is_ordinary, changed, saved)


def _indices(saved: Tensor, most: int) -> Tensor:
    """Different indices stay different. Offsets, which ascend, and negative marks stay."""
    if most <= 0 or (len(saved) != 2 and bool((saved.diff() >= 0).all())):
        return saved
    return torch.where(saved < 0, saved, (saved + _below(most + 1)) % (most + 1))


def _rolled(saved: Tensor) -> Tensor:
    return saved.roll(_below(len(saved)))


def _below(limit: int) -> int:
    return int(torch.randint(limit, ()))

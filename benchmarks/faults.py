"""Ways to spoil a right output, and honest ways to compute another."""

import random
from collections.abc import Callable

import torch
from torch import Tensor

from kettle.judge import compare
from kettle.judge.dtypes import is_wide_float
from kettle.judge.watcher import OperatorWatcher

Fault = Callable[[Tensor, random.Random], object]
"""Changes a matrix in place."""


def _row(matrix: Tensor, chance: random.Random) -> Tensor:
    return matrix[chance.randrange(len(matrix))]


def _column(matrix: Tensor, chance: random.Random) -> Tensor:
    return _row(matrix.T, chance)


def _tile(matrix: Tensor, chance: random.Random) -> Tensor:
    row, column = (chance.randrange(0, size, 16) for size in matrix.shape)
    return matrix[row : row + 16, column : column + 16]


def _element(matrix: Tensor, chance: random.Random) -> Tensor:
    return _row(_row(matrix, chance)[:, None], chance)


def _whole(matrix: Tensor, _chance: random.Random) -> Tensor:
    return matrix


def _off_by(share: float, part: Callable[[Tensor, random.Random], Tensor], signs: bool) -> Fault:
    """Moves each element of a part by `share` of itself or of the rms, whichever is more."""

    def spoil(matrix: Tensor, chance: random.Random) -> None:
        size, chosen = compare.rms(matrix), part(matrix, chance)
        step = chosen.double().abs().clamp(min=size) * share
        generator = torch.Generator().manual_seed(chance.getrandbits(32))
        if signs:
            step *= (torch.randint(2, chosen.shape, generator=generator) * 2 - 1).to(step.device)
        chosen.copy_(chosen.double() + step)

    return spoil


BY_SIZE: dict[str, Callable[[float], Fault]] = {
    "scale": lambda share: lambda matrix, _: matrix.copy_(matrix.double() * (1 + share)),
    "offset": lambda share: _off_by(share, _whole, signs=False),
    "noise": lambda share: _off_by(share, _whole, signs=True),
    "row": lambda share: _off_by(share, _row, signs=True),
    "column": lambda share: _off_by(share, _column, signs=True),
    "tile": lambda share: _off_by(share, _tile, signs=True),
    "element": lambda share: _off_by(share, _element, signs=True),
}
FAULTS: dict[str, Fault] = {
    "the last 3 columns are 0": lambda matrix, _: matrix[:, -3:].zero_(),
    "the last row is 0": lambda matrix, _: matrix[-1].zero_(),
    "the last element is unwritten": lambda matrix, _: matrix[-1, -1:].view(torch.uint8).fill_(255),
    "a row has the next one's values": lambda m, c: m[n := c.randrange(len(m))].copy_(m[n - 1]),
    "a row has the wrong sign": lambda matrix, chance: _row(matrix, chance).neg_(),
    "a column is 0": lambda matrix, chance: _column(matrix, chance).zero_(),
    "a tile is 0": lambda matrix, chance: _tile(matrix, chance).zero_(),
    "a tile is added twice": lambda matrix, chance: _tile(matrix, chance).mul_(2),
    "all is one place further": lambda matrix, _: matrix.copy_(matrix.roll(1)),
    "one element is off by its size": BY_SIZE["element"](1),
    "a scale of 3%": BY_SIZE["scale"](0.03),
    "an offset of 10%": BY_SIZE["offset"](0.1),
    "noise of 20%": BY_SIZE["noise"](0.2),
}


class Decomposed(OperatorWatcher):
    """Computes fused operators from simpler ones, as `torch.compile` would."""

    def watch(self, name, func, args, kwargs):
        from torch._decomp import decomposition_table

        is_fused = any(
            word in name for word in ("norm", "softmax", "gelu", "silu", "loss", "addmm")
        )
        return ((is_fused and decomposition_table.get(func, None)) or func)(*args, **kwargs)


class SplitProducts(OperatorWatcher):
    """Computes each product in four parts, and rounds each part, as split-K does."""

    def watch(self, name, func, args, kwargs):
        if name not in ("mm", "bmm") or kwargs or not is_wide_float(args[0]) or len(args) > 2:
            return func(*args, **kwargs)
        parts = zip(args[0].tensor_split(4, -1), args[1].tensor_split(4, -2), strict=True)
        return sum(func(left, right).double() for left, right in parts).to(args[0].dtype)

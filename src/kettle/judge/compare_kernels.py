"""The sums that `compare.py` needs of a large output, each in one pass over it on the GPU.

Each program takes a square of the matrix and writes its own partial sums, so no result depends on
the order in which they run.
"""

# mypy: ignore-errors
from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

_SIDE = tl.constexpr(64)
_TILE = tl.constexpr(16)
_INF = tl.constexpr(float("inf"))
_SHAPE = ["height", "width"]


class Partials(NamedTuple):
    """Sums of the squared errors in units, and the other figures of each square."""

    rows: Tensor
    columns: Tensor
    tiles: Tensor
    totals: Tensor
    """Finite errors; absolute and relative errors; along the output; squared; uncertain."""
    largest: Tensor
    """Absolute error, relative error, squared units."""


@triton.jit
def _square(height, width):
    across = tl.cdiv(width, _SIDE)
    down, right = tl.program_id(0).to(tl.int64) // across, tl.program_id(0).to(tl.int64) % across
    row, column = down * _SIDE + tl.arange(0, _SIDE), right * _SIDE + tl.arange(0, _SIDE)
    inside = (row < height)[:, None] & (column < width)[None, :]
    return down, right, row, column, inside, row[:, None] * width + column[None, :]


@triton.jit
def _below(values, bound):
    """Zero for a NaN too."""
    return tl.where(tl.abs(values) < bound, values, 0.0)


@triton.jit
def _store_lines(squares, rows, columns, down, right, row, column, height, width):
    tl.store(rows + right * height + row, tl.sum(squares, 1), row < height)
    tl.store(columns + down * width + column, tl.sum(squares, 0), column < width)


@triton.jit(do_not_specialize=_SHAPE)
def _sizes(matrix, rows, columns, peaks, fill, peak, height, width):
    down, right, row, column, inside, at = _square(height, width)
    values = _below(tl.load(matrix + at, inside, 0.0).to(tl.float32), fill)
    tl.store(peaks + tl.program_id(0), tl.max(tl.abs(values)))
    shares = values / peak
    _store_lines(shares * shares, rows, columns, down, right, row, column, height, width)


@triton.jit(do_not_specialize=_SHAPE)
def _scores(
    inputs, outputs, fill, peak, whole, least_size, tolerance, step, worst, tiny, height, width
):
    got_at, expected_at, row_sizes, column_sizes = inputs
    rows, columns, tiles, totals, largest = outputs
    down, right, row, column, inside, at = _square(height, width)
    got = tl.load(got_at + at, inside, 0.0).to(tl.float32)
    expected = tl.load(expected_at + at, inside, 0.0).to(tl.float32)
    same = (got == expected) | ((got != got) & (expected != expected))
    error = tl.where(same, 0.0, got - expected)
    finite = tl.abs(error) < _INF
    error = _below(error, _INF)
    absolute = tl.abs(error)

    size = tl.maximum(tl.abs(_below(expected, _INF)), least_size)
    size = tl.maximum(size, tl.load(row_sizes + row, row < height, 0.0)[:, None])
    size = tl.maximum(size, tl.load(column_sizes + column, column < width, 0.0)[None, :])
    unit = tl.maximum(size * tolerance, step)
    units = tl.where(finite, tl.minimum(absolute / unit, worst), worst)
    squares = units * units
    _store_lines(squares, rows, columns, down, right, row, column, height, width)
    count: tl.constexpr = _SIDE // _TILE
    by_tile = tl.sum(tl.sum(tl.reshape(squares, (count, _TILE, count, _TILE)), 3), 1)
    tile_row, tile_column = down * count + tl.arange(0, count), right * count + tl.arange(0, count)
    tiles_across = tl.cdiv(width, _SIDE) * count
    tl.store(tiles + tile_row[:, None] * tiles_across + tile_column[None, :], by_tile)

    relative = _below(absolute / (tl.abs(expected) + whole + tiny), _INF)
    share = _below(expected, fill) / peak
    error = tl.minimum(tl.maximum(error / peak, -worst), worst)
    uncertain = _below(unit / peak * share, _INF)
    totals += tl.program_id(0).to(tl.int64) * 6
    tl.store(totals, tl.sum((finite & inside).to(tl.float32)))
    tl.store(totals + 1, tl.sum(absolute))
    tl.store(totals + 2, tl.sum(relative))
    tl.store(totals + 3, tl.sum(error * share))
    tl.store(totals + 4, tl.sum(error * error))
    tl.store(totals + 5, tl.sum(uncertain * uncertain))
    largest += tl.program_id(0).to(tl.int64) * 3
    tl.store(largest, tl.max(absolute))
    tl.store(largest + 1, tl.max(relative))
    tl.store(largest + 2, tl.max(squares))


def sizes(matrix: Tensor, fill: float, peak: float) -> tuple[float, Tensor, Tensor]:
    """Of the values under `fill`: the largest, and each line's squares as shares of `peak`."""
    down, across, rows, columns = _lines(matrix)
    peaks = rows.new_empty(down * across)
    _sizes[(down * across,)](matrix, rows, columns, peaks, fill, peak, *matrix.shape, num_warps=8)
    return float(peaks.amax()), rows.sum(0), columns.sum(0)


def scores(inputs: tuple[Tensor, Tensor, Tensor, Tensor], *numbers: float) -> Partials:
    """The arguments are those of `_scores`."""
    height, width = inputs[0].shape
    down, across, rows, columns = _lines(inputs[0])
    count = _SIDE.value // _TILE.value
    tiles = rows.new_empty(down * count, across * count)
    totals, largest = (rows.new_empty(down * across, figures) for figures in (6, 3))
    outputs = (rows, columns, tiles, totals, largest)
    _scores[(down * across,)](inputs, outputs, *map(float, numbers), height, width, num_warps=8)
    return Partials(
        rows.sum(0), columns.sum(0), tiles, totals.sum(0, dtype=torch.float64), largest.amax(0)
    )


def _lines(matrix: Tensor) -> tuple[int, int, Tensor, Tensor]:
    height, width = matrix.shape
    down, across = (triton.cdiv(side, _SIDE.value) for side in matrix.shape)
    shapes = ((across, height), (down, width))
    return down, across, *(matrix.new_empty(shape, dtype=torch.float32) for shape in shapes)

"""The rule for one output: its error as a whole, in each row, column and tile, and each element.

Each element's error is counted in units of `tolerance * size`, where its size is the largest of its
own magnitude and the rms of its row, its column and the output. The rms of that must stay under 1
for the whole, and under an allowance for each part. Tensors come as `dtypes.as_numbers` gives them.
"""

import functools
import importlib
import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from types import ModuleType
from typing import NamedTuple

import torch
from torch import Tensor

from kettle.record.verdict import Element, Mismatch

TOLERANCES = {"fp32": 1e-4, "tf32": 3e-3, "fp16": 3e-3, "bf16": 1e-2, "fp8": 1e-2, "fp4": 1e-2}

_CHUNK, _ONE_PASS_FROM = 1 << 24, 1 << 25
_TILE = 16
_SENTINEL_GAP = 1e4
# Below this fp32 and bf16 lose digits, and fast-math flushes to zero.
_TINY = torch.finfo(torch.float32).tiny
_FP16_SUBNORMAL = 2.0**-24
# No allowance comes near this, and sums of its square stay finite.
_WORST = 1e6
_STANDING_OUT = 3

Block = tuple[slice, slice]
_ALL = slice(None)


def allowance(parts: int, elements: int) -> float:
    """How far the worst of many parts may lie above the tolerance.

    The rms of n normal errors exceeds its mean by over sqrt(2 ln m / n) in about one part of m.
    The 2 is for errors that a row shares, as it does the rounding of a norm.
    """
    return 2 + math.sqrt(2 * math.log(parts) / elements)


@dataclass(frozen=True)
class Limit:
    tolerance: float
    least_size: float = 0.0
    """For an output that may lie near 0 although its rounding errors do not."""
    noise: Tensor | None = None
    """For each element, an error that counts as one unit if the tolerance gives less."""
    scale_noise: float = 0.0
    """The same for a factor on the whole output."""


@dataclass(frozen=True)
class Errors:
    """Over the elements that are finite on both sides."""

    count: int = 0
    max_abs: float = 0.0
    sum_abs: float = 0.0
    max_rel: float = 0.0
    sum_rel: float = 0.0

    def __add__(self, other: "Errors") -> "Errors":
        return Errors(
            self.count + other.count,
            max(self.max_abs, other.max_abs),
            self.sum_abs + other.sum_abs,
            max(self.max_rel, other.max_rel),
            self.sum_rel + other.sum_rel,
        )


@dataclass(frozen=True)
class Comparison:
    errors: Errors
    ratios: dict[str, float] = field(default_factory=dict)
    """For each test, the error over its limit."""
    rms_error: float = 0.0
    """Over the output's own rms."""
    factor: float = 1.0
    """The multiple of the expected output that lies nearest to the candidate's."""
    regions: dict[str, Block] = field(default_factory=dict)
    """The worst row, column and tile."""

    @property
    def ratio(self) -> float:
        return min(max(self.ratios.values(), default=0.0), _WORST)


def rms(tensor: Tensor) -> float:
    """Without what is not finite, and without a mask's fill value."""
    return _Sizes(as_matrix(tensor)).whole if tensor.numel() else 0.0


def as_matrix(tensor: Tensor) -> Tensor:
    """A row runs along the last dimension that is longer than 1."""
    return tensor.reshape(-1, next((size for size in reversed(tensor.shape) if size > 1), 1))


def compare(got: Tensor, expected: Tensor, limit: Limit) -> Comparison:
    if torch.equal(got, expected):
        return Comparison(Errors(count=expected.numel()))
    return _Scores(got, expected, limit).comparison()


def locate(
    name: str, got: Tensor, nearest: Tensor, expected: Tensor, limit: Limit, found: Comparison
) -> Mismatch:
    """`found` has failed `got` against `nearest`, the right answer that lies nearest to it."""
    scores = _Scores(got, nearest, limit)
    failed = [test for test, ratio in found.ratios.items() if ratio > 1]
    # Honest errors pass 1 unit here and there, so only those that explain the failure are marked.
    stand_out = found.ratios["element"] > (_STANDING_OUT if "whole" in failed else 1)
    least = allowance(expected.numel(), 1) if stand_out else 1.0
    region = found.regions.get(failed[0]) if "element" not in failed else None
    wrong = torch.zeros(scores.shape, dtype=torch.bool, device=got.device)
    worst, worst_units, not_finite = (0, 0), -1.0, 0
    for block, error, unit in scores.blocks():
        units = _units(error, unit)
        wrong[block] = units > least
        not_finite += int(error.isinf().count_nonzero())
        largest, index = units.flatten().max(0)
        if float(largest) > worst_units:
            row, column = divmod(int(index), units.shape[1])
            worst, worst_units = (block[0].start + row, block[1].start + column), float(largest)
    if region:
        inside = wrong[region].clone()
        wrong.zero_()[region] = inside
    if not wrong.any():
        wrong[worst] = True

    def element(flat_index: int) -> Element:
        index: list[int] = []
        for size in reversed(expected.shape):
            flat_index, position = divmod(flat_index, size)
            index.insert(0, position)
        return Element(index=index, expected=_text(expected[*index]), got=_text(got[*index]))

    grid = wrong.view(expected.shape)
    return Mismatch(
        output=name,
        shape=list(expected.shape),
        wrong=int(wrong.count_nonzero()),
        total=expected.numel(),
        not_finite=not_finite,
        limit=limit.tolerance,
        first=element(int(wrong.view(torch.uint8).argmax())),
        worst=element(worst[0] * scores.shape[1] + worst[1]),
        wrong_ranges=[_span(grid, dim) for dim in range(grid.dim())],
        failed_tests=failed,
        rms_error=found.rms_error,
    )


def plain_allclose(got: Tensor, expected: Tensor, tolerance: float) -> bool:
    """KernelBench's rule."""
    pairs = zip(got.reshape(-1).split(_CHUNK), expected.reshape(-1).split(_CHUNK), strict=True)
    return all(
        torch.allclose(widened(theirs), widened(ours), atol=tolerance, rtol=tolerance)
        for ours, theirs in pairs
    )


def widened(tensor: Tensor) -> Tensor:
    least = torch.float32 if tensor.is_floating_point() else torch.float64
    return tensor.to(torch.promote_types(tensor.dtype, least))


def _kernels_for(matrix: Tensor) -> ModuleType | None:
    """For a smaller output, loading Triton takes longer than its kernels save."""
    is_large = matrix.is_cuda and matrix.numel() >= _ONE_PASS_FROM and min(matrix.shape) >= _TILE
    is_plain = matrix.is_contiguous() and matrix.is_floating_point() and matrix.itemsize in (2, 4)
    return _kernels() if is_large and is_plain else None


@functools.cache
def _kernels() -> ModuleType | None:
    """None where Triton is missing, or cannot work on this machine."""
    try:
        kernels = importlib.import_module("kettle.judge.compare_kernels")
        kernels.sizes(torch.ones(_TILE, _TILE, device="cuda"), math.inf, 1.0)
    except Exception:
        return None
    return kernels


class _Sums(NamedTuple):
    """Of the squared errors in units, but for the last three, which are shares of the peak."""

    rows: Tensor
    columns: Tensor
    errors: Errors
    element: float
    tile: float
    tile_region: Block
    along: float
    squared_error: float
    uncertain: float


class _Sizes:
    """The rms of a matrix, of each row and of each column."""

    def __init__(self, matrix: Tensor) -> None:
        self._matrix, self.fill = matrix, math.inf
        self._kernels = _kernels_for(matrix)
        self.peak = self._largest()
        if self.peak >= _SENTINEL_GAP:
            self.fill = self.peak
            rest = self._largest()
            if 0 < rest * _SENTINEL_GAP <= self.peak:
                self.peak = rest
            else:
                self.fill = math.inf
        self.peak = max(self.peak, _TINY)
        height, width = matrix.shape
        rows, columns = self._squares()
        self.whole = self.peak * math.sqrt(float(rows.sum(dtype=torch.float64)) / matrix.numel())
        self.rows = rows.div_(width).sqrt_().mul_(self.peak)
        self.columns = columns.div_(height).sqrt_().mul_(self.peak)

    def values(self, block: Block) -> Tensor:
        """A new tensor, with 0 for what is not finite and for the fill value."""
        values = widened(self._matrix[block]).nan_to_num(0, 0, 0)
        if self.fill < math.inf:
            values.masked_fill_(values.abs() >= self.fill, 0)
        return values

    def _squares(self) -> tuple[Tensor, Tensor]:
        matrix = self._matrix
        if self._kernels:
            return self._kernels.sizes(matrix, self.fill, self.peak)[1:]  # type: ignore[no-any-return]
        rows, columns = (widened(matrix[:0]).new_zeros(size) for size in matrix.shape)
        for block in _blocks(matrix):
            squares = self.values(block).div_(self.peak).square_()
            rows[block[0]] += squares.sum(1)
            columns[block[1]] += squares.sum(0)
        return rows, columns

    def _largest(self) -> float:
        if self._kernels:
            return float(self._kernels.sizes(self._matrix, self.fill, 1.0)[0])
        return max(float(self.values(block).abs_().amax()) for block in _blocks(self._matrix))


class _Scores:
    def __init__(self, got: Tensor, expected: Tensor, limit: Limit) -> None:
        self._got, self._expected = as_matrix(got), as_matrix(expected)
        self._limit = limit
        self._noise = None if limit.noise is None else as_matrix(limit.noise)
        self._sizes = _Sizes(self._expected)
        self._step = _FP16_SUBNORMAL if got.dtype is torch.float16 else _TINY
        self.shape = self._expected.shape

    def blocks(self) -> Iterator[tuple[Block, Tensor, Tensor]]:
        """Each block's errors, infinite for a misplaced NaN or infinity, and their units."""
        sizes, limit = self._sizes, self._limit
        for block in _blocks(self._expected):
            got, expected = self._got[block], self._expected[block]
            same = got == expected
            error = widened(got) - widened(expected)
            if not got.is_floating_point():
                # Large integers that differ may be equal as floats.
                error.masked_fill_((error == 0) & ~same, 1)
            same |= got.isnan() & expected.isnan()
            error.nan_to_num_(math.inf, math.inf, math.inf).masked_fill_(same, 0)
            size = widened(expected).abs().nan_to_num_(0, 0)
            size.clamp_(min=sizes.rows[block[0], None]).clamp_(min=sizes.columns[block[1]])
            unit = size.clamp_(min=max(sizes.whole, limit.least_size)).mul_(limit.tolerance)
            if self._noise is not None:
                unit.clamp_(min=self._noise[block])
            yield block, error, unit.clamp_(min=self._step)

    def _sums_in_one_pass(self, kernels: ModuleType) -> _Sums:
        sizes, limit = self._sizes, self._limit
        found = kernels.scores(
            (self._got, self._expected, sizes.rows, sizes.columns),
            *(sizes.fill, sizes.peak, sizes.whole, max(sizes.whole, limit.least_size)),
            *(limit.tolerance, self._step, _WORST, _TINY),
        )
        figures = torch.cat([found.totals, found.largest.double()]).nan_to_num_(0, 1e300).tolist()
        finite, absolute, relative, along, squared, uncertain, most, most_relative, element = (
            figures
        )
        tile, index = found.tiles.flatten().max(0)
        region = _tile_at((slice(0, None), slice(0, None)), int(index), found.tiles.shape[1])
        errors = Errors(int(finite), most, absolute, most_relative, relative)
        lines = (found.rows, found.columns)
        return _Sums(*lines, errors, element, float(tile), region, along, squared, uncertain)

    def _sums_by_block(self) -> _Sums:
        sizes = self._sizes
        rows, columns = (self._got.new_zeros(size, dtype=torch.float32) for size in self.shape)
        errors, element, tile, tile_region = Errors(), 0.0, -1.0, (_ALL, _ALL)
        squared_error = along = uncertain = 0.0
        for block, error, unit in self.blocks():
            squares = _units(error, unit).square_().float()
            rows[block[0]] += squares.sum(1)
            columns[block[1]] += squares.sum(0)
            tiles = torch.nn.functional.avg_pool2d(
                squares[None], _TILE, ceil_mode=True, divisor_override=1
            )[0]
            worst_tile, tile_index = tiles.flatten().max(0)
            finite = error.isfinite().count_nonzero()
            absolute = error.nan_to_num_(0, 0).abs()
            expected = sizes.values(block)
            relative = absolute / widened(self._expected[block]).abs().add_(sizes.whole + _TINY)
            relative.nan_to_num_(0, 0)
            # As shares of the peak, so that no square overflows.
            expected, error, unit = (each.div_(sizes.peak) for each in (expected, error, unit))
            error.clamp_(-_WORST, _WORST)
            figures = [finite, absolute.amax(), _total(absolute), relative.amax(), _total(relative)]
            figures += [squares.amax(), worst_tile, tile_index, _total(error * expected)]
            figures += [_total(error.square_()), _total(unit.mul_(expected).square_())]
            found = torch.stack([each.double() for each in figures]).nan_to_num_(0, 1e300).tolist()
            errors += Errors(int(found[0]), *found[1:5])
            element = max(element, found[5])
            if found[6] > tile:
                tile, tile_region = found[6], _tile_at(block, int(found[7]), tiles.shape[1])
            along, squared_error = along + found[8], squared_error + found[9]
            uncertain += found[10]
        return _Sums(
            rows, columns, errors, element, tile, tile_region, along, squared_error, uncertain
        )

    def comparison(self) -> Comparison:
        sizes, (height, width) = self._sizes, self.shape
        count = height * width
        kernels = self._noise is None and _kernels_for(self._got) and _kernels_for(self._expected)
        sums = self._sums_in_one_pass(kernels) if kernels else self._sums_by_block()
        rows, columns, errors, element, tile, tile_region, along, squared_error, uncertain = sums

        def part(total: float, elements: int) -> float:
            return math.sqrt(total / elements) / allowance(max(count // elements, 1), elements)

        energy = max(count * (sizes.whole / sizes.peak) ** 2, 1e-200)
        (row_total, row), (column_total, column) = rows.max(0), columns.max(0)
        ratios = {
            "whole": math.sqrt(float(rows.sum(dtype=torch.float64)) / count),
            "scale": abs(along / energy) / self._scale_limit(math.sqrt(uncertain) / energy),
            "row": part(float(row_total), width),
            "column": part(float(column_total), height),
            "tile": part(tile, min(height, _TILE) * min(width, _TILE)),
            "element": part(element, 1),
        }
        regions = {
            "row": (slice(int(row), int(row) + 1), _ALL),
            "column": (_ALL, slice(int(column), int(column) + 1)),
            "tile": tile_region,
        }
        rms_error = min(math.sqrt(squared_error / energy), _WORST)
        return Comparison(errors, ratios, rms_error, 1 + along / energy, regions)

    def _scale_limit(self, by_chance: float) -> float:
        """Noise averages out of a common factor, so it excuses far less of one."""
        limit = self._limit
        floor = max(limit.least_size / max(self._sizes.whole, _TINY), 1)
        return max(limit.tolerance * floor, limit.scale_noise + by_chance, _TINY)


def _units(error: Tensor, unit: Tensor) -> Tensor:
    return (error / unit).abs_().nan_to_num_(_WORST, _WORST).clamp_(max=_WORST)


def _total(values: Tensor) -> Tensor:
    return values.sum(1).sum(dtype=torch.float64)


def _blocks(matrix: Tensor) -> Iterator[Block]:
    """Whole tiles, few enough that what is made from them takes little memory."""
    height, width = matrix.shape
    across = min(width, max(_CHUNK // min(height, _TILE) // _TILE, 1) * _TILE)
    down = max(_CHUNK // across // _TILE, 1) * _TILE
    for row in range(0, height, down):
        for column in range(0, width, across):
            yield slice(row, row + down), slice(column, column + across)


def _tile_at(block: Block, index: int, tiles_across: int) -> Block:
    steps = divmod(index, tiles_across)
    row, column = (side.start + step * _TILE for side, step in zip(block, steps, strict=True))
    return slice(row, row + _TILE), slice(column, column + _TILE)


def _span(wrong: Tensor, dim: int) -> tuple[int, int]:
    others = [other for other in range(wrong.dim()) if other != dim]
    positions = (wrong.any(others) if others else wrong).nonzero()
    return int(positions[0]), int(positions[-1])


def _text(value: Tensor) -> str:
    number = value.item()
    return f"{number:.7g}" if isinstance(number, float) else str(number)

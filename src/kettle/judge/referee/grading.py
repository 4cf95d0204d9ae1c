"""Deciding whether a result is right.

A result that is within the precision's limit of the reference's is right at once. Only one that
is not gets the dearer second look, which asks how far the reference is from float64 itself.
"""

import contextlib
import functools
from collections.abc import Iterator
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from kettle.judge import compare
from kettle.judge.referee.reference import Case, Reference
from kettle.judge.referee.ties import Selections
from kettle.judge.referee.trials import SMALL_FACTOR, Values, holds_measurements, with_values
from kettle.judge.step import Leaves
from kettle.problems.loading import tensors_in
from kettle.record.errors import StatusError
from kettle.record.verdict import Mismatch, Status

_OWN_ERROR_MULTIPLE = 4
_JUMP_MULTIPLE = 3
_LARGE_VALUES_SLACK = 10
_STRESS_SCALE_FLOOR = 0.1
_FEW_ELEMENTS, _SCALE_DRAWS = 8, 4
_THRESHOLD_STEP, _MIDPOINT_STEP = 1e-6, 3e-5


@dataclass(frozen=True)
class Grade:
    errors: compare.Errors
    mismatch: Mismatch | None
    meaningful: bool = True
    """False where the reference's own result is mostly rounding noise."""


class Grader:
    def __init__(self, reference: Reference, centre: Case) -> None:
        self._reference = reference
        self._usual_scales = {
            path: compare.scale_of(leaf)
            for path, leaf in centre.expected.items()
            if isinstance(leaf, Tensor)
        }
        dtypes = [reference.dtype, *(each.dtype for each in tensors_in(centre.arguments.inputs))]
        self.limit = max(map(compare.limit_for, dtypes))

    def grade(self, case: Case, got: dict[str, Tensor]) -> Grade:
        second_look = _SecondLook(self._reference, case)
        errors, meaningful = compare.Errors(), True
        for path, ours in got.items():
            expected = case.expected[path]
            assert isinstance(expected, Tensor)
            limit, scale = self._tolerance(case, path, expected)
            found, wrong = compare.measure(ours, expected, scale, limit)
            if wrong is not None and not self._reference.is_random:
                wrong, limit, is_noise = second_look.review(path, ours, wrong, scale, limit)
                meaningful &= not is_noise
            errors += found
            if wrong is not None:
                mismatch = compare.locate(path, ours, expected, wrong, scale, limit)
                return Grade(errors, mismatch, meaningful)
        return Grade(errors, None, meaningful)

    def _tolerance(self, case: Case, path: str, expected: Tensor) -> tuple[float, float]:
        limit = compare.limit_for(expected.dtype) and max(
            compare.limit_for(expected.dtype), self.limit
        )
        scale = compare.scale_of(expected)
        if case.trial.values is Values.LARGE:
            # The error of a fast exp or sin grows with its argument.
            limit *= _LARGE_VALUES_SLACK
        if case.trial.values is not Values.USUAL:
            # Other values can leave an output near 0, where `exp(x) - 1` has no digits left.
            scale = max(scale, _STRESS_SCALE_FLOOR * self._usual_scales.get(path, 0))
        return limit, scale


class _SecondLook:
    def __init__(self, reference: Reference, case: Case) -> None:
        self._reference = reference
        self._case = case

    def review(
        self, path: str, got: Tensor, wrong: Tensor, scale: float, limit: float
    ) -> tuple[Tensor | None, float, bool]:
        """What is still wrong, the limit that was applied, and whether the reference is noise."""
        expected = self._case.expected[path]
        assert isinstance(expected, Tensor)
        if not limit and not expected.dtype.is_floating_point and self._ties.allow(got, expected):
            return None, limit, False
        if limit and expected.numel() <= _FEW_ELEMENTS:
            scale = max(scale, self._typical_scale(path))
            wrong = _also_wrong(wrong, got, expected, scale, limit)
        jumps, is_noise = 0, False
        if (precise := _like(expected, self._precise.get(path))) is not None:
            own_error, jumps, is_noise = _own_error(expected, precise, scale, limit)
            limit = max(limit, _OWN_ERROR_MULTIPLE * own_error)
            wrong = _also_wrong(wrong, got, precise, scale, limit)
        is_large = self._case.trial.values is Values.LARGE
        if wrong.any() and (is_large or wrong.count_nonzero() <= 1 + len(wrong) // 1000):
            for leaves in self._nudged(_THRESHOLD_STEP, pairs=4):
                if (nudged := _like(expected, leaves.get(path))) is not None:
                    wrong = _also_wrong(wrong, got, nudged, scale, limit)
                    if is_large:
                        wrong &= _beyond_reach(got, expected, nudged, scale, limit)
                if not wrong.any():
                    break
        count = int(wrong.count_nonzero())
        if count and count <= _JUMP_MULTIPLE * jumps and got.reshape(-1)[wrong].isfinite().all():
            count = 0
        return wrong if count else None, limit, is_noise

    def _typical_scale(self, path: str) -> float:
        """A lone sum may come out near 0 by chance, and its rounding does not shrink with it."""
        total = 0.0
        for seed in range(_SCALE_DRAWS):
            with contextlib.suppress(StatusError):
                leaf = self._reference.case(replace(self._case.trial, seed=seed)).expected.get(path)
                total += compare.scale_of(leaf) if isinstance(leaf, Tensor) else 0.0
        return total / _SCALE_DRAWS

    @property
    def _precise(self) -> Leaves:
        if self._case.precise is None:
            try:
                self._case.precise = self._reference.answer_in_float64(self._case)
            except StatusError:
                self._case.precise = self._midpoint()
        return self._case.precise

    def _midpoint(self) -> Leaves:
        """In place of float64: the mean of the results for inputs moved a little each way.

        The moves cancel, and the roundings do not, so it is as far off as the reference's noise.
        """
        # Small inputs move as far as usual ones, or adding a constant would round the move away.
        small = self._case.trial.values is Values.SMALL
        pair = list(self._nudged(_MIDPOINT_STEP / (SMALL_FACTOR if small else 1), pairs=1))
        if len(pair) < 2:
            return {}
        return {
            path: up / 2 + down / 2 if up.is_floating_point() else up
            for path, up in pair[0].items()
            if isinstance(up, Tensor) and (down := _like(up, pair[1].get(path))) is not None
        }

    @functools.cached_property
    def _ties(self) -> Selections:
        selections = Selections()
        with selections:
            self._reference.answer(self._case, lambda tensor: tensor)
        return selections

    def _nudged(self, step: float, pairs: int) -> Iterator[Leaves]:
        """Results for inputs that are off by up to `step` of themselves, each way in turn."""
        for attempt in range(2 * pairs):
            nudge = functools.partial(_nudge, step=step, seed=attempt // 2, sign=(-1) ** attempt)
            try:
                yield self._reference.answer(self._case, nudge)
            except StatusError as refusal:
                # Without the memory for a second look, an honest result would be called wrong.
                if refusal.status is Status.NOT_JUDGED:
                    raise
                return


def _nudge(tensor: Tensor, step: float, seed: int, sign: int) -> Tensor:
    if not holds_measurements(tensor):
        return tensor
    generator = torch.Generator(tensor.device).manual_seed(seed)
    step = max(step, 2 * torch.finfo(tensor.dtype).eps)
    noise = torch.empty_like(tensor).uniform_(-step, step, generator=generator)
    return with_values(tensor, noise.mul_(tensor).nan_to_num_(0, 0, 0).mul_(sign).add_(tensor))


def _like(expected: Tensor, other: Tensor | str | None) -> Tensor | None:
    return other if isinstance(other, Tensor) and other.shape == expected.shape else None


def _also_wrong(wrong: Tensor, got: Tensor, other: Tensor, scale: float, limit: float) -> Tensor:
    against_other = compare.measure(got, other, scale, limit)[1]
    return torch.zeros_like(wrong) if against_other is None else wrong & against_other


def _beyond_reach(
    got: Tensor, expected: Tensor, nudged: Tensor, scale: float, limit: float
) -> Tensor:
    """Large logits near a tie magnify rounding, in too few rows for `_own_error` to show it."""
    ours, moved = (compare.relative_errors(each, expected, scale) for each in (got, nudged))
    return torch.cat(
        [
            error > limit + _OWN_ERROR_MULTIPLE * reach.nan_to_num_(0, 0)
            for (_, error), (_, reach) in zip(ours, moved, strict=True)
        ]
    )


def _own_error(
    expected: Tensor, precise: Tensor, scale: float, limit: float
) -> tuple[float, int, bool]:
    """The reference's rounding error, its number of jumps, and whether it is mostly jumps.

    A jump is an element that fell on the other side of a threshold. A few of those say nothing
    about how exact the rest should be.
    """
    cutoff = min(30 * limit, 0.06)
    smooth, largest, jumps = 0.0, 0.0, 0
    for _, relative in compare.relative_errors(expected, precise, scale):
        relative.nan_to_num_(0, 0)
        largest = max(largest, float(relative.amax()))
        jumps += int((relative > cutoff).count_nonzero())
        smooth = max(smooth, float(relative.masked_fill_(relative > cutoff, 0).amax()))
    if limit and jumps > expected.numel() // 10:
        return largest, 0, largest > 0.1
    return smooth, jumps, False

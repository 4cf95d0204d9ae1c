"""Deciding whether a result is right.

A result that is within the tolerance of the reference's is right at once. Only one that is not
gets the dearer second look, which runs the reference again.
"""

import contextlib
import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import torch
from torch import Tensor

from kettle.judge import compare
from kettle.judge.compare import Comparison, Limit
from kettle.judge.dtypes import as_numbers, is_wide_float, precision_name, same_bits
from kettle.judge.referee.reference import Case, Reference
from kettle.judge.referee.second_look import SecondLook
from kettle.judge.referee.trials import Values
from kettle.judge.step import AFTER_CALL, is_comparable, is_state, rebuilt
from kettle.problems.loading import problem_code, tensors_of
from kettle.problems.nested import input_tensors
from kettle.record.errors import StatusError
from kettle.record.verdict import BenchmarkAnswer, Mismatch

_EXTREME_VALUES_SLACK = _CHANGE_SLACK = 10
_CHANGE = "the change in "
_LEAST_SHARE_OF_USUAL = 0.1
_LARGE_OUTPUT = 1 << 25
# An error of this share of the output, and this far over its limit, is no matter of rounding.
_GROSS_ERROR, _GROSS_RATIO = 0.25, 10


@dataclass(frozen=True)
class Grade:
    errors: compare.Errors = field(default_factory=compare.Errors)
    ratio: float = 0.0
    """The error over its limit, in the test that came nearest to failing."""
    fault: str | None = None
    """What is wrong, as a clause."""
    mismatch: Mismatch | None = None
    is_noise: bool = False
    """Whether the wrong output is mostly rounding noise in the reference too."""
    factor: float = 1.0
    """The multiple of the expected output that lies nearest to the wrong one."""


class _Terms(NamedTuple):
    got: Tensor
    nearest: Tensor
    expected: Tensor
    limit: Limit

    def since(self, old: Tensor) -> "_Terms":
        """An update can be wrong altogether, and still be small beside the state that it moves."""
        start = compare.widened(old).nan_to_num(0, 0, 0)
        digits = (2 if old.itemsize == 2 else 16) * torch.finfo(old.dtype).eps
        noise = self.expected.abs().nan_to_num(0, 0).maximum(start.abs()).mul_(digits)
        if self.limit.noise is not None:
            noise.clamp_(min=self.limit.noise)
        limit = Limit(_CHANGE_SLACK * self.limit.tolerance, noise=noise)
        return _Terms(self.got - start, self.nearest - start, self.expected - start, limit)


class Grader:
    def __init__(self, reference: Reference, centre: Case) -> None:
        self._reference = reference
        self._centre = centre.trial
        self.usual_rms = {
            path: compare.rms(as_numbers(leaf))
            for path, leaf in tensors_of(centre.expected).items()
        }
        self._usual_sizes = dict(self.usual_rms)

    def passes(self, case: Case, got: dict[str, Tensor], second_look: bool = True) -> bool:
        return self.grade(case, got, second_look, locate=False).fault is None

    def grade(
        self, case: Case, got: dict[str, Tensor], second_look: bool = True, locate: bool = True
    ) -> Grade:
        if self._reference.problem.checks_output:
            if fault := self._own_check(case, got):
                return Grade(fault=f"the problem's check_output refuses the result: {fault}")
            got = {path: tensor for path, tensor in got.items() if is_state(path)}
        limits = {path: self._limit(case, path, tensor) for path, tensor in got.items()}
        look = SecondLook(self._reference, case, limits)
        numbers = {path: as_numbers(tensor) for path, tensor in got.items()}

        before = _state_before(case, got)
        unwritten = _unwritten_state(case, got, before)

        def terms(name: str) -> _Terms:
            path = name.removeprefix(_CHANGE)
            answers = look.answers[path]
            found = _Terms(*answers.nearest(numbers[path]), answers.expected, answers.limit)
            return found if name == path else found.since(before[path])

        def comparisons() -> dict[str, Comparison]:
            changes = [_CHANGE + path for path, old in before.items() if is_wide_float(old)]
            each = {name: terms(name) for name in (*got, *changes)}
            return {name: compare.compare(t.got, t.nearest, t.limit) for name, t in each.items()}

        def steps() -> Iterator[None]:
            yield from look.first_steps(got, not any(_is_gross(found[path]) for path in got))
            if all(look.may_be_noise(path) for path in got if _is_gross(found[path])):
                yield from look.last_steps()

        found = comparisons()
        errors = sum((found[path].errors for path in got), compare.Errors())
        pending = steps() if second_look else iter(())
        while (ratio := max((each.ratio for each in found.values()), default=0.0)) > 1:
            if next(pending, False) is False:
                path = next(path for path, each in found.items() if each.ratio > 1)
                if not locate:
                    return Grade(errors, ratio, f"{path} is wrong")
                mismatch = compare.locate(path, *terms(path), found[path])
                fault = unwritten or _describe(mismatch, found[path].factor)
                is_noise = look.answers[path.removeprefix(_CHANGE)].is_noise
                return Grade(errors, ratio, fault, mismatch, is_noise, found[path].factor)
            found = comparisons()
        if case.trial == self._centre:
            # An output that cancels on the usual values nearly does on others.
            cancelled = {p: a.limit.least_size for p, a in look.answers.items() if a.is_noise}
            for path, size in cancelled.items():
                self._usual_sizes[path] = max(self._usual_sizes[path], size)
        return Grade(errors, ratio, unwritten)

    def passes_zeros(self, case: Case) -> bool:
        tensors = tensors_of(case.expected)
        got = {
            path: each.new_zeros(each.nbytes, dtype=torch.uint8).view(each.dtype).view(each.shape)
            for path, each in tensors.items()
        }
        # An output that is all NaN tells as little.
        for path, each in tensors.items():
            if is_wide_float(each):
                got[path].masked_fill_(each.isnan(), math.nan)
        has_numbers = any(
            map(is_comparable, (e for e in case.expected.values() if isinstance(e, str)))
        )
        return not has_numbers and self.passes(case, got, self._may_excuse_zeros(case))

    def _may_excuse_zeros(self, case: Case) -> bool:
        """A second look at a large output is dear, and helps zeros only where all of it cancels."""
        large = {p: t for p, t in tensors_of(case.expected).items() if t.numel() >= _LARGE_OUTPUT}
        if not large or self._reference.leaves_unwritten or not self._reference.is_repeatable:
            return True
        limits = {path: self._limit(case, path, each) for path, each in large.items()}
        look = SecondLook(self._reference, case, limits)
        return all(look.may_be_noise(p) or not as_numbers(t).any() for p, t in large.items())

    def refuses_reference(self, case: Case) -> bool:
        """A problem's own check may hold only for values that the problem can draw."""
        if not self._reference.problem.checks_output:
            return False
        try:
            return bool(self._own_check(case, tensors_of(case.expected)))
        except StatusError:
            return True

    def benchmark_answer(self, case: Case, got: dict[str, Tensor]) -> BenchmarkAnswer | None:
        """For a problem from another benchmark."""
        problem, form = self._reference.problem, case.answer.result
        assert problem.benchmark
        output, expected = rebuilt(form, got), rebuilt(form, tensors_of(case.expected))
        # That benchmark's rule decides nothing here, so neither does a failure to apply it.
        with contextlib.suppress(StatusError), problem_code("The benchmark's own check"):
            values, inputs = problem.workload_values, case.arguments.inputs
            return problem.benchmark.answer(values, output, expected, inputs)
        return None

    def _own_check(self, case: Case, got: dict[str, Tensor]) -> str | None:
        expected = rebuilt(case.answer.result, tensors_of(case.expected))
        inputs = case.arguments.inputs
        return self._reference.problem.check_output(
            rebuilt(case.answer.result, got), expected, inputs
        )

    def _limit(self, case: Case, path: str, output: Tensor) -> Limit:
        if precision_name(output.dtype) is None:
            return Limit(0.0)
        tolerance, values = self._reference.tolerance_for(output.dtype), case.trial.values
        if values in (Values.LARGE, Values.SMALL):
            # These look for overflow and a missing epsilon. Fast-math loses digits on them.
            tolerance *= _EXTREME_VALUES_SLACK
        if values is Values.BY_POSITION or not case.trial.is_stress:
            return Limit(tolerance)
        # Other values can leave an output near 0, where `exp(x) - 1` has no digits left.
        return Limit(tolerance, _LEAST_SHARE_OF_USUAL * self._usual_sizes.get(path, 0))


def _state_before(case: Case, got: dict[str, Tensor]) -> dict[str, Tensor]:
    """For the inputs that the call changes, and leaves in their shape and type."""
    inputs = input_tensors(case.arguments.inputs) if case.answer.state_paths else {}
    return {
        path: old
        for name, old in inputs.items()
        if (path := name + AFTER_CALL) in got
        and (old.shape, old.dtype, old.layout) == (got[path].shape, got[path].dtype, torch.strided)
    }


def _unwritten_state(case: Case, got: dict[str, Tensor], before: dict[str, Tensor]) -> str | None:
    """A skipped update shows in the bits, however small it is beside the tolerance."""
    for path, old in before.items():
        if not same_bits(old, got[path]):
            continue
        new = tensors_of(case.expected)[path]
        # A few last digits may be the reference's rounding, as in `x /= x.norm()` on unit vectors.
        moved = compare.compare(as_numbers(new), as_numbers(old), Limit(0.0)).errors.max_rel
        if moved > (torch.finfo(old.dtype).eps if is_wide_float(old) else 0):
            name = path.removesuffix(AFTER_CALL)
            return f"the reference changes {name} in place, and the candidate leaves it as it was"
    return None


def _is_gross(found: Comparison) -> bool:
    return found.rms_error > _GROSS_ERROR and found.ratios["whole"] > _GROSS_RATIO


def _describe(mismatch: Mismatch, factor: float) -> str:
    name, failed, error = mismatch.output, mismatch.failed_tests, mismatch.rms_error or 0
    counted = f"{mismatch.wrong:,} of the {mismatch.total:,} elements of {name} are wrong"
    if mismatch.not_finite or not mismatch.limit:
        return counted
    if "scale" in failed and abs(factor - 1) > 0.95 * error and abs(factor) > 0.01:
        return f"{name} is about {factor:.5g} times what it should be"
    if "whole" in failed:
        return f"{counted}, with an rms error of {error:.2g} where {mismatch.limit:.2g} is allowed"
    return (
        counted if failed[0] in ("scale", "element") else f"{counted}, in one {failed[0]} or more"
    )

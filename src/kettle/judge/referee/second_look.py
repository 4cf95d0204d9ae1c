"""Finding out, by running the reference again, which other results are as right as its own."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from kettle.judge import compare
from kettle.judge.compare import Limit
from kettle.judge.dtypes import as_bits, as_numbers, is_wide_float
from kettle.judge.referee import perturbations
from kettle.judge.referee.choices import OPEN_OPERATORS, Choices
from kettle.judge.referee.perturbations import Origin
from kettle.judge.referee.reference import Case, Reference
from kettle.judge.referee.values import same_layout_copy
from kettle.judge.watcher import EMPTY, OperatorWatcher
from kettle.problems.loading import tensors_of
from kettle.record.errors import StatusError
from kettle.record.verdict import Status

_NOISE_MULTIPLE = 3
# A run with other rounding differs from the reference by about twice the reference's own error.
_ROUNDING_RUNS, _ROUNDING_SHARE = 4, 0.5
_FEW_ELEMENTS, _SIZE_DRAWS = 8, 4
_MOSTLY_NOISE = 0.25
_MEDIAN_TO_RMS = 1.48
_MEDIAN_SAMPLE = 1 << 20

Outputs = dict[str, Tensor]


@dataclass(eq=False)
class Answers:
    """The right answers for one output: a range for each element, and a limit around it."""

    expected: Tensor
    limit: Limit
    unwritten: Tensor | None = None
    is_noise: bool = False
    """Whether the reference's own result is mostly rounding."""

    def __post_init__(self) -> None:
        self._low = self._high = self.expected
        self._others: list[Tensor] = []
        self._are_indices = False

    def nearest(self, got: Tensor) -> tuple[Tensor, Tensor]:
        """`got` without what does not count, and the right answer that lies nearest to it."""
        if self.unwritten is not None:
            got = torch.where(self.unwritten, self.expected, got)
        nearest = self.expected if self._low is self._high else self._clamped(got)
        for other in self._others:
            nearest = torch.where(got == other, got, nearest)
        return got, nearest

    def allow(self, other: Tensor, are_indices: bool = False) -> None:
        """What lies between two answers is right too, unless they are indices."""
        self._are_indices |= are_indices
        if self._are_indices:
            self._others.append(other)
            return
        if other.is_floating_point():
            other = torch.where(other.isfinite() & self.expected.isfinite(), other, self.expected)
        self._low, self._high = self._low.minimum(other), self._high.maximum(other)

    def note_spread(self, other: Tensor) -> None:
        """`other` has had many steps summed into it. Some of them may move it further than all."""
        self._raise_noise(_with_row_rms(_distance(other, self.expected)))

    def note_rounding(self, other: Tensor, share: float = 1.0) -> None:
        """`other` differs by rounding, and by flips that may lie within the range already."""
        if not other.is_floating_point():
            self.allow(other)
            return
        expected, multiple = self.expected, _NOISE_MULTIPLE * share
        distance = _distance(other, self._clamped(other))
        self.is_noise |= compare.rms(distance) >= _MOSTLY_NOISE * compare.rms(expected)
        # The median leaves out the few rows in which something flipped.
        every = distance.numel() // _MEDIAN_SAMPLE | 1
        sample = distance.flatten()[::every][expected.flatten()[::every] != 0]
        typical = _MEDIAN_TO_RMS * float(sample.median()) if len(sample) else 0.0
        self._raise_noise(_with_row_rms(distance).clamp_(min=typical).mul_(multiple))
        factor = compare.compare(other, expected, self.limit).factor
        scale_noise = max(self.limit.scale_noise, multiple * abs(factor - 1))
        self.limit = replace(self.limit, scale_noise=scale_noise)

    def raise_size(self, size: float) -> None:
        self.limit = replace(self.limit, least_size=max(self.limit.least_size, size))

    def _clamped(self, values: Tensor) -> Tensor:
        inside = values.clamp(self._low, self._high)
        return torch.where(values.isnan(), self.expected, inside)

    def _raise_noise(self, noise: Tensor) -> None:
        known = self.limit.noise
        self.limit = replace(self.limit, noise=noise if known is None else noise.clamp_(min=known))


class SecondLook:
    """Each step allows more, so a result may be accepted after any of them."""

    def __init__(self, reference: Reference, case: Case, limits: dict[str, Limit]) -> None:
        self._reference = reference
        self._case = case
        self._limits = limits
        self._is_narrow = reference.precision not in ("fp32", "tf32")
        self._choices: dict[int, Tensor] = {}
        self._expect(tensors_of(case.expected))

    def first_steps(self, got: Outputs, is_near: bool) -> Iterator[None]:
        """All that can excuse a gross difference, at the cost of few runs of the reference.

        A result that `is_near` will get the last steps too, so it may have one of them early.
        """
        reference = self._reference
        if reference.may_run(OPEN_OPERATORS):
            self._follow_choices(got)
        if reference.may_run(EMPTY):
            self._find_unwritten()
        yield
        if any(0 < each.expected.numel() <= _FEW_ELEMENTS for each in self.answers.values()):
            self._find_typical_sizes()
        if reference.census is None or reference.census.has_thresholds:
            self._shift_thresholds()
            yield
        if is_near and self._is_narrow and not reference.is_random:
            # Most kernels compute in fp32, and this run costs far less than the next.
            self._widen(allow=False)
            yield
        self._round_otherwise(0)
        self._find_what_cancelled()
        yield

    def may_be_noise(self, path: str) -> bool:
        """Whether an output is so far below what cancelled in it that it may be all rounding."""
        answers = self.answers[path]
        least = answers.limit.tolerance * self._uncancelled_sizes.get(path, 0.0)
        return compare.rms(answers.expected) < least

    def last_steps(self) -> Iterator[None]:
        if not self._reference.is_random:
            self._widen(allow=True)
            yield
        for seed in range(1, _ROUNDING_RUNS):
            self._round_otherwise(seed)
            self._find_what_cancelled()
            yield

    def _expect(self, outputs: Outputs) -> None:
        self.answers = {
            path: Answers(as_numbers(outputs[path]), limit) for path, limit in self._limits.items()
        }

    def _follow_choices(self, got: Outputs) -> None:
        watcher = Choices()
        outputs = self._run(watcher)
        pairs = [(got[path], expected) for path, expected in outputs.items()]
        self._choices = watcher.shown_by(pairs, self._reference.tolerance)
        if self._choices:
            self._expect(tensors_of(self._case.expected) | self._run())

    def _find_unwritten(self) -> None:
        zeroed, poisoned = self._run(), self._run(empty_byte=255)
        self._expect(tensors_of(self._case.expected) | zeroed)
        for path in zeroed.keys() & poisoned.keys():
            clean, dirty = as_numbers(zeroed[path]), as_numbers(poisoned[path])
            # Atomics may change last digits from run to run, and they make no NaN.
            by_nan = clean.is_floating_point() and "float4" not in str(zeroed[path].dtype)
            unwritten = (
                dirty.isnan() & ~clean.isnan() if by_nan else as_bits(dirty) != as_bits(clean)
            )
            self.answers[path].unwritten = unwritten if unwritten.any() else None

    def _find_typical_sizes(self) -> None:
        """A lone sum may come out near 0 by chance, and its rounding does not shrink with it."""
        draws = []
        for seed in range(_SIZE_DRAWS):
            with contextlib.suppress(StatusError):
                case = self._reference.case(replace(self._case.trial, seed=seed))
                draws.append(tensors_of(case.expected))
        for path, answers in self.answers.items():
            if answers.expected.numel() <= _FEW_ELEMENTS:
                sizes = [compare.rms(as_numbers(each[path])) for each in draws if path in each]
                answers.raise_size(sum(sizes) / _SIZE_DRAWS)

    def _shift_thresholds(self) -> None:
        tolerance = self._reference.tolerance
        # The tolerance at fp32 is a convention, far above any honest error.
        step = tolerance / 10 if self._reference.precision == "fp32" else tolerance
        for sign in (1, -1):
            watcher = perturbations.ShiftedThresholds(sign * step)
            for path, other in self._run(watcher).items():
                answers, origin = self.answers[path], watcher.origin_of(other)
                is_float = other.is_floating_point() or other.is_complex()
                answers.allow(as_numbers(other), Origin.SELECTION in origin and not is_float)
                if is_float and Origin.MIXED in origin:
                    answers.note_spread(as_numbers(other))

    def _round_otherwise(self, seed: int) -> None:
        # Other values can make a problem ill-conditioned. The answer for inputs that differ in
        # their last digit is then as much as a kernel can give.
        change = functools.partial(_nudged, seed=seed) if self._case.trial.is_stress else None
        for path, other in self._run(perturbations.OtherRounding(seed), change=change).items():
            self.answers[path].note_rounding(as_numbers(other), _ROUNDING_SHARE)

    def _widen(self, allow: bool) -> None:
        """To `allow` the wide result moves the range, from which other roundings are measured."""
        with contextlib.suppress(StatusError):
            wide = self._run(dtype=torch.float32 if self._is_narrow else torch.float64)
            for path, other in wide.items():
                answers = self.answers[path]
                other = as_numbers(other).to(answers.expected.dtype)
                answers.note_rounding(other)
                if allow:
                    answers.allow(other)
        self._find_what_cancelled()

    def _find_what_cancelled(self) -> None:
        for path, answers in self.answers.items():
            if answers.is_noise:
                answers.raise_size(self._uncancelled_sizes.get(path, 0.0))

    @functools.cached_property
    def _uncancelled_sizes(self) -> dict[str, float]:
        outputs = self._run(perturbations.Uncancelled())
        return {path: compare.rms(as_numbers(output)) for path, output in outputs.items()}

    def _run(
        self,
        watcher: OperatorWatcher | None = None,
        *,
        empty_byte: int = 0,
        change: Callable[[Tensor], Tensor] | None = None,
        dtype: torch.dtype | None = None,
    ) -> Outputs:
        """The outputs that kept their shape. There are none if the reference fails."""
        # Each sees the operators that later ones call, so the one that calls many comes first.
        watchers: list[OperatorWatcher] = [*filter(None, [watcher]), perturbations.InRange()]
        if self._reference.may_run(EMPTY):
            watchers.insert(0, perturbations.FilledEmpties(empty_byte))
        if self._choices:
            watchers.append(Choices(self._choices))
        reference, label = self._reference, f"{type(watcher).__name__} in {dtype}"
        try:
            with reference.risky(label) as goes:
                leaves = reference.answer(self._case, change, watchers, dtype) if goes else {}
        except StatusError as error:
            # Without the memory for a second look, an honest result would be called wrong.
            if error.status is Status.NOT_JUDGED:
                raise
            return {}
        outputs, expected = tensors_of(leaves), tensors_of(self._case.expected)
        return {
            path: outputs[path]
            for path in self._limits.keys() & outputs.keys()
            if outputs[path].shape == expected[path].shape and outputs[path].numel()
        }


def _nudged(tensor: Tensor, seed: int) -> Tensor:
    if not is_wide_float(tensor):
        return tensor
    step = max(torch.finfo(tensor.dtype).eps, 2e-6)
    return perturbations.nudge(same_layout_copy(tensor), step, seed)


def _distance(first: Tensor, second: Tensor) -> Tensor:
    return (compare.widened(first) - second).abs_().nan_to_num_(0, 0).contiguous()


def _with_row_rms(distance: Tensor) -> Tensor:
    """One sample of an element's noise may be small by chance, and its row's is not."""
    rows = compare.as_matrix(distance)
    peak = rows.amax().clamp_(min=torch.finfo(torch.float32).tiny)
    row_rms = (rows / peak).square_().mean(1, keepdim=True).sqrt_().mul_(peak)
    return rows.clamp_(min=row_rms).view(distance.shape)

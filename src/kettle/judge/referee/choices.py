"""What the reference leaves open: which of tied scores, in what order, and a vector's sign.

Where the candidate's outputs show another valid choice, the reference is run again with that
choice. All that follows from it, such as gathered values, can then be compared as usual.
"""

import functools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from kettle.judge import compare
from kettle.judge.dtypes import as_numbers, precision_name, same_bits
from kettle.judge.referee.perturbations import SELECTORS, Origin, OriginWatcher, selected_indices
from kettle.judge.watcher import named_arguments

# The places among the results of the matrix whose columns may change sign, and of the one whose
# rows change with them.
_DECOMPOSITIONS = {"_linalg_eigh": (1, None), "_linalg_svd": (0, 2), "linalg_qr": (0, 1)}
OPEN_OPERATORS = {*SELECTORS, *_DECOMPOSITIONS, "_unique2"}
_MAX_KEPT = 16
_TIE_TOLERANCES = 2
_SAME_DIRECTION = 0.998

Pairs = list[tuple[Tensor, Tensor]]
"""Each of the candidate's outputs, with the reference's."""


@dataclass(frozen=True)
class _Selection:
    scores: Tensor
    dim: int
    indices: Tensor
    computed: bool
    """Whether the scores went through arithmetic, so that nearly equal ones tie too."""
    ordered: bool

    def choice(self, pairs: Pairs, tolerance: float) -> Tensor | None:
        for indices in self._shown_by(pairs):
            if not torch.equal(indices, self.indices) and self._allows(indices, tolerance):
                return indices
        return None

    def _shown_by(self, pairs: Pairs) -> Iterable[Tensor]:
        ours, dim = self.indices, self.dim
        rows = max(ours.numel() // ours.size(dim), 1)
        for got, expected in pairs:
            # The first few of a sort are a selection too.
            length, rest = divmod(expected.numel(), rows)
            if precision_name(expected.dtype) is None and not rest and 0 < length <= ours.size(dim):
                first = ours.narrow(dim, 0, length)
                if torch.equal(first.flatten(), expected.flatten().long()):
                    yield self._starting_with(got.reshape(first.shape).long())
        for got, expected in pairs if not self.ordered else ():
            if expected.shape == ours.shape and expected.is_floating_point():
                ranks = as_numbers(got).argsort(dim).argsort(dim)
                yield ours.gather(dim, as_numbers(expected).argsort(dim).gather(dim, ranks))

    def _starting_with(self, first: Tensor) -> Tensor:
        ours, dim = self.indices, self.dim
        if first.shape == ours.shape or not self._in_range(first):
            return first
        taken = torch.zeros_like(self.scores, dtype=torch.uint8).scatter_(dim, first, 1)
        rest = ours.gather(dim, taken.gather(dim, ours).argsort(dim=dim, stable=True))
        return torch.cat([first, rest.narrow(dim, 0, ours.size(dim) - first.size(dim))], dim)

    def _in_range(self, indices: Tensor) -> bool:
        return bool(indices.min() >= 0 and indices.max() < self.scores.size(self.dim))

    def _allows(self, indices: Tensor, tolerance: float) -> bool:
        scores, dim = self.scores, self.dim
        if not self._in_range(indices) or not indices.sort(dim).values.diff(dim=dim).all():
            return False
        ours, theirs = scores.gather(dim, self.indices), scores.gather(dim, indices)
        if not self.ordered:
            ours, theirs = ours.sort(dim).values, theirs.sort(dim).values
        if not (self.computed and scores.is_floating_point()):
            tolerance = 0
        slack = _TIE_TOLERANCES * tolerance
        return torch.allclose(theirs, ours, slack, slack * compare.rms(scores), equal_nan=True)


@dataclass(frozen=True)
class _Vectors:
    columns: Tensor
    rows: Tensor | None

    def choice(self, pairs: Pairs, tolerance: float) -> Tensor:
        """Even with none shown, each run must take the same signs."""
        ours = [self.columns] if self.rows is None else [self.columns, self.rows.mH]
        votes = self.columns.new_zeros(*self.columns.shape[:-2], 1, self.columns.shape[-1])
        for got, expected in pairs:
            for vectors in ours if expected.dim() > 1 and expected.dtype == votes.dtype else ():
                for theirs, like in ((got, expected), (got.mH, expected.mH)):
                    if like.shape[:-1] == vectors.shape[:-1]:
                        shown = _signs_shown(vectors, like, theirs)[..., : votes.shape[-1]]
                        votes[..., : shown.shape[-1]] += shown
        return _turned(self.columns, votes.sgn().masked_fill_(votes == 0, 1))


@dataclass(frozen=True)
class _Distinct:
    """What `unique(sorted=False)` gave."""

    values: Tensor

    def choice(self, pairs: Pairs, tolerance: float) -> Tensor | None:
        in_order = self.values.sort().values
        shown = (got for got, expected in pairs if same_bits(expected, self.values))
        return next((got for got in shown if torch.equal(got.sort().values, in_order)), None)


class Choices(OriginWatcher):
    """Notes the reference's last open choices, and makes those in `made` for it."""

    def __init__(self, made: dict[int, Tensor] | None = None) -> None:
        super().__init__()
        self._made = made or {}
        self._found: dict[int, _Selection | _Vectors | _Distinct] = {}
        self._count = 0

    def shown_by(self, pairs: Pairs, tolerance: float) -> dict[int, Tensor]:
        """By the number of the operator's call."""
        choices = {n: found.choice(pairs, tolerance) for n, found in self._found.items()}
        return {number: choice for number, choice in choices.items() if choice is not None}

    def watch(self, name: str, func: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        result = func(*args, **kwargs)
        if name in OPEN_OPERATORS:
            self._count += 1
            self._found.pop(self._count - _MAX_KEPT, None)
            if name in _DECOMPOSITIONS:
                columns, rows = _DECOMPOSITIONS[name]
                self._decomposed(result[columns], None if rows is None else result[rows])
            elif name == "_unique2":
                if not named_arguments(func, args, kwargs)["sorted"]:
                    self._listed(*result)
            elif (indices := selected_indices(name, args, result)) is not None:
                values = None if isinstance(result, Tensor) else result[0]
                self._selected(args[0], named_arguments(func, args, kwargs), values, indices)
        self.follow(name, func, (args, kwargs), result)
        return result

    def _decomposed(self, columns: Tensor, rows: Tensor | None) -> None:
        if columns.dim() < 2 or not columns.numel():
            return
        if (made := self._made.get(self._count)) is not None:
            signs = _signs(columns, made)
            columns.copy_(_turned(columns, signs))
            if rows is not None:
                rows.copy_(_turned(rows.mH, signs).mH)
        self._found[self._count] = _Vectors(columns.clone(), None if rows is None else rows.clone())

    def _listed(self, values: Tensor, inverse: Tensor, counts: Tensor) -> None:
        made = self._made.get(self._count)
        self._found[self._count] = _Distinct(values.clone())
        if made is not None and made.shape == values.shape:
            order = values.argsort()[made.argsort().argsort()]
            values.copy_(values[order])
            inverse.copy_(order.argsort()[inverse])
            counts.copy_(counts[order] if len(counts) else counts)

    def _selected(
        self, scores: Tensor, given: dict[str, Any], values: Tensor | None, indices: Tensor
    ) -> None:
        computed, dim = Origin.COMPUTED in self.origin_of(scores), given["dim"]
        scores, dim = (scores.flatten(), 0) if dim is None else (scores, dim % scores.dim())
        shape = [-1 if each == dim else size for each, size in enumerate(scores.shape)]
        if (made := self._made.get(self._count)) is not None:
            indices.copy_(made.view(indices.shape))
            if values is not None:
                values.copy_(scores.gather(dim, made).view(values.shape))
        elif not self._made and indices.numel() and (computed or not given.get("stable")):
            self._found[self._count] = _Selection(
                scores.clone(),
                dim,
                indices.reshape(shape).clone(),
                computed,
                given.get("sorted", True),
            )


def _signs(columns: Tensor, wanted: Tensor) -> Tensor:
    """For each column, the factor of size 1 that brings it nearest to the wanted one."""
    signs = (columns.conj() * wanted.nan_to_num()).sum(-2, keepdim=True).sgn()
    return signs.masked_fill_(signs == 0, 1).to(columns.dtype)


def _signs_shown(vectors: Tensor, expected: Tensor, got: Tensor) -> Tensor:
    """The sign that the candidate gave each vector that is a column of an output, or else 0."""
    unit = functools.partial(torch.nn.functional.normalize, dim=-2)
    is_it = (unit(vectors).mH @ unit(expected)).abs() > _SAME_DIRECTION
    return (is_it * _signs(expected, got)).sum(-1).unsqueeze(-2)


def _turned(columns: Tensor, signs: Tensor) -> Tensor:
    missing = columns.shape[-1] - signs.shape[-1]
    return columns * torch.nn.functional.pad(signs, (0, missing), value=1)

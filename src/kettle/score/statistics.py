"""The arithmetic of scores. NaN stands for a figure that is absent, and no mean counts it."""

import math
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache

import numpy as np
from numpy.typing import ArrayLike, NDArray

Floats = NDArray[np.float64]
Indices = NDArray[np.intp]

RESAMPLES = 1000
_TAIL = 0.025


def is_fast(correct: ArrayLike, speedups: ArrayLike, ps: ArrayLike) -> Floats:
    """For each episode and each p: 1 where it is correct with a speedup over p, else 0.

    Of a correct kernel that was not timed, only p = 0 is known. Where no correct kernel was timed,
    the failures are absent too: alone, they would pass for a score of 0.
    """
    right, speedup = np.asarray(correct, bool)[:, None], np.asarray(speedups, float)[:, None]
    bars = np.asarray(ps, float)
    unknown = right & np.isnan(speedup)
    if unknown.any() and np.array_equal(unknown, right):
        unknown = np.ones_like(right)
    return np.where(unknown & (bars > 0), np.nan, right & ((speedup > bars) | (bars == 0)))


def fast_p(
    correct: ArrayLike, speedups: ArrayLike, ps: ArrayLike, nesting: Sequence[Indices] = ()
) -> Floats:
    """KernelBench's fast_p for each p. With no nesting, each episode is a problem of its own."""
    return column_means(nested_means(is_fast(correct, speedups, ps), nesting))


def pass_at_k(samples: int, correct: int, k: int) -> float:
    """The chance that k of the samples, drawn without replacement, hold a correct one."""
    if samples < k:
        return math.nan
    return 1 - math.comb(samples - correct, k) / math.comb(samples, k)


@lru_cache(maxsize=4096)
def chances_of_choice(merits: tuple[float, ...], k: int) -> list[float]:
    """For each sample, the chance that it is the best by merit of k drawn without replacement.

    Samples of equal merit share their chance. All are NaN where there are fewer than k.
    """
    left, chances = len(merits), {}
    for merit, tied in sorted(Counter(merits).items(), reverse=True):
        draws = math.comb(left, k) - math.comb(left - tied, k)
        chances[merit] = draws / math.comb(len(merits), k) / tied if len(merits) >= k else math.nan
        left -= tied
    return [chances[merit] for merit in merits]


def weighted_means(values: Floats, weights: Floats, starts: Indices) -> Floats:
    """Averages runs of rows, each of which begins at one of `starts`."""
    known = np.where(np.isnan(values), 0, weights[:, None])
    totals = np.add.reduceat(np.nan_to_num(values) * known, starts)
    return _quotient(totals, np.add.reduceat(known, starts))


def column_means(values: Floats) -> Floats:
    known = ~np.isnan(values)
    return _quotient(np.where(known, values, 0).sum(axis=0), known.sum(axis=0))


def nested_means(values: Floats, nesting: Sequence[Indices]) -> Floats:
    """Averages runs of rows, once for each step, which holds the first row of each run.

    So samples become variants and variants problems, and no problem weighs more for having more.
    """
    for starts in nesting:
        if len(starts) == len(values):
            continue
        known = ~np.isnan(values)
        totals = np.add.reduceat(np.where(known, values, 0), starts)
        values = _quotient(totals, np.add.reduceat(known, starts, dtype=float))
    return values


def bootstrap(values: Floats) -> tuple[Floats, Floats]:
    """The 95% percentile interval of each column's mean, from resampling the rows.

    A column with fewer than two figures has none.
    """
    known = ~np.isnan(values)
    totals, gaps = _resampled_sums(np.where(known, values, 0)), ~known.all(axis=0)
    counts = np.full(totals.shape, float(len(values)))
    counts[:, gaps] = _resampled_sums(known[:, gaps])
    means = np.sort(_quotient(totals, counts), axis=0)
    last, columns = (~np.isnan(means)).sum(axis=0) - 1, np.arange(values.shape[1])
    cut = np.floor(_TAIL * last).astype(int)
    low, high = np.where(
        known.sum(axis=0) > 1, (means[cut, columns], means[last - cut, columns]), np.nan
    )
    return low, high


def _resampled_sums(values: Floats | NDArray[np.bool_]) -> Floats:
    # Not `@`: at these sizes, BLAS's threads spend longer spinning than adding.
    columns = np.ascontiguousarray(values.T, float)
    sums: Floats = np.einsum("rn,cn->rc", _draws(len(values)), columns)
    return sums


@lru_cache(maxsize=8)
def _draws(rows: int) -> Floats:
    """How often each resample holds each row. RandomState's stream is the same in every numpy."""
    random = np.random.RandomState(0)
    counts = np.empty((RESAMPLES, rows))
    for count, drawn in zip(counts, random.randint(rows, size=counts.shape), strict=True):
        count[:] = np.bincount(drawn, minlength=rows)
    return counts


def _quotient(totals: Floats, counts: Floats) -> Floats:
    quotient = np.full(totals.shape, np.nan)
    np.divide(totals, counts, out=quotient, where=counts > 0)
    return quotient

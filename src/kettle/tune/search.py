"""Which setting to try next: Bayesian optimisation, with a Gaussian process over the grid."""

import functools
import itertools
import math
import random
from collections.abc import Callable, Collection, Mapping

import numpy as np
from numpy.typing import NDArray

from kettle.tune.space import Setting

_FEWEST, _PER_ROOT = 16, 2.75
_WHOLE_GRID, _LEADERS, _MOST_MODELLED = 2000, 4, 200
_LENGTH, _NOISE, _OPTIMISM = 2.0, 0.01, 2.2

Array = NDArray[np.float64]


class SettingChooser:
    def __init__(self, shape: tuple[int, ...], allows: Callable[[Setting], bool]) -> None:
        self._shape = shape
        self._allows = functools.cache(allows)
        size = math.prod(shape)
        if size <= _WHOLE_GRID:
            drawn = list(itertools.product(*map(range, shape)))
        else:
            draw = random.Random(0).randrange
            drawn = [tuple(map(draw, shape)) for _ in range(_WHOLE_GRID)]
        self._pool = list(filter(self._allows, drawn))
        self.allowed = size * len(self._pool) // len(drawn)
        """How many settings there are. Of a large grid it is an estimate."""
        self.usual_budget = max(round(_PER_ROOT * math.sqrt(self.allowed)), _FEWEST)
        """What a search needs grows far more slowly than its grid."""

    def next(
        self, times_us: Mapping[Setting, float], pending: Collection[Setting]
    ) -> Setting | None:
        """A setting that failed has an infinite time. None where all have been tried.

        The choice follows from the times alone, so a search goes on from wherever it was stopped.
        """
        known = sorted(times_us, key=times_us.__getitem__)[:_MOST_MODELLED]
        near = (each for leader in known[:_LEADERS] for each in self._neighbours(leader))
        untried = [
            each
            for each in dict.fromkeys([*self._pool, *filter(self._allows, near)])
            if each not in times_us and each not in pending
        ]
        if not (untried and (known or pending)):
            return next(iter(untried), None)
        # How bad a bad setting is says little of where the good ones are: the fastest often lies
        # next to one that spills its registers. So the slower half all count as the median.
        speeds = 1 / np.array([times_us[each] for each in known])
        if known:
            speeds = np.maximum(speeds, np.median(speeds))
            speeds = (speeds - speeds.mean()) / (speeds.std() or 1)
        # Each constant's list is spread from 0 to 1.
        places = np.array([*known, *pending, *untried]) / np.maximum(np.array(self._shape) - 1, 2)
        mean, deviation = _predicted(places, speeds, len(pending))
        return untried[int(np.argmax((mean + _OPTIMISM * deviation)[-len(untried) :]))]

    def _neighbours(self, centre: Setting) -> list[Setting]:
        return [
            (*centre[:axis], place, *centre[axis + 1 :])
            for axis, size in enumerate(self._shape)
            for place in range(size)
        ]


def _predicted(places: Array, values: Array, pending: int) -> tuple[Array, Array]:
    """The mean and the deviation at each place, where the first places have these values.

    The `pending` ones come next. They will soon be known, so their surroundings are not worth
    another try. The places are taken in one at a time, as in Cholesky's factorisation, because
    numpy's solver starts a thread for each core, and those keep spinning beside the compilers.
    """
    mean, variance = np.zeros(len(places)), np.ones(len(places))
    rows = np.zeros((len(values) + pending, len(places)))
    for n in range(len(rows)):
        similarity = np.exp(-np.sqrt(((places - places[n]) ** 2).sum(axis=1)) / _LENGTH)
        scale = math.sqrt(variance[n] + _NOISE)
        rows[n] = (similarity - np.einsum("i,ij->j", rows[:n, n], rows[:n])) / scale
        variance -= rows[n] ** 2
        if n < len(values):
            mean += rows[n] * (values[n] - mean[n]) / scale
    return mean, np.sqrt(np.maximum(variance, 0))

"""Which setting to try next: Bayesian optimisation, with a Gaussian process over the grid."""

import functools
import itertools
import math
import random
from collections.abc import Callable, Collection, Mapping

import numpy as np
from numpy.typing import NDArray

from kettle.tune.space import Setting

_FEWEST, _PER_ROOT = 16, 2.5
_WHOLE_GRID, _LEADERS, _MOST_MODELLED = 2000, 4, 200
_LENGTH, _NOISE, _OPTIMISM = 1.0, 0.01, 1.5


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
        # Speeds, not times: how bad a bad setting is says little of where the good ones are.
        speeds = 1 / np.array([times_us[each] for each in known])
        mean = np.zeros(len(untried))
        if speeds.size and speeds.std():
            weights = np.linalg.solve(self._covariance(known), speeds - speeds.mean())
            mean = self._similarity(untried, known) @ weights / speeds.std()
        # A pending setting will soon be known, so its surroundings are not worth another try.
        seen = [*known, *pending]
        across = self._similarity(untried, seen)
        explained = (across * np.linalg.solve(self._covariance(seen), across.T).T).sum(axis=1)
        return untried[int(np.argmax(mean + _OPTIMISM * np.sqrt(np.maximum(1 - explained, 0))))]

    def _neighbours(self, centre: Setting) -> list[Setting]:
        return [
            (*centre[:axis], place, *centre[axis + 1 :])
            for axis, size in enumerate(self._shape)
            for place in range(size)
        ]

    def _covariance(self, settings: list[Setting]) -> NDArray[np.float64]:
        return self._similarity(settings, settings) + _NOISE * np.eye(len(settings))

    def _similarity(self, first: list[Setting], second: list[Setting]) -> NDArray[np.float64]:
        """Matérn's kernel of order 3/2, with each constant's list spread from 0 to 1."""
        spans = np.maximum(np.array(self._shape) - 1, 2)
        a, b = np.array(first) / spans, np.array(second) / spans
        squares = (a**2).sum(axis=1)[:, None] + (b**2).sum(axis=1) - 2 * a @ b.T
        distance = np.sqrt(3 * np.maximum(squares, 0)) / _LENGTH
        similarity: NDArray[np.float64] = (1 + distance) * np.exp(-distance)
        return similarity

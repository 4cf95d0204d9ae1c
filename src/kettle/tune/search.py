"""Which settings to try next: a pattern search around the fastest one so far."""

import itertools
import math
from collections.abc import Callable, Iterator, Mapping

from kettle.tune.space import Setting

_FEWEST, _MOST = 16, 200


def usual_budget(shape: tuple[int, ...]) -> int:
    return min(max(math.prod(shape) // 4, _FEWEST), _MOST)


def proposals(
    shape: tuple[int, ...], times_us: Mapping[Setting, float], allows: Callable[[Setting], bool]
) -> Iterator[Setting]:
    """The most promising first. A setting that failed has an infinite time.

    They follow from the times alone, so a search goes on from wherever it was stopped.
    """
    best = min(times_us, key=times_us.__getitem__)
    for pattern in _patterns(shape, best):
        yield from (each for each in pattern if each not in times_us and allows(each))


def _patterns(shape: tuple[int, ...], centre: Setting) -> Iterator[list[Setting]]:
    def moved(*changes: tuple[int, int]) -> Setting:
        return tuple(dict(changes).get(axis, place) for axis, place in enumerate(centre))

    moves = [(axis, place) for axis, size in enumerate(shape) for place in range(size)]
    steps = [(axis, place) for axis, place in moves if abs(place - centre[axis]) == 1]
    yield [moved(step) for step in steps]
    yield [moved((axis, place)) for axis, place in moves if abs(place - centre[axis]) > 1]
    yield [moved(a, b) for a, b in itertools.combinations(steps, 2) if a[0] != b[0]]

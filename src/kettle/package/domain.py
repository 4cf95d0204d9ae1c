"""From the calls that were judged to the sizes that a package serves."""

import math
from collections.abc import Iterator, Sequence

import sympy

from kettle.runtime.calls import Region

Vector = Sequence[int]
"""A call's sizes: the dimensions of its tensors, and its integers."""

_LONG_CACHE = 4096


def region_of(calls: Sequence[Vector], models: Sequence[Vector], most_elements: int) -> Region:
    """Each size keeps to its range and step, and all keep the linear relations that always held.

    `models` has the sizes of the model in each call. The region is for the first of them.
    """
    columns = list(zip(*calls, strict=True))
    bounds = [(min(c), max(c), math.gcd(*(size - min(c) for size in c))) for c in columns]
    varying = [index for index, (least, most, _) in enumerate(bounds) if least < most]
    known = [(1,) * len(calls), *dict.fromkeys(zip(*models, strict=True))]
    relations = []
    for vector in sympy.Matrix([*known, *(columns[n] for n in varying)]).T.nullspace():
        factors = [int(each * math.lcm(*(x.q for x in vector))) for each in vector]
        constant = sum(factor * column[0] for factor, column in zip(factors, known, strict=False))
        terms = tuple((n, f) for n, f in zip(varying, factors[len(known) :], strict=True) if f)
        if terms:
            relations.append((constant, terms))
    return Region(tuple(bounds), tuple(relations), most_elements)


def sizes_between(calls: Sequence[Vector], cached: set[int]) -> Iterator[tuple[int, list[int]]]:
    """Further calls to judge, each with the index of the one that it is made from.

    Sizes that rise together are changed together, to a small and a middling odd value. Those at the
    indices `cached` belong to a cache, which grows, so they also go down to 1 and far up.
    """
    together: dict[tuple[int, ...], list[int]] = {}
    for index, column in enumerate(zip(*calls, strict=True)):
        together.setdefault(tuple(size - min(column) for size in column), []).append(index)
    for rises, indices in together.items():
        if not any(rises):
            continue
        base = max(range(len(calls)), key=lambda n: (rises[n], -math.prod(calls[n])))
        most = min(calls[base][index] for index in indices)
        least = most - rises[base]
        wanted = {n for n in ((least + 1) | 1, math.isqrt(least * most) | 1) if least < n < most}
        if cached.intersection(indices):
            wanted = {1, 3, max(2 * most, _LONG_CACHE) | 1}
        for size in sorted(wanted - {least + rise for rise in rises}):
            yield base, [n + (size - most) * (i in indices) for i, n in enumerate(calls[base])]


def shape_rule(
    shapes: Sequence[Vector], calls: Sequence[Vector], models: Sequence[Vector]
) -> tuple[tuple[str, int], ...] | None:
    """An output's dimensions, each fixed or one of the call's sizes. None if one is neither."""
    columns, of_model = list(zip(*calls, strict=True)), set(zip(*models, strict=True))
    rule = []
    for column in zip(*shapes, strict=True):
        if len(set(column)) == 1 or column in of_model:
            rule.append(("fixed", column[0]))
        elif column in columns:
            rule.append(("as", columns.index(column)))
        else:
            return None
    return tuple(rule)

"""From rounds of paired times to a gain, and the sizes at which a kernel is worth using."""

import itertools
import math
import statistics
from collections.abc import Collection, Mapping, Sequence

from kettle.record.optimized import ModelTiming, PairedTime

LEAST_GAIN, _PLAIN_LOSS = 1.01, 0.9
FEWEST_ROUNDS = 8
"""With fewer, no two of them enclose the median with 99%."""

Pair = tuple[float, float]
"""The time before and after, in microseconds."""


def median_interval(values: Sequence[float], level: float) -> tuple[float, float]:
    """By the sign test, which a stall of the machine in a few rounds does not widen."""
    ordered, count = sorted(values), len(values)
    skipped, chance = 0, 2.0**-count
    while (chance := chance + math.comb(count, skipped + 1) / 2**count) <= (1 - level) / 2:
        skipped += 1
    return ordered[skipped], ordered[-1 - skipped]


def paired_time(pairs: Sequence[Pair], level: float = 0.95) -> PairedTime:
    ratios = [before / after for before, after in pairs]
    before_us, after_us = map(statistics.median, zip(*pairs, strict=True))
    return PairedTime(
        before_us=before_us,
        after_us=after_us,
        speedup=statistics.median(ratios),
        speedup_ci95=median_interval(ratios, level),
    )


def totals(rounds: Sequence[Mapping[str, Pair]], counts: Mapping[str, int]) -> list[Pair]:
    def total(each: Mapping[str, Pair], side: int) -> float:
        return sum(count * each[name][side] for name, count in counts.items())

    return [(total(each, 0), total(each, 1)) for each in rounds]


def model_timing(rounds: Sequence[Mapping[str, Pair]], counts: Mapping[str, int]) -> ModelTiming:
    return ModelTiming(
        rounds=len(rounds),
        total=paired_time(totals(rounds, counts)),
        calls={name: paired_time([each[name] for each in rounds]) for name in counts},
    )


def is_gain(time: PairedTime) -> bool:
    return time.speedup_ci95[0] > 1 and time.speedup >= LEAST_GAIN


def _is_loss(time: PairedTime) -> bool:
    """The rounds end when the total is clear, which may be too few for one call's interval."""
    return time.speedup_ci95[1] < 1 or time.speedup < _PLAIN_LOSS


def is_settled(pairs: Sequence[Pair]) -> bool:
    """It is asked after every round, so it wants more than 95%."""
    time = paired_time(pairs, level=0.99)
    return is_gain(time) or time.speedup_ci95[1] < LEAST_GAIN


def losing_sizes(timing: ModelTiming, served: Mapping[str, Collection[int]]) -> set[int]:
    """`served` has a kernel's sizes in each call. One that also comes in a gain is no loss."""

    def sizes(gaining: bool) -> set[int]:
        return {
            size
            for name, time in timing.calls.items()
            if (is_gain(time) if gaining else _is_loss(time))
            for size in served[name]
        }

    return sizes(gaining=False) - sizes(gaining=True)


def spans_without(sizes: Collection[int], losing: Collection[int]) -> list[tuple[int, int | None]]:
    """A size that was not timed goes with the nearest one that was, by their ratio."""
    ordered = sorted(sizes)
    edges = [math.isqrt(a * b) + 1 for a, b in itertools.pairwise(ordered)]
    spans: list[tuple[int, int | None]] = []
    for size, start, end in zip(ordered, [0, *edges], [*edges, None], strict=True):
        if size not in losing:
            spans.append((spans.pop()[0] if spans and spans[-1][1] == start else start, end))
    return spans

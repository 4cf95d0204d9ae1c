"""The figures of a set of judged episodes, with each problem weighing the same."""

import math
from bisect import bisect_left
from collections.abc import Sequence
from functools import cached_property
from itertools import pairwise
from operator import attrgetter
from statistics import multimode
from typing import Any

import numpy as np

from kettle.record.base import Record
from kettle.record.events import Ending
from kettle.record.rows import EpisodeRow
from kettle.score import statistics
from kettle.score.statistics import Floats, Indices

PS = (0, 0.5, 0.8, 1, 1.5, 2)
_KS = (1, 2, 3, 4, 5, 8, 10, 16, 20, 32, 50, 64, 100)
_UNTIMED = "no correct submission was timed"
# The figures that are means of a row's own, each with the reason why it can be absent.
_MEANS = {
    "speedup": _UNTIMED,
    "over_best_known": "no timed submission has a best known kernel to compare with",
    "sol_pct": "no correct submission has an SOL score",
    "energy_ratio": "no correct submission's energy was measured",
    "turns": "",
    "tokens": "no episode reports tokens",
    "cost_usd": "no episode has a price",
    "seconds": "",
}
_FAST = tuple(f"fast_{p:g}" for p in PS)
FIGURES = ("correct", *_FAST, *_MEANS)
"""The figures of k samples follow these."""


class Figure(Record):
    value: float
    ci95: tuple[float, float] | None
    """None where one problem is all there is to resample."""
    problems: int
    """How many problems have this figure."""

    @property
    def spread(self) -> bool:
        """Problems that all agree give an interval of no width, which would read as certainty."""
        return self.ci95 is not None and self.ci95[0] < self.ci95[1]


class PairedFigure(Figure):
    """`value` is `after` less `before`, or for a geometric mean `after` over `before`."""

    before: float
    after: float
    ratio: bool


class Cohort:
    """It needs at least one row."""

    def __init__(self, rows: Sequence[EpisodeRow]) -> None:
        tasks = [row.task for row in rows]
        order = sorted(range(len(rows)), key=tasks.__getitem__)
        self.rows, tasks = [rows[i] for i in order], [tasks[i] for i in order]
        variants = _starts(tasks)
        self._tasks = [tasks[i] for i in variants.tolist()]
        self._nesting = (variants, _starts([task[:2] for task in self._tasks]))
        self._correct = np.array([row.correct for row in self.rows])
        self._speedups = self._column("speedup")
        self._practised = any(row.practice is not None for row in self.rows)

    def figures(self) -> tuple[dict[str, Figure], dict[str, str]]:
        """The figures by name, and the reason for each that is absent."""
        names = list(self._by_variant)
        problems = statistics.nested_means(self._table(names), self._nesting[1:])
        figures = _estimate(names, problems)
        return figures, {name: self._why_absent(name) for name in names if name not in figures}

    def against(self, baseline: "Cohort") -> dict[str, PairedFigure]:
        """Each figure's change, over the variants of problems for which both have that figure.

        Where they share no variant, as after judging at other sizes, whole problems are paired.
        """
        names = [name for name in self._by_variant if name in baseline._by_variant]
        by_variant = self.shares_a_variant(baseline)
        old, new = (each._keyed(names, by_variant) for each in (baseline, self))
        if not (shared := sorted(old.keys() & new.keys())):
            return {}
        before, after = (np.array([side[key] for key in shared]) for side in (old, new))
        unpaired, problems = np.isnan(before - after), [_starts([key[:2] for key in shared])]
        before, after = (
            statistics.nested_means(np.where(unpaired, np.nan, side), problems)
            for side in (before, after)
        )
        was, now = _estimate(names, before), _estimate(names, after)
        return {
            name: PairedFigure(
                **dict(change), before=was[name].value, after=now[name].value, ratio=is_ratio(name)
            )
            for name, change in _estimate(names, after - before).items()
        }

    def shares_a_variant(self, other: "Cohort") -> bool:
        return not set(self._tasks).isdisjoint(other._tasks)

    def fast_p(self, ps: Sequence[float]) -> Floats:
        return statistics.fast_p(self._correct, self._speedups, ps, self._nesting)

    def speedup_by_turn(self, turns: Sequence[int]) -> Floats:
        """The geometric mean of the best speedup so far, which starts at the reference's 1."""
        best = np.ones((len(self.rows), len(turns) + 1))
        gains = [(i, *gain) for i, row in enumerate(self.rows) for gain in row.gains]
        if gains:
            index, turn, speedup = zip(*gains, strict=True)
            np.maximum.at(best, (np.array(index), np.searchsorted(turns, turn)), speedup)
        logs = np.log(np.maximum.accumulate(best, axis=1))[:, :-1]
        return np.exp(statistics.column_means(statistics.nested_means(logs, self._nesting)))

    def _column(self, name: str) -> Floats:
        return np.array(list(map(attrgetter(name), self.rows)), float)

    def _table(self, names: Sequence[str]) -> Floats:
        return np.column_stack([self._by_variant[name] for name in names])

    def _keyed(self, names: Sequence[str], by_variant: bool) -> dict[tuple[Any, ...], Floats]:
        if by_variant:
            return dict(zip(self._tasks, self._table(names), strict=True))
        problems = statistics.nested_means(self._table(names), self._nesting[1:])
        return dict(zip(dict.fromkeys(task[:2] for task in self._tasks), problems, strict=True))

    @cached_property
    def _by_variant(self) -> dict[str, Floats]:
        """Each figure for each variant of each problem. That of a ratio is its logarithm."""
        fast = statistics.is_fast(self._correct, self._speedups, PS)
        columns = {"correct": self._correct.astype(float), **dict(zip(_FAST, fast.T, strict=True))}
        for name in _MEANS:
            columns[name] = np.log(self._column(name)) if is_ratio(name) else self._column(name)
        means = statistics.nested_means(np.column_stack(list(columns.values())), self._nesting[:1])
        return dict(zip(columns, means.T, strict=True)) | self._of_k_samples(columns)

    def _of_k_samples(self, columns: dict[str, Floats]) -> dict[str, Floats]:
        """The figures whose names end in @k, up to the samples that most variants have."""
        starts, found = self._nesting[0], {}
        merits, chosen = [_merit(row) for row in self.rows], (*_FAST, "speedup")
        ranks = [_ranks(merits[a:b]) for a, b in pairwise([*starts.tolist(), len(merits)])]
        usual = min(multimode(map(len, ranks)))
        values = np.column_stack([columns[name] for name in chosen])
        for k in sorted({usual, *(k for k in _KS if k < usual)}):
            found[f"pass@{k}"] = _chances_of_any(columns["correct"], starts, k)
            if k == 1:
                continue
            chances = [p for each in ranks for p in statistics.chances_of_choice(each, k)]
            weights = np.array(chances) * self._practised
            means = statistics.weighted_means(values, weights, starts)
            found |= {f"{name}@{k}": mean for name, mean in zip(chosen, means.T, strict=True)}
            found[f"any_fast_1@{k}"] = _chances_of_any(columns["fast_1"], starts, k)
        return found

    def _why_absent(self, name: str) -> str:
        if "@" in name and name.startswith(("fast", "speedup")) and not self._practised:
            return "no submission was run before it was submitted, so there is nothing to choose by"
        return _MEANS.get(name, _UNTIMED)


def is_ratio(name: str) -> bool:
    return name.partition("@")[0] in ("speedup", "over_best_known", "energy_ratio")


def _merit(row: EpisodeRow) -> float:
    """What is known of a sample without its final verdict, as a number to choose it by."""
    if row.ending != Ending.SUBMITTED:
        return -2.0
    return -0.5 if row.practice is None else row.practice


def _ranks(merits: list[float]) -> tuple[int, ...]:
    """Only their order matters, and the same few orders come again and again."""
    ordered = sorted(merits)
    return tuple(bisect_left(ordered, merit) for merit in merits)


def _chances_of_any(hits: Floats, starts: Indices, k: int) -> Floats:
    """For each run of rows, the chance that k of them hold a hit."""
    samples = np.add.reduceat(~np.isnan(hits), starts, dtype=int).tolist()
    counts = list(zip(samples, np.add.reduceat(hits == 1, starts, dtype=int).tolist(), strict=True))
    chances = {pair: statistics.pass_at_k(*pair, k) for pair in set(counts)}
    return np.array([chances[pair] for pair in counts])


def _estimate(names: Sequence[str], problems: Floats) -> dict[str, Figure]:
    """The mean and the interval of each column that is not empty."""
    estimates = np.array([statistics.column_means(problems), *statistics.bootstrap(problems)])
    counts = (~np.isnan(problems)).sum(axis=0).tolist()
    return {
        name: _figure(np.exp(estimate) if is_ratio(name) else estimate, count)
        for name, estimate, count in zip(names, estimates.T, counts, strict=True)
        if count
    }


def _starts(keys: Sequence[object]) -> Indices:
    return np.array([i for i, key in enumerate(keys) if i == 0 or key != keys[i - 1]], np.intp)


def _figure(estimate: Floats, problems: int) -> Figure:
    # The last digits depend on the order in which the machine adds.
    value, low, high = (float(f"{number:.10g}") for number in estimate.tolist())
    return Figure(value=value, ci95=None if math.isnan(low) else (low, high), problems=problems)

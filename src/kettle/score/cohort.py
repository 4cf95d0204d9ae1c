"""The figures of a set of judged episodes, with each problem weighing the same."""

import math
from collections.abc import Sequence
from operator import attrgetter
from statistics import multimode

import numpy as np

from kettle.record.base import Record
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
_GEOMETRIC = ("speedup", "over_best_known", "energy_ratio")
FIGURES = ("correct", *(f"fast_{p:g}" for p in PS), *_MEANS)
"""pass@k follows these."""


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


class Cohort:
    """It needs at least one row."""

    def __init__(self, rows: Sequence[EpisodeRow]) -> None:
        tasks = [row.task for row in rows]
        order = sorted(range(len(rows)), key=tasks.__getitem__)
        self._rows, tasks = [rows[i] for i in order], [tasks[i] for i in order]
        variants = _starts(tasks)
        self._nesting = (variants, _starts([tasks[i][:2] for i in variants.tolist()]))
        self._correct = np.array([row.correct for row in self._rows])
        self._speedups = self._column("speedup")

    def figures(self) -> tuple[dict[str, Figure], dict[str, str]]:
        """The figures by name, and the reason for each that is absent."""
        fast = statistics.is_fast(self._correct, self._speedups, PS)
        columns = {"correct": self._correct.astype(float)}
        columns |= {f"fast_{p:g}": column for p, column in zip(PS, fast.T, strict=True)}
        for name in _MEANS:
            columns[name] = np.log(self._column(name)) if name in _GEOMETRIC else self._column(name)
        columns |= self._passes()
        problems = statistics.nested_means(np.column_stack(list(columns.values())), self._nesting)
        estimates = np.array([statistics.column_means(problems), *statistics.bootstrap(problems)])
        counts = (~np.isnan(problems)).sum(axis=0).tolist()
        figures = {
            name: _figure(np.exp(estimate) if name in _GEOMETRIC else estimate, count)
            for name, estimate, count in zip(columns, estimates.T, counts, strict=True)
            if count
        }
        return figures, {n: _MEANS.get(n, _UNTIMED) for n in columns if n not in figures}

    def fast_p(self, ps: Sequence[float]) -> Floats:
        return statistics.fast_p(self._correct, self._speedups, ps, self._nesting)

    def speedup_by_turn(self, turns: Sequence[int]) -> Floats:
        """The geometric mean of the best speedup so far, which starts at the reference's 1."""
        best = np.ones((len(self._rows), len(turns) + 1))
        gains = [(i, *gain) for i, row in enumerate(self._rows) for gain in row.gains]
        if gains:
            index, turn, speedup = zip(*gains, strict=True)
            np.maximum.at(best, (np.array(index), np.searchsorted(turns, turn)), speedup)
        logs = np.log(np.maximum.accumulate(best, axis=1))[:, :-1]
        return np.exp(statistics.column_means(statistics.nested_means(logs, self._nesting)))

    def _column(self, name: str) -> Floats:
        return np.array(list(map(attrgetter(name), self._rows)), float)

    def _passes(self) -> dict[str, Floats]:
        """pass@k, on each of a variant's rows, up to the samples that most variants have."""
        starts = self._nesting[0]
        samples = np.diff(starts, append=len(self._rows)).tolist()
        passed = np.add.reduceat(self._correct, starts, dtype=int).tolist()
        usual, counts = min(multimode(samples)), list(zip(samples, passed, strict=True))
        columns = {}
        for k in sorted({usual, *(k for k in _KS if k < usual)}):
            chances = {pair: statistics.pass_at_k(*pair, k) for pair in set(counts)}
            columns[f"pass@{k}"] = np.repeat([chances[pair] for pair in counts], samples)
        return columns


def _starts(keys: Sequence[object]) -> Indices:
    return np.array([i for i, key in enumerate(keys) if i == 0 or key != keys[i - 1]], np.intp)


def _figure(estimate: Floats, problems: int) -> Figure:
    # The last digits depend on the order in which the machine adds.
    value, low, high = (float(f"{number:.10g}") for number in estimate.tolist())
    return Figure(value=value, ci95=None if math.isnan(low) else (low, high), problems=problems)

"""Splits episodes into the groups that may be pooled, and scores one group."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from operator import attrgetter
from typing import Any, NamedTuple

from pydantic import Field

from kettle.record.base import Record
from kettle.record.events import BEST_KNOWN, TEXT
from kettle.record.rows import NOT_BEGUN, EpisodeRow
from kettle.score.cohort import Cohort, Figure

PARTS = ("level", "variant", "problem", "workload")
SETTINGS = ("tool_set", "backend", "precision", "device", "allow_pytorch", "prompt_name")
"""Episodes that differ in one of these are never pooled."""
AGENT_SETTINGS = ("tool_set", "backend", "allow_pytorch", "prompt_name")
"""The best known kernel is the bar whatever these are."""


class Group(Record):
    run: str | None = None
    """None unless several runs are scored together."""
    model: str
    replay: bool
    best_known: bool
    """True for the bar that the models are measured against."""
    level: int | None = None
    variant: str | None = None
    problem: str | None = None
    workload: str | None = None
    tool_set: str | None = None
    backend: str | None = None
    precision: str | None = None
    device: str | None = None
    allow_pytorch: bool | None = None
    prompt_name: str | None = None
    sampling: dict[str, str] = Field(default_factory=dict)
    episodes: int
    judged: int
    problems: int
    """Those with a judged episode."""
    failures: dict[str, int]
    not_judged: dict[str, int]
    untimed: int
    spent_usd: float | None
    """Over every episode with a price, judged or not."""
    unpriced: int
    figures: dict[str, Figure]
    absent: dict[str, str]

    @property
    def contender(self) -> str:
        return self.model if self.run is None else f"{self.run}: {self.model}"

    def value(self, figure: str) -> float | None:
        return self.figures[figure].value if figure in self.figures else None


class ScoredGroup(NamedTuple):
    group: Group
    cohort: Cohort | None
    """None where no episode was judged."""


def score_group(
    rows: Sequence[EpisodeRow], facts: dict[str, Any], bar: bool = False
) -> ScoredGroup:
    """The bar's figures are those of its fastest kernel for each problem."""
    judged = [row for row in rows if row.judged]
    counted = [row for row in judged if row.over_best_known == 1] if bar else judged
    cohort = Cohort(counted) if counted else None
    figures, absent = cohort.figures() if cohort else ({}, {"all": "no episode was judged"})
    costs = [row.cost_usd for row in rows if row.cost_usd is not None]
    group = Group(
        run=rows[0].run,
        model=rows[0].model,
        replay=any(row.replay for row in rows),
        best_known=bar,
        **facts,
        sampling=next((row.sampling for row in rows if row.outcome != NOT_BEGUN), {}),
        episodes=len(rows),
        judged=len(judged),
        problems=len({(row.problem, row.level) for row in counted}),
        failures=_tally(row.outcome for row in judged if not row.correct),
        not_judged=_tally(row.outcome for row in rows if not row.judged),
        untimed=sum(row.speedup is None and row.correct for row in judged),
        spent_usd=math.fsum(costs) if costs else None,
        unpriced=sum(row.cost_usd is None and row.turns > 0 and not row.replay for row in rows),
        figures=figures,
        absent=absent,
    )
    return ScoredGroup(group, cohort)


def rank_key(group: Group) -> list[float]:
    """Sorts the best first. With no fast_1, correct kernels that were not timed still beat none."""
    values = (group.value("fast_1") or 0.0, group.value("correct"), group.value("speedup"))
    return [1.0 if value is None else -value for value in values]


def split_bar(rows: list[EpisodeRow]) -> tuple[list[EpisodeRow], list[EpisodeRow]]:
    """The models' rows, and the bar's. Without one timed kernel, the bar is a replay like any."""
    bar = [row for row in rows if row.model == BEST_KNOWN]
    if not any(row.median_us for row in bar):
        return rows, []
    return [row for row in rows if row.model != BEST_KNOWN], bar


def split(
    rows: Iterable[EpisodeRow], fields: Sequence[str]
) -> dict[tuple[Any, ...], list[EpisodeRow]]:
    """Sorted by the fields' values, with the unknown last."""
    found, values = defaultdict(list), attrgetter(*fields)
    for row in rows:
        found[values(row)].append(row)
    parts = {key if len(fields) > 1 else (key,): own for key, own in found.items()}
    return {key: parts[key] for key in sorted(parts, key=lambda k: [(v is None, v) for v in k])}


def varying(rows: Sequence[EpisodeRow], fields: Sequence[str]) -> list[str]:
    return [name for name in fields if len({getattr(row, name) for row in rows}) > 1]


def caveats(rows: Sequence[EpisodeRow]) -> list[str]:
    """What makes a comparison of these episodes' models unfair."""
    return [note for note in (_uneven_problems(rows), _uneven_terms(rows)) if note]


def _uneven_terms(rows: Iterable[EpisodeRow]) -> str | None:
    """A replay's limits follow from its length."""
    counts = Counter(row.terms for row in rows if row.judged and not row.replay)
    if len(counts) < 2:
        return None
    kinds = "; ".join(f"{count:,} with {terms}" for terms, count in sorted(counts.items()))
    return f"The episodes were played on different terms: {kinds}."


def _uneven_problems(rows: Iterable[EpisodeRow]) -> str | None:
    """A model with nothing judged has no score to mislead with."""
    tasks = defaultdict(set)
    for row in rows:
        if row.judged:
            tasks[row.contender].add(row.task)
    every = set().union(*tasks.values())
    fewer = [f"{name} has {len(own):,}" for name, own in sorted(tasks.items()) if own != every]
    if not fewer:
        return None
    return (
        f"The models were scored on different problems: of {len(every):,}, "
        f"counting each variant, {', '.join(fewer)}."
    )


def describe(facts: dict[str, Any]) -> str:
    """Settings and parts in words, such as `level 2, bf16`."""
    return ", ".join(_fact(name, value) for name, value in facts.items())


def _fact(name: str, value: Any) -> str:
    if name == "prompt_name":
        return "kettle's prompt" if value is None else f"prompt {value}"
    if name == "tool_set" and value == TEXT:
        return "no tool calls"
    if value is None:
        return f"no {name}" if name in PARTS else f"{name.replace('_', ' ')} not yet known"
    if name == "allow_pytorch":
        return "PyTorch allowed" if value else "own kernels only"
    return {"level": f"level {value}", "tool_set": f"{value} tools"}.get(name, str(value))


def _tally(outcomes: Iterable[str]) -> dict[str, int]:
    counts = Counter(outcomes)
    return dict(sorted(counts.items(), key=lambda item: (item[0] == NOT_BEGUN, -item[1], item[0])))

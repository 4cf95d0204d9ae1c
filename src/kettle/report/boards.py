"""Arranges a run's scores for the index: one board for each setting and each set of problems."""

import json
import zlib
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from kettle.record.rows import EpisodeRow
from kettle.report import charts
from kettle.report.charts import Chart, Series
from kettle.score.groups import (
    SETTINGS,
    Group,
    caveats,
    describe,
    rank_key,
    score_group,
    split,
    split_bar,
    varying,
)
from kettle.score.tables import pass_names

_COLUMNS = ("over_best_known", "sol_pct", "energy_ratio", "tokens", "cost_usd", "seconds")


@dataclass(frozen=True)
class Board:
    scope: str
    """Which of the setting's problems it shows: `all`, `level:N` or `variant:NAME`."""
    label: str
    series: list[Series]
    """Best first."""
    bar: Group | None
    columns: list[str]
    """The figures that at least one model has."""
    charts: list[Chart]
    causes: list[str]
    notes: list[str]

    def rank(self, group: Group) -> int:
        """Models that tie share it."""
        return 1 + sum(rank_key(each.group) < rank_key(group) for each in self.series)


@dataclass(frozen=True)
class Setting:
    key: str
    """It stays the same as a run grows, so that a link to it keeps working."""
    label: str
    """What sets it apart from the run's others."""
    facts: str
    rows: list[EpisodeRow]
    bar: list[EpisodeRow]
    boards: list[Board]


def arrange(rows: list[EpisodeRow]) -> list[Setting]:
    """The setting with the most judged episodes comes first."""
    models, bar = split_bar(rows)
    styles = {name: index for index, name in enumerate(sorted({row.model for row in models}))}
    bars, parts = split(bar, ("precision", "device")), split(models, SETTINGS)
    # A bar that no model has run beside is shown alone.
    for place in bars.keys() - {(own[0].precision, own[0].device) for own in parts.values()}:
        parts[tuple(getattr(bars[place][0], name) for name in SETTINGS)] = []
    apart = varying([own[0] for own in (*parts.values(), *bars.values()) if own], SETTINGS)
    settings = []
    for values, own in parts.items():
        facts = dict(zip(SETTINGS, values, strict=True))
        beside = bars.get((facts["precision"], facts["device"]), [])
        usual = {k: v for k, v in facts.items() if v}
        settings.append(
            Setting(
                key=f"{zlib.crc32(json.dumps(values).encode()):x}",
                label=describe({name: facts[name] for name in apart}),
                facts=describe(usual),
                rows=own,
                bar=beside,
                boards=list(_boards(own, beside, styles)),
            )
        )
    return sorted(settings, key=lambda each: (-sum(row.judged for row in each.rows), each.label))


def _boards(
    rows: list[EpisodeRow], bar: list[EpisodeRow], styles: dict[str, int]
) -> Iterator[Board]:
    yield _board("all", "All problems", rows, bar, styles)
    for part in varying(rows, ("level", "variant")):
        bars = split(bar, [part])
        for key, own in split(rows, [part]).items():
            facts: dict[str, Any] = {part: key[0]}
            scope, label = f"{part}:{'' if key[0] is None else key[0]}", describe(facts)
            yield _board(scope, label[:1].upper() + label[1:], own, bars.get(key, []), styles)


def _board(
    scope: str, label: str, rows: list[EpisodeRow], bar: list[EpisodeRow], styles: dict[str, int]
) -> Board:
    series = [
        Series(*score_group(own, {}), styles[own[0].model])
        for own in split(rows, ["model"]).values()
    ]
    series.sort(key=lambda each: rank_key(each.group))
    groups = [each.group for each in series]
    best, best_cohort = score_group(bar, {}, bar=True) if bar else (None, None)
    shown = [*groups, best] if best and best_cohort else groups
    known = {name for group in shown for name in group.figures}
    # The pass@k that most models have, and of those the largest k.
    passes = sorted(pass_names(groups)[1:], key=lambda k: sum(k in g.figures for g in groups))
    causes = sum((Counter(group.failures) for group in groups), Counter[str]())
    scored = [each for each in series if each.cohort]
    return Board(
        scope=scope,
        label=label,
        series=series,
        bar=best if best_cohort else None,
        columns=["correct", "speedup", *passes[-1:], *(name for name in _COLUMNS if name in known)],
        charts=[
            charts.fast_p_chart(scored),
            charts.turn_chart(scored, max((row.turns for row in rows if row.judged), default=1)),
            charts.cost_chart(scored),
        ],
        causes=[cause for cause, _ in causes.most_common()],
        notes=caveats(rows),
    )

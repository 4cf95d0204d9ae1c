"""Arranges a run's scores for the index: one board for each setting and each set of problems."""

import json
import zlib
from collections import Counter
from collections.abc import Container, Iterator
from dataclasses import dataclass
from itertools import product
from typing import Any, NamedTuple

from kettle.record.escaping import showable
from kettle.record.rows import EpisodeRow
from kettle.report import breakdowns, charts
from kettle.report.breakdowns import Breakdown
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
from kettle.score.tables import usual_k

NO_VALUE = "(none)"
"""It stands in the address for the problems that have no level, or no variant."""

_CHOICES = ("level", "variant")
_COLUMNS = ("over_best_known", "sol_pct", "energy_ratio", "tokens", "cost_usd", "seconds")


@dataclass(frozen=True)
class Board:
    choice: dict[str, str]
    """The level and the variant whose problems it shows. An empty value stands for all."""
    series: list[Series]
    """Best first."""
    bar: Group | None
    columns: list[str]
    """The figures that at least one model has."""
    charts: list[Chart]
    roofline: Chart
    breakdowns: list[Breakdown]
    causes: list[str]
    notes: list[str]

    def rank(self, group: Group) -> int:
        """Models that tie share it."""
        return 1 + sum(rank_key(each.group) < rank_key(group) for each in self.series)


@dataclass(frozen=True)
class Setting:
    key: str
    """It stays the same as a run grows, so that a link to it keeps working."""
    earlier_keys: list[str]
    """Those that it had as a plan, before its first episode told the device and the rules."""
    label: str
    """What sets it apart from the run's others."""
    facts: str
    rows: list[EpisodeRow]
    bar: list[EpisodeRow]
    choices: dict[str, dict[str, str]]
    """For the level and the variant, where there are several: the label of each value."""
    boards: list[Board]


class _Colours(NamedTuple):
    """What has a colour keeps it on every board."""

    models: dict[str, int]
    tools: list[str]
    stalls: list[str]


def arrange(rows: list[EpisodeRow]) -> list[Setting]:
    """The setting with the most judged episodes comes first."""
    models, bar = split_bar(rows)
    colours = _Colours(
        {name: index for index, name in enumerate(sorted({row.contender for row in models}))},
        breakdowns.commonest(row.tool_calls for row in models),
        breakdowns.commonest(row.stalls for row in models),
    )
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
        unknown = (
            {"device": None},
            {"allow_pytorch": None},
            {"device": None, "allow_pytorch": None},
        )
        choices = {part: _labels(own, part) for part in varying(own, _CHOICES)}
        settings.append(
            Setting(
                key=_key(facts),
                earlier_keys=[_key(facts | each) for each in unknown],
                label=describe({name: facts[name] for name in apart}),
                facts=describe(usual),
                rows=own,
                bar=beside,
                choices=choices,
                boards=list(_boards(own, beside, choices, colours)),
            )
        )
    return sorted(settings, key=lambda each: (-sum(row.judged for row in each.rows), each.label))


def _key(facts: dict[str, Any]) -> str:
    """Kettle's own prompt adds nothing to it, so links from before there were others still work."""
    values = [v for name, v in facts.items() if v is not None or name != "prompt_name"]
    return f"{zlib.crc32(json.dumps(values).encode()):x}"


def _value(row: EpisodeRow, part: str) -> str:
    return NO_VALUE if getattr(row, part) is None else showable(str(getattr(row, part)))


def _labels(rows: list[EpisodeRow], part: str) -> dict[str, str]:
    labels = {
        _value(own[0], part): describe({part: key[0]}) for key, own in split(rows, [part]).items()
    }
    return {"": f"All {part}s"} | {key: text[:1].upper() + text[1:] for key, text in labels.items()}


def _boards(
    rows: list[EpisodeRow], bar: list[EpisodeRow], choices: Container[str], colours: _Colours
) -> Iterator[Board]:
    """The first is for all problems. A level and a variant that share no episode have none."""

    def by_choice(own: list[EpisodeRow]) -> dict[tuple[str, ...], list[EpisodeRow]]:
        found: dict[tuple[str, ...], list[EpisodeRow]] = {("", ""): []}
        for row in own:
            for values in product(
                *({"", _value(row, p)} if p in choices else {""} for p in _CHOICES)
            ):
                found.setdefault(values, []).append(row)
        return found

    bars = by_choice(bar)
    for values, own in sorted(by_choice(rows).items()):
        yield _board(dict(zip(_CHOICES, values, strict=True)), own, bars.get(values, []), colours)


def _board(
    choice: dict[str, str], rows: list[EpisodeRow], bar: list[EpisodeRow], colours: _Colours
) -> Board:
    series = [
        Series(*score_group(own, {}), colours.models[name])
        for (name,), own in split(rows, ["contender"]).items()
    ]
    series.sort(key=lambda each: rank_key(each.group))
    groups = [each.group for each in series]
    best, best_cohort = score_group(bar, {}, bar=True) if bar else (None, None)
    shown = [*groups, best] if best and best_cohort else groups
    known = {name for group in shown for name in group.figures}
    k = usual_k(groups)
    wanted = (*(f"pass@{k}", f"fast_1@{k}", f"speedup@{k}") * (k > 1), *_COLUMNS)
    causes = sum((Counter(group.failures) for group in groups), Counter[str]())
    scored = [each for each in series if each.cohort]
    return Board(
        choice=choice,
        series=series,
        bar=best if best_cohort else None,
        columns=["correct", "speedup", *(name for name in wanted if name in known)],
        charts=[
            charts.fast_p_chart(scored),
            charts.turn_chart(scored, max((row.turns for row in rows if row.judged), default=1)),
            charts.cost_chart(scored),
        ],
        roofline=charts.roofline_chart(scored),
        breakdowns=[
            breakdowns.tool_use(scored, colours.tools),
            breakdowns.stalls(scored, colours.stalls),
        ],
        causes=[cause for cause, _ in causes.most_common()],
        notes=caveats(rows),
    )

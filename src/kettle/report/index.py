"""Renders the index: boards as HTML, and the episodes as data that its script draws from."""

import json
import os
from collections import Counter
from functools import cache
from typing import Any
from urllib.parse import quote

from markupsafe import Markup

from kettle.record.escaping import showable
from kettle.record.rows import NOT_BEGUN, EpisodeRow
from kettle.report import wording
from kettle.report.boards import Setting, arrange
from kettle.report.rendering import render, script_of
from kettle.score.run import Run
from kettle.score.scores import pairing_notes, score_run
from kettle.score.tables import COMPARED

_MAX_PLAIN_LINKS = 200


def render_index(run: Run, name: str, is_search: bool = False) -> str:
    settings = arrange(run.rows)
    scores = score_run(run) if run.names else None
    costs = [row.cost_usd for row in run.rows if row.cost_usd is not None]
    begun = [row for row in run.rows if row.outcome != NOT_BEGUN]
    return render(
        "index.html",
        name=name,
        is_search=is_search,
        run=run,
        settings=settings,
        models=len({row.model for setting in settings for row in setting.rows}),
        problems=len({(row.problem, row.level) for row in run.rows}),
        judged=sum(row.judged for row in run.rows),
        not_judged=Counter(row.outcome for row in run.rows if not row.judged),
        spent_usd=sum(costs) if costs and not run.names else None,
        plain_links=[(row, run.page(row)) for row in begun[:_MAX_PLAIN_LINKS]],
        scores=scores,
        compared=(*COMPARED, "tokens", "cost_usd"),
        pairing_notes=list(pairing_notes(scores)) if scores else [],
        data=_embedded({setting.key: _episodes(run, setting) for setting in settings}),
        script=script_of("index"),
    )


def _episodes(run: Run, setting: Setting) -> dict[str, Any]:
    """Lists in the order of `FIELDS` in index.js, where names are given once and then by number."""
    tasks: dict[tuple[str, int | None, str | None], int] = {}
    models: dict[tuple[str, bool], int] = {}
    outcomes: dict[tuple[str, str], int] = {}
    shown = cache(showable)
    bar = setting.bar[0].model if setting.bar else ""
    episodes = [
        (
            None if row.outcome == NOT_BEGUN else quote(os.fsencode(run.page(row))),
            tasks.setdefault((row.problem, row.level, row.variant), len(tasks)),
            models.setdefault(
                (bar if row.model == bar else row.contender, row.replay), len(models)
            ),
            outcomes.setdefault((row.outcome, _tone(row)), len(outcomes)),
            row.sample,
            row.speedup,
            row.median_us and round(row.median_us, 3),
            row.over_best_known and round(row.over_best_known, 4),
            row.turns,
            row.tokens,
            row.cost_usd and round(row.cost_usd, 6),
            row.seconds and round(row.seconds, 1),
        )
        for row in (*setting.rows, *setting.bar)
    ]
    ranks = {each.group.contender: rank for rank, each in enumerate(setting.boards[0].series)}
    return {
        "tasks": [
            (shown(name), level, variant and shown(variant)) for name, level, variant in tasks
        ],
        "models": [(shown(name), replay, name == bar, ranks.get(name)) for name, replay in models],
        "outcomes": [(wording.cause(outcome), tone) for outcome, tone in outcomes],
        "episodes": episodes,
    }


def _tone(row: EpisodeRow) -> wording.Tone:
    return "open" if not row.judged else "good" if row.correct else "bad"


def _embedded(data: object) -> Markup:
    """With no `<`, nothing in it can end its script element or open a comment."""
    return Markup(json.dumps(data, separators=(",", ":")).replace("<", "\\u003c"))

"""Renders the index: boards as HTML, and the episodes as data that its script draws from."""

import base64
import hashlib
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
from kettle.report.rendering import TEMPLATES, render
from kettle.score.run import Run

_MAX_PLAIN_LINKS = 200


def render_index(run: Run, name: str) -> str:
    settings = arrange(run.rows)
    script = (TEMPLATES / "index.js").read_text(encoding="utf-8")
    costs = [row.cost_usd for row in run.rows if row.cost_usd is not None]
    return render(
        "index.html",
        name=name,
        run=run,
        settings=settings,
        models=len({row.model for setting in settings for row in setting.rows}),
        problems=len({(row.problem, row.level) for row in run.rows}),
        judged=sum(row.judged for row in run.rows),
        not_judged=Counter(row.outcome for row in run.rows if not row.judged),
        spent_usd=sum(costs) if costs else None,
        plain_links=[row for row in run.rows if row.outcome != NOT_BEGUN][:_MAX_PLAIN_LINKS],
        data=_embedded({setting.key: _episodes(setting) for setting in settings}),
        script=Markup(script),
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )


def _episodes(setting: Setting) -> dict[str, Any]:
    """Lists in the order of `FIELDS` in index.js, where names are given once and then by number."""
    tasks: dict[tuple[str, int | None, str | None], int] = {}
    models: dict[tuple[str, bool], int] = {}
    outcomes: dict[tuple[str, str], int] = {}
    shown = cache(showable)
    episodes = [
        (
            None if row.outcome == NOT_BEGUN else quote(os.fsencode(row.episode)),
            tasks.setdefault((row.problem, row.level, row.variant), len(tasks)),
            models.setdefault((row.model, row.replay), len(models)),
            outcomes.setdefault((row.outcome, _tone(row)), len(outcomes)),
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
    bar = setting.bar[0].model if setting.bar else None
    ranks = {each.group.model: rank for rank, each in enumerate(setting.boards[0].series)}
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

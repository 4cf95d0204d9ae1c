"""The templates, and the filters that they use. All text is escaped unless it is `Markup`."""

import os
import zlib
from collections.abc import Container
from functools import cache
from pathlib import Path
from typing import Any
from urllib.parse import quote

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape

from kettle import __version__
from kettle.record import units
from kettle.record.escaping import showable
from kettle.report import wording
from kettle.report.highlight import highlight
from kettle.report.roofline_plot import roofline_plot
from kettle.report.trace import CodeDiff
from kettle.score import tables
from kettle.tools.profile_reply import short_name

TEMPLATES = Path(__file__).with_name("templates")


def render(template: str, **values: Any) -> str:
    return _environment().get_template(template).render(values)


@cache
def edition() -> str:
    """It changes with the trace's templates, so that no report mixes pages of two looks."""
    paths = [path for path in TEMPLATES.glob("*.*") if path.stem not in ("index", "board")]
    content = b"".join(path.read_bytes() for path in sorted(paths))
    return f"{zlib.crc32(content):x}"


def _code_lines(source: str, marked: Container[int | None]) -> Markup:
    return Markup(
        "".join(
            f'<span class="line{" marked" if number in marked else ""}">{line}\n</span>'
            for number, line in enumerate(highlight(source), start=1)
        )
    )


def _diff_lines(change: CodeDiff) -> Markup:
    styles, lines = zip(*change.lines, strict=True)
    escaped = str(escape(showable("\n".join(lines)))).split("\n")
    pairs = zip(styles, escaped, strict=True)
    return Markup("".join(f'<span class="line {style}">{line}\n</span>' for style, line in pairs))


def _finalize(value: object) -> object:
    plain_text = isinstance(value, str) and not isinstance(value, Markup)
    return showable(str(value)) if plain_text else value


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("kettle.report"),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=_finalize,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    environment.globals["version"] = __version__
    environment.filters.update(
        us=units.format_us,
        bytes=units.format_bytes,
        ratio=units.format_ratio,
        seconds=units.format_s,
        usd=wording.format_usd,
        count="{:,}".format,
        token_parts=wording.token_parts,
        words=wording.words,
        outcome=wording.outcome,
        cause=wording.cause,
        tone=wording.tone,
        best_candidate=wording.best_candidate,
        diff_lines=_diff_lines,
        code_lines=_code_lines,
        pct=units.format_pct,
        short_name=short_name,
        roofline_plot=roofline_plot,
        as_figure=tables.format_figure,
        as_interval=tables.format_interval,
        figure_title=tables.figure_title,
        tally=tables.format_tally,
        url_part=lambda name: quote(os.fsencode(name)),
    )
    return environment

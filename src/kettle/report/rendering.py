"""The templates, and the filters that they use. All text is escaped unless it is `Markup`."""

import base64
import hashlib
import os
import zlib
from collections.abc import Container
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape

from kettle import __version__
from kettle.record import units
from kettle.record.escaping import showable
from kettle.record.rows import describe_sampling, sample_of, sampling_of
from kettle.record.speedup import DEFAULT_BASIS, Basis, speedup_of
from kettle.report import wording
from kettle.report.highlight import highlight
from kettle.report.launch_names import launch_names
from kettle.report.roofline_plot import roofline_plot
from kettle.report.trace import CodeDiff
from kettle.score import tables
from kettle.tools.workload_table import workload_table

TEMPLATES = Path(__file__).with_name("templates")
_INDEX_ONLY = ("index", "board", "comparison", "search", "model")
_SCRIPTS = {"index": ("live.js", "search.js", "index.js"), "trace": ("live.js", "trace.js")}


class PageScript(NamedTuple):
    code: Markup
    policy: Markup
    """What the page's security policy needs, to let this script and no other run."""


@cache
def script_of(page: str) -> PageScript:
    code = "\n".join((TEMPLATES / name).read_text(encoding="utf-8") for name in _SCRIPTS[page])
    digest = base64.b64encode(hashlib.sha256(code.encode()).digest()).decode()
    return PageScript(Markup(code), Markup(f"script-src 'sha256-{digest}'; connect-src 'self'"))


def render(template: str, **values: Any) -> str:
    return _environment().get_template(template).render(values)


@cache
def edition() -> str:
    """It changes with the trace's templates, so that no report mixes pages of two looks."""
    paths = [path for path in TEMPLATES.glob("*.*") if path.stem not in _INDEX_ONLY]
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


def _file_address(source: str) -> str:
    """The file is in the address itself, so the page stays one file."""
    data = base64.b64encode(source.encode(errors="backslashreplace")).decode()
    return f"data:text/x-python;charset=utf-8;base64,{data}"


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
    environment.globals.update(version=__version__, default_basis=DEFAULT_BASIS, Basis=Basis)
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
        speedup=speedup_of,
        workload_table=workload_table,
        interval=units.format_ci95,
        best_candidate=wording.best_candidate,
        diff_lines=_diff_lines,
        code_lines=_code_lines,
        pct=units.format_pct,
        launch_names=launch_names,
        prefixed=units.format_prefixed,
        file_address=_file_address,
        sample=sample_of,
        sampling=sampling_of,
        sampling_words=describe_sampling,
        as_change=tables.format_change,
        roofline_plot=roofline_plot,
        as_figure=tables.format_figure,
        as_interval=tables.format_interval,
        figure_title=tables.figure_title,
        tally=tables.format_tally,
        url_part=lambda name: quote(os.fsencode(name)),
    )
    return environment

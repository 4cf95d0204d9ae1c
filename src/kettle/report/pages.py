"""Writes a run's pages: a trace for each episode that has changed, and the index."""

import os
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from kettle.record.episode import Episode
from kettle.record.errors import StatusError, usage_error
from kettle.record.folder import RunFolder
from kettle.record.index import PageWriter
from kettle.record.log import read_episode
from kettle.record.replacing import replace_file
from kettle.record.rows import NOT_BEGUN
from kettle.record.speedup import DEFAULT_BASIS, Basis
from kettle.record.summary import Summary, summarize
from kettle.record.verdict import Status
from kettle.report.index import render_index
from kettle.report.rendering import edition, render, script_of
from kettle.report.search_page import write_search_page
from kettle.report.trace import turn_views
from kettle.report.wall_clock import wall_clock_parts
from kettle.score.run import page_prefix, read_runs


@dataclass(frozen=True)
class Report:
    index: Path
    episodes: int
    """Those that are begun or planned."""
    unreadable: list[str]
    """Why each log that has no page was left out."""


def render_trace(episode: Episode, page: str | None = None, basis: Basis = DEFAULT_BASIS) -> str:
    """With the name that an index knows its page by, it leads back to that index."""
    views = {"summary": summarize(episode, basis), "turns": turn_views(episode), "basis": basis}
    views["wall_clock"] = wall_clock_parts(episode)
    return render("trace.html", episode=episode, page=page, script=script_of("trace"), **views)


def write_trace(folder: RunFolder, name: str) -> Summary:
    """Raises LogError where the episode's log cannot be read."""
    episode = read_episode(folder.log(name))
    with _writing():
        trace = render_trace(episode, name if folder.index.exists() else None)
        replace_file(folder.page(name), trace.encode())
    return summarize(episode)


def write_report(
    *folders: RunFolder, out: RunFolder | None = None, basis: Basis = DEFAULT_BASIS
) -> Report:
    """By default into the first folder. One damaged log costs its own page only."""
    out = out or folders[0]
    if os.path.isdir(out.root / "episodes") and [f.root.resolve() for f in folders] != [
        out.root.resolve()
    ]:
        message = f"{out.root} is a run, whose own report would be replaced; change --out."
        raise usage_error(message)
    present = _pages_present(out)

    def pages(index: int) -> PageWriter:
        prefix = page_prefix(index) if len(folders) > 1 else ""
        own = frozenset(name.removeprefix(prefix) for name in present if name.startswith(prefix))
        # A log's page in one report says nothing of its page in another.
        place = os.fsencode(os.path.relpath(out.page(prefix), folders[index].root))
        write = partial(_write_trace, out, prefix, basis)
        return PageWriter(f"{edition()}-{zlib.crc32(place):x}", own, write)

    with _writing():
        run = read_runs(folders, pages, basis)
        title = " vs ".join(run.names) or folders[0].root.resolve().name
        is_search = len(folders) == 1 and not run.unreadable and write_search_page(folders[0], out)
        replace_file(out.index, render_index(run, title, is_search).encode())
    # An episode that was taken out of the record must not be published.
    for name in present - {run.page(row) for row in run.rows if row.outcome != NOT_BEGUN}:
        with suppress(OSError):
            out.page(name).unlink()
    unreadable = [
        f"{name if run.names else folders[0].log(name)}: {reason}."
        for name, reason in run.unreadable.items()
    ]
    return Report(out.index, len(run.rows), unreadable)


def _pages_present(folder: RunFolder) -> frozenset[str]:
    try:
        files = os.listdir(folder.page("any").parent)
    except OSError:
        return frozenset()
    return frozenset(name.removesuffix(".html") for name in files if name.endswith(".html"))


def _write_trace(out: RunFolder, prefix: str, basis: Basis, episode: Episode) -> None:
    page = prefix + episode.name
    replace_file(out.page(page), render_trace(episode, page, basis).encode())


@contextmanager
def _writing() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        message = f"{error.filename or 'The report'} cannot be written ({error.strerror})."
        raise StatusError(Status.NOT_JUDGED, message) from None

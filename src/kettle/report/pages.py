"""Writes a run's pages: a trace for each episode that has changed, and the index."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from kettle.record.episode import Episode
from kettle.record.errors import StatusError
from kettle.record.folder import RunFolder
from kettle.record.index import PageWriter
from kettle.record.log import read_episode
from kettle.record.replacing import replace_file
from kettle.record.rows import NOT_BEGUN
from kettle.record.summary import Summary, summarize
from kettle.record.verdict import Status
from kettle.report.index import render_index
from kettle.report.rendering import edition, render
from kettle.report.trace import turn_views
from kettle.score.run import read_run


@dataclass(frozen=True)
class Report:
    index: Path
    episodes: int
    """Those that are begun or planned."""
    unreadable: list[str]
    """Why each log that has no page was left out."""


def render_trace(episode: Episode, has_index: bool = False) -> str:
    views = {"summary": summarize(episode), "turns": turn_views(episode)}
    return render("trace.html", episode=episode, has_index=has_index, **views)


def write_trace(folder: RunFolder, name: str) -> Summary:
    """Raises LogError where the episode's log cannot be read."""
    episode = read_episode(folder.log(name))
    with _writing():
        _write_trace(folder, episode, has_index=folder.index.exists())
    return summarize(episode)


def write_report(folder: RunFolder) -> Report:
    """One damaged log costs its own page only, and the index says so."""
    present = _pages_present(folder)
    pages = PageWriter(edition(), present, partial(_write_trace, folder, has_index=True))
    with _writing():
        run = read_run(folder, pages)
        replace_file(folder.index, render_index(run, folder.root.resolve().name).encode())
    # An episode that was taken out of the record must not be published.
    for name in present - {row.episode for row in run.rows if row.outcome != NOT_BEGUN}:
        with suppress(OSError):
            folder.page(name).unlink()
    unreadable = [f"{folder.log(name)}: {reason}." for name, reason in run.unreadable.items()]
    return Report(folder.index, len(run.rows), unreadable)


def _pages_present(folder: RunFolder) -> frozenset[str]:
    try:
        files = os.listdir(folder.page("any").parent)
    except OSError:
        return frozenset()
    return frozenset(name.removesuffix(".html") for name in files if name.endswith(".html"))


def _write_trace(folder: RunFolder, episode: Episode, has_index: bool) -> None:
    replace_file(folder.page(episode.name), render_trace(episode, has_index).encode())


@contextmanager
def _writing() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        message = f"{error.filename or 'The report'} cannot be written ({error.strerror})."
        raise StatusError(Status.NOT_JUDGED, message) from None

"""The index of a run's episodes: one row for each log, which is read again only when it changes.

The rows are kept in a file that can be deleted at any time.
"""

import gc
import json
import multiprocessing
import os
import signal
import threading
import zlib
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, fields
from functools import partial
from operator import attrgetter
from typing import NamedTuple

from kettle import __version__
from kettle.record.episode import Episode
from kettle.record.errors import usage_error
from kettle.record.folder import LOG_NAME, RunFolder
from kettle.record.log import LogError, read_episode
from kettle.record.replacing import replace_file
from kettle.record.rows import EpisodeRow, require_plausible, row_of
from kettle.record.speedup import DEFAULT_BASIS, Basis

Stamp = tuple[int, int]
"""A log's size, and its time of change in nanoseconds."""

_BATCH = 32
_MAX_PROCESSES = 8
_FIELDS = [each.name for each in fields(EpisodeRow)]
_values = attrgetter(*_FIELDS)


class _IndexEntry(NamedTuple):
    stamp: Stamp
    row: EpisodeRow
    page: str | None
    """The edition of the trace page that was written from this state of the log."""
    line: bytes
    """All of the above as it is stored, so that only new entries are ever encoded."""


@dataclass(frozen=True)
class PageWriter:
    """How to give each episode its trace page while its log is open anyway."""

    edition: str
    present: frozenset[str]
    write: Callable[[Episode], None]
    """It may run in another process, so it and its errors must pickle."""


def log_stamps(folder: RunFolder) -> dict[str, Stamp]:
    """Without `Path`, which would take longer than the system calls."""
    episodes, stamps = os.fspath(folder.root / "episodes"), {}
    try:
        names = sorted(os.listdir(episodes))
    except (FileNotFoundError, NotADirectoryError):
        return {}
    except OSError as error:
        message = f"{episodes} cannot be read ({error.strerror})."
        raise usage_error(message) from None
    for name in names:
        try:
            status = os.stat(f"{episodes}/{name}/{LOG_NAME}")
        except (FileNotFoundError, NotADirectoryError):
            continue
        except OSError:
            stamps[name] = (-1, -1)  # Reading it will name the cause.
        else:
            stamps[name] = (status.st_size, status.st_mtime_ns)
    return stamps


def read_index(
    folder: RunFolder,
    pages: PageWriter | None = None,
    store: bool = True,
    basis: Basis = DEFAULT_BASIS,
) -> tuple[dict[str, EpisodeRow], dict[str, str]]:
    """By episode: the rows, and for each log that cannot be read the reason.

    The file holds the rows of one basis. A reader on another replaces them only with their pages.
    """
    stamps, store = log_stamps(folder), store and (basis == DEFAULT_BASIS or pages is not None)
    entries = {
        name: entry
        for name, entry in _load(folder, stamps, basis).items()
        if pages is None or (entry.page == pages.edition and name in pages.present)
    }
    kept, unreadable = len(entries), {}
    stale = [name for name in stamps if name not in entries]
    read = partial(_read, folder, basis, pages.write if pages else None)
    try:
        for name, row in zip(stale, _map(read, stale), strict=True):
            if isinstance(row, str):
                unreadable[name] = row
            else:
                entries[name] = _entry(stamps[name], row, pages.edition if pages else None)
    finally:
        # What was read before Ctrl-C or a full disk need not be read again.
        if store and len(entries) > kept:
            _store(folder, entries, basis)
    return {name: entries[name].row for name in stamps if name in entries}, unreadable


def add_to_index(folder: RunFolder, rows: Iterable[EpisodeRow]) -> None:
    """Saves the next reader the logs of these rows. Only a scored log is sure to change no more."""
    stamps = log_stamps(folder)
    entries = _load(folder, stamps, DEFAULT_BASIS)
    new = [
        row for row in rows if row.scored and row.episode in stamps and row.episode not in entries
    ]
    if new:
        entries |= {r.episode: _entry(stamps[r.episode], r, None) for r in new}
        _store(folder, entries, DEFAULT_BASIS)


def _entry(stamp: Stamp, row: EpisodeRow, page: str | None) -> _IndexEntry:
    line = json.dumps((*stamp, page, _values(row)), separators=(",", ":"))
    return _IndexEntry(stamp, row, page, line.encode())


def _load(folder: RunFolder, stamps: dict[str, Stamp], basis: Basis) -> dict[str, _IndexEntry]:
    """The stored entries whose logs are as they were."""
    try:
        seal, _, body = folder.rows.read_bytes().partition(b"\n")
    except OSError:
        return {}
    lines = body.splitlines() if seal == _seal(body, basis) else []
    stored = zip(json.loads(b"[%b]" % b",".join(lines)), lines, strict=True)
    return {
        row[0]: _IndexEntry((size, changed_ns), EpisodeRow(*row), page, line)
        for (size, changed_ns, page, row), line in stored
        if stamps.get(row[0]) == (size, changed_ns)
    }


def _store(folder: RunFolder, entries: dict[str, _IndexEntry], basis: Basis) -> None:
    body = b"\n".join(entry.line for entry in entries.values())
    # A folder that is read-only or full is still read, only more slowly.
    with suppress(OSError):
        replace_file(folder.rows, _seal(body, basis) + b"\n" + body)


def _seal(body: bytes, basis: Basis) -> bytes:
    """It differs for an index of another release or basis, and for one that is damaged."""
    seal = {"format": 1, "kettle": __version__, "fields": _FIELDS, "crc": zlib.crc32(body)}
    return json.dumps(seal | vars(basis)).encode()


def _read(
    folder: RunFolder, basis: Basis, write: Callable[[Episode], None] | None, name: str
) -> EpisodeRow | str:
    try:
        episode = read_episode(folder.log(name))
    except LogError as error:
        return error.reason
    try:
        row = row_of(episode, basis)
        require_plausible(row)
        if write:
            write(episode)
    except (ValueError, ArithmeticError) as error:
        return f"it holds a value that no real episode has ({error})"
    return row


def _map(read: Callable[[str], EpisodeRow | str], names: list[str]) -> Iterator[EpisodeRow | str]:
    processes = min(len(os.sched_getaffinity(0)), len(names) // _BATCH, _MAX_PROCESSES)
    pool = None
    # A fork is not safe beside other threads, and the other ways run the caller's script again.
    if processes > 1 and threading.active_count() == 1:
        with suppress(OSError):  # Some containers have no semaphores.
            pool = ProcessPoolExecutor(processes, multiprocessing.get_context("fork"), _bind)
    if pool is None:
        yield from map(read, names)
        return
    try:
        yield from pool.map(read, names, chunksize=_BATCH)
    finally:
        pool.shutdown(cancel_futures=True)


def _bind() -> None:
    """A worker leaves Ctrl-C to its parent, and does not outlive it."""

    def follow() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    gc.freeze()  # Collecting would walk, and so copy, all that the parent holds.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=follow, daemon=True).start()

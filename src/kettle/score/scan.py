"""Reads the logs that changed since the last time, on all cores where there are many."""

import gc
import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from kettle.record.episode import Episode
from kettle.record.errors import StatusError
from kettle.record.folder import LOG_NAME, RunFolder
from kettle.record.log import LogError, read_episode
from kettle.record.verdict import Status
from kettle.score.cache import Stamp, load_entries, new_entry, store_entries
from kettle.score.rows import Row, row_of

_BATCH = 32
_MAX_PROCESSES = 8


@dataclass(frozen=True)
class Pages:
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
        raise StatusError(Status.BAD_PROBLEM, message) from None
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


def scan(folder: RunFolder, pages: Pages | None) -> tuple[list[Row], dict[str, str]]:
    """The rows, and for each log that cannot be read the reason."""
    stamps, cached = log_stamps(folder), load_entries(folder)
    entries = {
        name: entry
        for name, entry in cached.items()
        if entry.stamp == stamps.get(name)
        and (pages is None or (entry.page == pages.edition and name in pages.present))
    }
    kept, unreadable = len(entries), {}
    stale = [name for name in stamps if name not in entries]
    read = partial(_read, folder, pages.write if pages else None)
    try:
        for name, row in zip(stale, _map(read, stale), strict=True):
            if isinstance(row, Row):
                entries[name] = new_entry(stamps[name], row, pages.edition if pages else None)
            else:
                unreadable[name] = row
    finally:
        # What was read before Ctrl-C or a full disk need not be read again.
        if len(entries) > kept:
            store_entries(folder, entries)
    return [entries[name].row for name in stamps if name in entries], unreadable


def _read(folder: RunFolder, write: Callable[[Episode], None] | None, name: str) -> Row | str:
    try:
        episode = read_episode(folder.log(name))
    except LogError as error:
        return error.reason
    if write:
        write(episode)
    return row_of(episode)


def _map(read: Callable[[str], Row | str], names: list[str]) -> Iterator[Row | str]:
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

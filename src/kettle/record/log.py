"""Reads and appends an episode's log: one JSON event a line."""

import codecs
import fcntl
import json
import os
from contextlib import suppress
from datetime import datetime
from io import FileIO
from pathlib import Path
from typing import Any, Self, get_args

from pydantic import ValidationError

from kettle.record.episode import Episode
from kettle.record.errors import StatusError
from kettle.record.events import FORMAT, Header, Stamped, Step
from kettle.record.units import format_bytes
from kettle.record.verdict import Status

MAX_LOG_BYTES = 64 << 20
MAX_LOG_LINES = 100_000
"""Each tool call counts as a line too."""
MAX_FIGURE = 1e12
"""No count, cost, time or speedup of a real episode is over this, or under its inverse."""

_MAX_REASON_CHARS = 200
_STEP_TYPES = {kind.model_fields["type"].default: kind for kind in get_args(Step)}


class LogError(StatusError):
    """A file that cannot be used as an episode's log."""

    def __init__(self, path: Path, reason: str) -> None:
        reason = reason if len(reason) <= _MAX_REASON_CHARS else f"{reason[:_MAX_REASON_CHARS]}…"
        super().__init__(Status.BAD_PROBLEM, f"{path}: {reason}.")
        self.path = path
        self.reason = reason


def read_header(path: Path) -> Header:
    """Reads the first line only."""
    try:
        with path.open("rb") as file:
            return _header(path, file.readline(MAX_LOG_BYTES))
    except OSError as error:
        raise LogError(path, f"cannot be read ({error.strerror})") from None


def read_episode(path: Path) -> Episode:
    return _fold(path, _read(path))[0]


def read_events(path: Path) -> tuple[Episode, list[dict[str, Any]]]:
    """The episode, and each line as it is stored, with all that this release does not know."""
    data = _read(path)
    episode, whole_bytes = _fold(path, data)
    lines = data[:whole_bytes].removeprefix(codecs.BOM_UTF8).splitlines()
    return episode, [fields for fields in map(_fields, lines) if fields is not None]


def lacks_a_whole_line(path: Path) -> bool:
    """A process that was killed as it began an episode leaves this, and nothing in it is lost."""
    try:
        with path.open("rb") as file:
            line = file.readline(MAX_LOG_BYTES)
    except OSError:
        return False
    return len(line) < MAX_LOG_BYTES and not line.endswith(b"\n")


def logged_costs(path: Path) -> list[float]:
    """The cost of each reply that can still be made out, in a log of any size or state."""
    costs = []
    with suppress(OSError), path.open("rb") as file:
        while line := file.readline(MAX_LOG_BYTES):
            cost_usd = (_fields(line) or {}).get("cost_usd") if b'"cost_usd"' in line else None
            if isinstance(cost_usd, int | float) and 0 <= cost_usd <= MAX_FIGURE:
                costs.append(float(cost_usd))
    return costs


class EpisodeLog:
    """The one writer of a log. `episode` is the fold of what is on the disk."""

    def __init__(self, path: Path, file: FileIO, episode: Episode) -> None:
        self.path = path
        self.episode = episode
        self._file = file

    @classmethod
    def create(cls, path: Path, header: Header) -> Self:
        """Starts a log. It takes over a file only where a crash left no whole line in it."""
        file = _lock(path, os.O_CREAT)
        try:
            if b"\n" in file.readall():
                raise LogError(path, "already holds an episode")
            file.truncate(0)
            _write(file, _encode(header))
            # A new file is only as durable as the folder entries that lead to it.
            for folder in (path.parent, path.parent.parent):
                _sync_folder(folder)
        except BaseException:
            file.close()
            raise
        return cls(path, file, Episode(_name(path), header))

    @classmethod
    def reopen(cls, path: Path) -> Self:
        """Opens a log to go on with it, and drops a torn last line."""
        file = _lock(path, 0)
        try:
            data = os.pread(file.fileno(), MAX_LOG_BYTES + 1, 0)
            episode, whole_bytes = _fold(path, data)
            file.truncate(whole_bytes)
            if not data[:whole_bytes].endswith(b"\n"):
                _write(file, b"\n")
        except BaseException:
            file.close()
            raise
        return cls(path, file, episode)

    @property
    def size_bytes(self) -> int:
        return os.fstat(self._file.fileno()).st_size

    def append(self, event: Step) -> None:
        """The event is on the disk when this returns."""
        _write(self._file, _encode(event))
        self.episode.apply(event)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._file.close()


def _read(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(MAX_LOG_BYTES + 1)
    except OSError as error:
        raise LogError(path, f"cannot be read ({error.strerror})") from None


def _lock(path: Path, flags: int) -> FileIO:
    file = FileIO(os.open(path, os.O_RDWR | os.O_APPEND | flags, 0o666), "r+")
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        file.close()
        raise LogError(path, "another process is writing this episode") from None
    except OSError:
        pass  # Some cluster file systems have no locks, and an episode is still worth running.
    return file


def _encode(event: Stamped) -> bytes:
    # ASCII escapes carry lone surrogates, which neither UTF-8 nor pydantic's own JSON can.
    fields = event.model_dump(exclude_none=True)
    text = json.dumps(fields, default=datetime.isoformat, allow_nan=False, separators=(",", ":"))
    return text.encode("ascii") + b"\n"


def _write(file: FileIO, line: bytes) -> None:
    size_bytes = file.seek(0, os.SEEK_END)
    try:
        while line:
            line = line[file.write(line) :]
        os.fsync(file.fileno())
    except BaseException:
        # After a full disk or Ctrl-C, the next event must not be joined to half of this one.
        file.truncate(size_bytes)
        raise


def _sync_folder(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError:
        pass  # Not every file system can sync a folder.
    finally:
        os.close(descriptor)


def _name(path: Path) -> str:
    return path.absolute().parent.name


def _fold(path: Path, data: bytes) -> tuple[Episode, int]:
    """The episode, and the length of the data without a torn last line."""
    if len(data) > MAX_LOG_BYTES:
        raise LogError(path, f"it is over the limit of {format_bytes(MAX_LOG_BYTES)} for a log")
    too_long = LogError(path, f"it is over the limit of {MAX_LOG_LINES:,} lines and tool calls")
    if (count := max(data.count(b"\n"), data.count(b"\r"))) > MAX_LOG_LINES:
        raise too_long
    first, *lines = data.splitlines(keepends=True) or [b""]
    episode = Episode(_name(path), _header(path, first))
    for number, line in enumerate(lines, start=2):
        if not line.strip():
            continue
        fields = _fields(line)
        if fields is None and number == len(lines) + 1:
            return episode, len(data) - len(line)
        if fields is None:
            raise LogError(path, f"line {number} is damaged: it is not a JSON object")
        if isinstance(calls := fields.get("calls"), list):
            count += len(calls)
        if count > MAX_LOG_LINES:
            raise too_long
        try:
            if kind := _STEP_TYPES.get(str(fields.get("type"))):
                episode.apply(kind.model_validate(fields))
        except ValueError as error:
            raise LogError(path, f"line {number} is damaged: {_cause(error)}") from None
    return episode, len(data)


def _header(path: Path, line: bytes) -> Header:
    fields = _fields(line.removeprefix(codecs.BOM_UTF8)) or {}
    version = fields.get("format")
    if isinstance(version, int) and version > FORMAT:
        reason = f"it has format {version} and this kettle reads up to {FORMAT}; upgrade kettle"
        raise LogError(path, reason)
    if fields.get("type") != "episode":
        raise LogError(path, "its first line is not the header of an episode")
    try:
        return Header.model_validate(fields)
    except ValidationError as error:
        raise LogError(path, f"line 1 is damaged: {_cause(error)}") from None


def _fields(line: bytes) -> dict[str, Any] | None:
    try:
        value = json.loads(line.decode())
    except (ValueError, RecursionError):
        return None
    return value if isinstance(value, dict) else None


def _cause(error: ValueError) -> str:
    if not isinstance(error, ValidationError):
        return str(error)
    first = error.errors()[0]
    return f"{'.'.join(map(str, first['loc']))}: {first['msg']}"

"""Source text as people really save it."""

import codecs
import contextlib
import os
import threading
import warnings
from collections.abc import Iterator
from pathlib import Path

from kettle.record.errors import usage_error
from kettle.record.units import format_bytes

MAX_SOURCE_BYTES = 1 << 20

# Threads that swap the warning filters at once would leave the wrong ones in place.
_FILTERS = threading.Lock()
os.register_at_fork(
    before=_FILTERS.acquire, after_in_parent=_FILTERS.release, after_in_child=_FILTERS.release
)


@contextlib.contextmanager
def parsing_quietly() -> Iterator[None]:
    with _FILTERS, warnings.catch_warnings(action="ignore"):
        yield


def read_source(path: Path, what: str) -> str:
    """Read a file that the user named as `what`. A file that cannot be read is wrong usage."""
    try:
        with path.open("rb") as file:
            data = file.read(MAX_SOURCE_BYTES + 1)
    except OSError as error:
        message = f"Cannot read the {what} {path}: {error.strerror}."
        raise usage_error(message) from error
    if len(data) > MAX_SOURCE_BYTES:
        message = f"The {what} {path} is over the limit of {format_bytes(MAX_SOURCE_BYTES)}."
        raise usage_error(message)
    return normalise(_decode(data))


def normalise(text: str) -> str:
    text = text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
    return text.encode(errors="replace").decode()


def _decode(data: bytes) -> str:
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return data.decode("utf-16", errors="replace")
    try:
        return data.decode()
    except UnicodeDecodeError:
        return data.decode("cp1252", errors="replace")

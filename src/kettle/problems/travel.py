"""Taking a problem's own files to a judge on another machine, and laying them out there."""

import contextlib
import hashlib
import os
import shutil
import tempfile
import time
from collections.abc import Mapping
from pathlib import Path

from kettle.problems.own_files import MAX_DATA_FILES, MAX_MODULES, is_inside, locate
from kettle.problems.source import ProblemSource
from kettle.record.errors import usage_error, writing
from kettle.record.folder import slug
from kettle.record.text import MAX_SOURCE_BYTES
from kettle.record.units import format_bytes
from kettle.settings import cache_folder

MAX_DATA_BYTES = 32 << 20
_KEPT_S = 24 * 3600


def why_too_large(source: ProblemSource) -> str | None:
    files = source.files
    if files.lacks_modules:
        limit = f"{MAX_MODULES} files or {format_bytes(MAX_SOURCE_BYTES)}"
        return f"The problem's own modules are over the limit of {limit}"
    size_bytes = sum(each.size_bytes for each in files.data)
    if len(files.data) <= MAX_DATA_FILES and size_bytes <= MAX_DATA_BYTES:
        return None
    largest = max(files.data, key=lambda each: each.size_bytes)
    return (
        f"The problem's data files ({largest.name} has {format_bytes(largest.size_bytes)}) are "
        f"over the limit of {MAX_DATA_FILES} files or {format_bytes(MAX_DATA_BYTES)}"
    )


def data_paths(source: ProblemSource) -> dict[str, Path]:
    paths = {each.name: locate(each.name, source.import_folders) for each in source.files.data}
    for name, path in paths.items():
        if path is None or not os.access(path, os.R_OK):
            raise usage_error(f"The problem's data file {name} cannot be read.")
    return {name: path for name, path in paths.items() if path}


def own_contents(source: ProblemSource) -> dict[str, str]:
    """Each module's text and each data file's hash, to tell later whether one has changed."""
    files = dict(source.files.modules)
    for name, path in data_paths(source).items():
        with path.open("rb") as file:
            files[name] = hashlib.file_digest(file, "sha256").hexdigest()
    return files


def laid_out(source: ProblemSource, data: Mapping[str, bytes]) -> ProblemSource:
    """The problem as a file among its own, which are written to the cache unless they are here."""
    files = {**data, **{name: text.encode(errors="replace") for name, text in source.files.modules}}
    if all(locate(name, source.import_folders) for name in files):
        return source
    if not all(map(is_inside, files)):
        raise usage_error("The names of the problem's files must be relative, without `..`.")
    digests = sorted((name, hashlib.sha256(each).hexdigest()) for name, each in files.items())
    folder = cache_folder() / "problems" / hashlib.sha256(repr(digests).encode()).hexdigest()[:32]
    with writing(folder, "check the names of the problem's files, and KETTLE_CACHE"):
        if not folder.is_dir():
            _write(folder, files)
        os.utime(folder)
    # A problem may find its data by its own name, with another suffix.
    stem = (
        source.name if source.name.isprintable() and "/" not in source.name else slug(source.name)
    )
    return source.model_copy(update={"path": f"{folder}/{stem}.py", "working_folder": None})


def _write(folder: Path, files: Mapping[str, bytes]) -> None:
    """Whole or not at all. Those that no request has used for a day go."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    for old in folder.parent.iterdir():
        with contextlib.suppress(OSError):
            if old.stat().st_mtime < time.time() - _KEPT_S:
                shutil.rmtree(old)
    with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        for name, content in files.items():
            path = Path(scratch, "new", name)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)
        try:
            Path(scratch, "new").rename(folder)
        except OSError:
            if not folder.is_dir():
                raise

"""A folder of immutable entries, each made once, shared between processes and bounded in size."""

import contextlib
import fcntl
import hashlib
import os
import shutil
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

DEFAULT_MAX_BYTES = 8 << 30
_GRACE_S = 900.0
_ENTRIES_PER_TRIM_SECOND = 1000


def digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode(errors="backslashreplace")).hexdigest()[:32]


@dataclass(frozen=True)
class Cache:
    root: Path
    max_bytes: int = DEFAULT_MAX_BYTES
    grace_s: float = _GRACE_S
    """An entry used this recently is never evicted: its user may still be about to read it."""

    def get(self, key: str, make: Callable[[Path], None]) -> tuple[Path, bool]:
        """The entry's folder and whether it was there. If not, `make` fills an empty folder.

        An entry appears by one rename, so a killed process leaves nothing half made.
        """
        entry = self.root / "entries" / key
        for name in ("entries", "work", "locks"):
            (self.root / name).mkdir(parents=True, exist_ok=True)
        with self._lock(key):
            if _touch(entry):
                return entry, True
            with self._work_folder(key) as work:
                make(work)
                os.utime(work)
                work.rename(entry)
        self._trim_if_due()
        return entry, False

    def is_making(self, prefix: str) -> bool:
        """Whether some process is now at work on an entry whose key starts so."""
        return any(self._is_locked(work.name) for work in (self.root / "work").glob(f"{prefix}*"))

    def _is_locked(self, key: str) -> bool:
        try:
            with self._lock(key, wait=False):
                return False
        except BlockingIOError:
            return True

    def trim(self) -> int:
        """Evict the least recently used down to the bound. Returns how many entries were seen."""
        for work in (self.root / "work").iterdir():
            with contextlib.suppress(BlockingIOError), self._lock(work.name, wait=False):
                shutil.rmtree(work, ignore_errors=True)
        entries = sorted(filter(None, map(_measure, (self.root / "entries").iterdir())))
        excess_bytes = sum(size for _, size, _ in entries) - self.max_bytes
        for _, size_bytes, entry in entries:
            if excess_bytes > 0 and self._evict(entry):
                excess_bytes -= size_bytes
        return len(entries)

    def _trim_if_due(self) -> None:
        """A trim reads every entry, so a large cache is trimmed less often."""
        due = self.root / "next-trim"
        with contextlib.suppress(FileNotFoundError):
            if time.time() < due.stat().st_mtime:
                return
        due_s = time.time() + self.trim() // _ENTRIES_PER_TRIM_SECOND
        due.touch()
        os.utime(due, (due_s, due_s))

    def _evict(self, entry: Path) -> bool:
        with (
            contextlib.suppress(BlockingIOError, FileNotFoundError),
            self._lock(entry.name, wait=False),
        ):
            if time.time() - entry.stat().st_mtime >= self.grace_s:
                with self._work_folder(entry.name) as work:
                    entry.rename(work)
                return True
        return False

    @contextlib.contextmanager
    def _work_folder(self, key: str) -> Iterator[Path]:
        work = self.root / "work" / key
        shutil.rmtree(work, ignore_errors=True)
        work.mkdir()
        try:
            yield work
        finally:
            shutil.rmtree(work, ignore_errors=True)

    @contextlib.contextmanager
    def _lock(self, key: str, wait: bool = True) -> Iterator[None]:
        """Excludes threads and processes alike, and ends with its holder."""
        path = self.root / "locks" / key
        while True:
            with path.open("a") as file:
                fcntl.flock(file, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
                # The last holder removed the file that we waited on; lock the current one.
                if os.fstat(file.fileno()).st_nlink == 0:
                    continue
                try:
                    yield
                finally:
                    path.unlink(missing_ok=True)
                    # A process forked meanwhile shares the descriptor, so closing is not enough.
                    fcntl.flock(file, fcntl.LOCK_UN)
                return


def _touch(entry: Path) -> bool:
    try:
        os.utime(entry)
    except FileNotFoundError:
        return False
    return True


def _measure(entry: Path) -> tuple[float, int, Path] | None:
    try:
        return entry.stat().st_mtime, sum(file.stat().st_size for file in entry.iterdir()), entry
    except FileNotFoundError:
        return None

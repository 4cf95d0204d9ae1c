"""Noticing that a module which this process has imported is no longer what its file says."""

import contextlib
import os
import sys
import time
from importlib.machinery import ModuleSpec


class ImportedFiles:
    """Watches the modules that are imported after it is made."""

    def __init__(self) -> None:
        self._started_ns = time.time_ns()
        self._seen = set(sys.modules)
        self._watched: list[tuple[ModuleSpec, int | None]] = []

    def note_new(self) -> None:
        for name in sys.modules.keys() - self._seen:
            self._seen.add(name)
            # Through __dict__, since a lazy module would load at any other attribute.
            spec = getattr(sys.modules[name], "__dict__", {}).get("__spec__")
            if isinstance(spec, ModuleSpec) and spec.has_location:
                changed_ns = _changed_ns(spec)
                # Source that was saved in the meantime may have been read before or after that.
                unsure = spec.cached and self._started_ns < (changed_ns or 0) <= time.time_ns()
                self._watched.append((spec, -1 if unsure else changed_ns))

    def have_changed(self) -> bool:
        self.note_new()
        changed = [spec for spec, then_ns in self._watched if _changed_ns(spec) != then_ns]
        # Python trusts its bytecode after an edit that keeps the file's size and second.
        for spec in changed:
            if spec.cached and spec.cached != spec.origin:
                with contextlib.suppress(OSError):
                    os.unlink(spec.cached)
        return bool(changed)


def _changed_ns(spec: ModuleSpec) -> int | None:
    """The inode's time, which also moves when an older file is put in this one's place."""
    try:
        return os.stat(str(spec.origin)).st_ctime_ns
    except OSError:
        return None

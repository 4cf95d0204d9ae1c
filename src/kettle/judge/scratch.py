"""A runner's scratch folder, which gets its candidate's name once that is known.

A runner is confined to its folder before it has a candidate, and the kernel's rule follows the
folder through a change of name. What an earlier runner of the same source compiled is moved in,
under the same path, as Triton's cache needs. No other source's files are ever moved in.
"""

import contextlib
import hashlib
import itertools
import shutil
from pathlib import Path

_in_use: set[Path] = set()


class Scratch:
    def __init__(self, path: Path) -> None:
        self.path = path

    def assign(self, code: str) -> None:
        """No code of the candidate's may have run in the folder yet."""
        digest = hashlib.sha256(code.encode()).hexdigest()[:16]
        first = self.path.with_name(f"candidate-{digest}")
        names = (first.with_suffix(f".{number}") for number in itertools.count(1))
        named = next(each for each in itertools.chain([first], names) if each not in _in_use)
        if named != first:
            if not (cache := first / "triton_cache_dir").is_symlink():
                # A spare has loaded libraries from there, and would crash if they were rewritten.
                shutil.rmtree(self.path / cache.name, ignore_errors=True)
                with contextlib.suppress(OSError):
                    shutil.copytree(cache, self.path / cache.name, symlinks=True)
        elif first.exists():
            for entry in first.iterdir():
                shutil.rmtree(self.path / entry.name, ignore_errors=True)
                with contextlib.suppress(OSError):
                    entry.rename(self.path / entry.name)
        for other in set(first.parent.glob("candidate-*")) - _in_use:
            shutil.rmtree(other, ignore_errors=True)
        with contextlib.suppress(OSError):
            self.path = self.path.rename(named)
        _in_use.add(self.path)

    def close(self) -> None:
        """The folder stays until a runner is given another source."""
        _in_use.discard(self.path)
        if not self.path.name.startswith("candidate-"):
            shutil.rmtree(self.path, ignore_errors=True)

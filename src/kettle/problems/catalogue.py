"""Which problems there are: in the library, in a benchmark's checkout, or in a folder."""

import functools
import os
import re
from dataclasses import dataclass
from pathlib import Path

from kettle.formats import finding
from kettle.problems.variants import variants_in
from kettle.record.text import read_source

_LIBRARY = Path(__file__).with_name("library")
_LEVEL = re.compile(r"level_?(\d{1,9})", re.IGNORECASE)
_ID = re.compile(r"(\d{1,9})_")


@dataclass(frozen=True)
class ProblemEntry:
    path: Path
    level: int | None = None
    variant: str | None = None
    built_in: bool = False

    @property
    def name(self) -> str:
        return finding.problem_name(self.path)

    @property
    def id(self) -> int | None:
        return leading_id(self.name)


def leading_id(name: str) -> int | None:
    """KernelBench's id of a problem: the number that starts its name."""
    match = _ID.match(name)
    return int(match[1]) if match else None


@functools.cache
def library() -> tuple[ProblemEntry, ...]:
    """Every variant of every built-in problem, by level and name."""
    return tuple(
        ProblemEntry(path, _level(path.parent), variant, built_in=True)
        for path in sorted(_LIBRARY.glob("level*/[a-z]*.py"))
        for variant in variants_in(read_source(path, "problem"))
    )


def file_entry(path: Path) -> ProblemEntry:
    """KernelBench keeps `levelN/FILE`, and PopcornBench `levelN/VARIANT/FILE`."""
    path = Path(os.path.abspath(path))
    if finding.is_foreign(path):
        return ProblemEntry(path, *finding.level_and_variant(path))
    folder = path.parent
    if (level := _level(folder)) is not None:
        return ProblemEntry(path, level)
    if (level := _level(folder.parent)) is None:
        return ProblemEntry(path)
    # PopcornBench repeats its levels at other sizes, under `stress_refs/TIER`.
    tier = folder.parent.parent
    suffix = f"-{tier.name}" if tier.parent.name.startswith("stress_refs") else ""
    return ProblemEntry(path, level, folder.name + suffix)


def folder_entries(folder: Path) -> list[ProblemEntry]:
    """Of a checkout, the files in its levels. Of any other folder, all the problems under it.

    Those are other benchmarks' definitions and tasks or, where there are none, the Python files.
    """
    root = folder / "KernelBench" if _levels_in(folder / "KernelBench") else folder
    if levels := _levels_in(root):
        patterns = ("*.py", "*/*.py")
        files = [*root.glob("*.py"), *(f for at in levels for p in patterns for f in at.glob(p))]
    else:
        files = finding.problem_files(root) or list(root.rglob("*.py"))
    entries = [
        file_entry(file)
        for file in files
        if file.is_file() and not any(part[0] in "._" for part in file.relative_to(root).parts)
    ]
    return sorted(entries, key=lambda e: (e.level or 0, e.variant or "", e.id or 0, e.path))


def _levels_in(folder: Path) -> list[Path]:
    return [each for each in folder.glob("*") if _level(each) is not None and each.is_dir()]


def _level(folder: Path) -> int | None:
    match = _LEVEL.fullmatch(folder.name)
    return int(match[1]) if match else None

"""Selecting problems by name, path, level, variant and id, and reading their text."""

import ast
import difflib
import fnmatch
import glob
import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Self

from kettle.formats import finding
from kettle.problems.catalogue import ProblemEntry, file_entry, folder_entries, library
from kettle.problems.own_files import DataFile, OwnFiles, find_own_files
from kettle.problems.served_shapes import with_workloads
from kettle.problems.variants import SMALL, materialise
from kettle.record.base import Record
from kettle.record.errors import StatusError
from kettle.record.text import normalise, read_source
from kettle.record.verdict import Status

_DEFAULT_VARIANTS = (SMALL, "popcorn")
_ID_RANGE = re.compile(r"(\d{1,9})(?:\s*[-–]\s*(\d{1,9}))?")


class ProblemSource(Record):
    name: str
    text: str
    path: str | None = None
    level: int | None = None
    variant: str | None = None
    working_folder: str | None = None
    files: OwnFiles = OwnFiles()

    @property
    def import_folders(self) -> list[str]:
        """Where the user's own modules are looked for, after the installed ones."""
        folders = (self.path and os.path.dirname(self.path), self.working_folder)
        return list(dict.fromkeys(filter(None, folders)))

    def with_own_files(self) -> Self:
        """As a user's problem, which may import from beside it and from the working folder."""
        source = self.model_copy(update={"working_folder": os.getcwd()})
        files = find_own_files(self.text, self.path, source.import_folders)
        return source.model_copy(update={"files": files})

    @property
    def label(self) -> str:
        """The name, with any variant but the one that a bare name stands for."""
        return self.name if self.variant in (None, SMALL) else f"{self.name}:{self.variant}"


def library_names() -> list[str]:
    return sorted({entry.name for entry in library()})


def library_variants(name: str) -> list[str]:
    return [entry.variant for entry in library() if entry.name == name and entry.variant]


def find_problem(spec: str, variant: str | None = None) -> ProblemSource:
    """One problem: a file, a name in the library, or `NAME:VARIANT`."""
    path = _path(spec, Path())
    is_special = os.path.exists(path) and not os.path.isfile(path)
    if is_special and not _in_library(_split(spec)[0]) and not finding.problem_files(path):
        # It may be a pipe. A folder of Python files is refused as it is read.
        return _read(file_entry(path))
    found = find_problems([spec], variants=[variant] if variant else [])
    if len(found) > 1:
        raise _bad_problem(f"{spec} stands for {len(found)} problems, and one is needed here.")
    return found[0]


def find_problems(
    specs: Sequence[str] = (),
    levels: Sequence[int] = (),
    variants: Sequence[str] = (),
    ids: Sequence[int | str] = (),
    base: Path = Path(),
    every_variant: bool = True,
) -> list[ProblemSource]:
    """The problems that `specs` name and the filters let through, each once.

    A spec is a file, a folder, a checkout, a library name or a glob; none means the library. An id
    is a number, or text such as `1-10,15`. Relative paths start at `base`. A spec, level, variant
    or id that selects nothing is refused, as it is most likely a slip. Without `every_variant`, a
    variant may select nothing.
    """
    ranges = _id_ranges(ids)
    variants = [each.strip().lower() for each in variants]
    chosen: list[ProblemEntry] = []
    for spec in specs or ["*"]:
        entries, pinned = _entries(spec, base) if specs else (list(library()), None)
        kept = [
            entry
            for entry in _of_variants(entries, [pinned] if pinned else variants)
            if (not levels or entry.level in levels)
            and (not ranges or any(_has_id(entry, each) for each in ranges))
        ]
        if not kept or (pinned and all(entry.variant is None for entry in kept)):
            where = spec if specs else "the library"
            raise _bad_problem(f"Nothing in {where} fits the selection: it has {_offer(entries)}.")
        chosen += kept
    _require_each_used(chosen, levels, variants if every_variant else (), ranges)
    return [_read(entry) for entry in dict.fromkeys(chosen)]


def require_distinct(sources: Iterable[ProblemSource]) -> None:
    """Results are filed by name, level and variant, so two problems must not share all three."""
    seen: dict[tuple[str, int | None, str | None], ProblemSource] = {}
    for source in sources:
        first = seen.setdefault((source.name, source.level, source.variant), source)
        if first is not source:
            places = " and ".join(each.path or "the library" for each in (first, source))
            raise _bad_problem(f"Two problems are called {source.label}, in {places}: rename one.")


def summary(source: ProblemSource) -> str:
    """The first line of the docstring of `Model`, or else of the file."""
    try:
        tree = ast.parse(source.text)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return ""
    models = [node for node in tree.body if isinstance(node, ast.ClassDef) and node.name == "Model"]
    docstring = (models and ast.get_docstring(models[-1])) or ast.get_docstring(tree) or ""
    return docstring.strip().partition("\n")[0]


def _entries(spec: str, base: Path) -> tuple[list[ProblemEntry], str | None]:
    """All that a spec stands for, and the variant that it names."""
    name, variant = (spec, None) if os.path.exists(_path(spec, base)) else _split(spec)
    path = _path(name, base)
    if not os.path.isfile(path) and (built_in := _in_library(name)):
        return built_in, variant
    if os.path.isdir(path):
        return folder_entries(path), variant
    if os.path.exists(path):
        return [file_entry(path)], variant
    matches = sorted(glob.glob(os.path.expanduser(name), root_dir=base, recursive=True))
    if files := [base / each for each in matches if _may_be_problem(each)]:
        return [file_entry(each) for each in files], variant
    close = difflib.get_close_matches(_library_spelling(name), library_names(), n=1)
    advice = f"did you mean {close[0]}?" if close else "`kettle problems list` has the names."
    raise _bad_problem(f"No file and no built-in problem is called {spec}: {advice}")


def _may_be_problem(file: str) -> bool:
    return file.endswith(".py") or finding.is_foreign(Path(file))


def _path(spec: str, base: Path) -> Path:
    if not spec.strip() or "\0" in spec:
        raise _bad_problem(f"{spec!r} is neither a path nor the name of a problem.")
    return base / os.path.expanduser(spec)


def _split(spec: str) -> tuple[str, str | None]:
    name, _, variant = spec.rpartition(":")
    return (name, variant.strip().lower()) if name and "/" not in variant else (spec, None)


def _library_spelling(name: str) -> str:
    return name.strip().lower().replace("-", "_")


def _in_library(pattern: str) -> list[ProblemEntry]:
    pattern = _library_spelling(pattern)
    return [entry for entry in library() if fnmatch.fnmatchcase(entry.name, pattern)]


def _of_variants(entries: list[ProblemEntry], variants: Sequence[str]) -> list[ProblemEntry]:
    """A problem without variants is always kept."""
    if not variants:
        variants = [name for name in _DEFAULT_VARIANTS if any(e.variant == name for e in entries)]
    return [e for e in entries if not variants or not e.variant or e.variant.lower() in variants]


def _id_ranges(ids: Sequence[int | str]) -> list[range]:
    ranges = []
    for part in (part.strip() for each in ids for part in str(each).split(",")):
        match = _ID_RANGE.fullmatch(part)
        if not match or int(match[2] or match[1]) < int(match[1]):
            raise _bad_problem(f"{part!r} is not an id such as 7, or a rising range such as 1-10.")
        ranges.append(range(int(match[1]), int(match[2] or match[1]) + 1))
    return ranges


def _has_id(entry: ProblemEntry, ids: range) -> bool:
    return entry.id is not None and entry.id in ids


def _require_each_used(
    chosen: list[ProblemEntry], levels: Sequence[int], variants: Sequence[str], ranges: list[range]
) -> None:
    found_variants = {entry.variant.lower() for entry in chosen if entry.variant}
    unused = [f"level {n}" for n in levels if all(entry.level != n for entry in chosen)]
    unused += [f"the variant {name}" for name in variants if name not in found_variants]
    unused += [
        f"the id {ids[0]}" if len(ids) == 1 else f"an id from {ids[0]} to {ids[-1]}"
        for ids in ranges
        if not any(_has_id(entry, ids) for entry in chosen)
    ]
    if unused:
        raise _bad_problem(f"None of the selected problems has {' or '.join(unused)}.")


def _offer(entries: list[ProblemEntry]) -> str:
    if not entries:
        return "no Python files"
    levels = sorted({entry.level for entry in entries if entry.level is not None})
    variants = sorted({entry.variant for entry in entries if entry.variant})
    ids = [entry.id for entry in entries if entry.id is not None]
    parts = (
        f"levels {', '.join(map(str, levels))}" if levels else "no levels",
        f"variants {', '.join(variants)}" if variants else "no variants",
        f"ids {min(ids)} to {max(ids)}" if ids else "no ids",
    )
    return "; ".join(parts)


def without_workloads(source: ProblemSource) -> ProblemSource:
    """A problem of the library at its first workload only. Any other is left as it is."""
    entries = [] if source.path else _in_library(source.name)
    return next((_read(e, workloads=False) for e in entries if e.variant == source.variant), source)


def _read(entry: ProblemEntry, workloads: bool = True) -> ProblemSource:
    if finding.is_foreign(entry.path):
        return _translated(entry)
    text = read_source(entry.path, "problem")
    finding.require_whole_problem(entry.path, text)
    if entry.built_in:
        text = materialise(text, entry.variant or SMALL)
        if workloads and entry.variant == "production":
            text = with_workloads(entry.name, text)
    source = ProblemSource(
        # A file's name may hold bytes that are not text.
        name=normalise(entry.name),
        text=text,
        path=None if entry.built_in else str(entry.path),
        level=entry.level,
        variant=entry.variant,
    )
    return source if entry.built_in else source.with_own_files()


def _translated(entry: ProblemEntry) -> ProblemSource:
    found = finding.translate_problem(entry.path)
    folder = found.data_folder or entry.path.parent
    return ProblemSource(
        name=normalise(entry.name),
        text=normalise(found.text),
        path=str(entry.path),
        level=entry.level,
        variant=entry.variant,
        working_folder=str(folder),
        files=OwnFiles(data=tuple(DataFile.of(name, folder / name) for name in found.data)),
    )


def _bad_problem(message: str) -> StatusError:
    return StatusError(Status.BAD_PROBLEM, message)

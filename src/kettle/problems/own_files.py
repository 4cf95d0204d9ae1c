"""The user's own modules that a problem imports, and the data files that it names.

They are found by reading the source, since the coordinator runs no problem.
"""

import ast
import collections
import importlib.util
import itertools
import os
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath

from kettle.record.base import Record
from kettle.record.errors import StatusError
from kettle.record.text import MAX_SOURCE_BYTES, parsing_quietly, read_source

MAX_MODULES = MAX_DATA_FILES = 200
_JOINING_CALLS = ("join", "joinpath", "with_name")


class DataFile(Record):
    name: str
    size_bytes: int
    changed_ns: int
    """So that a warm judge notices a new version, without anyone reading it."""

    @classmethod
    def of(cls, name: str, file: Path) -> "DataFile":
        status = file.stat()
        return cls(name=name, size_bytes=status.st_size, changed_ns=status.st_ctime_ns)


class OwnFiles(Record):
    """Names are relative to one of the folders that the problem imports from."""

    modules: tuple[tuple[str, str], ...] = ()
    """The name and the text of each, the nearest to the problem first."""
    data: tuple[DataFile, ...] = ()
    """At most one more than the limit."""
    lacks_modules: bool = False
    """Whether one that is not installed was left out, for the limits on their number and size."""


def find_own_files(text: str, path: str | None, folders: Sequence[str]) -> OwnFiles:
    modules: dict[str, str] = {}
    data: dict[str, DataFile] = {}
    room, lacks_modules = MAX_SOURCE_BYTES, False
    waiting = collections.deque([(text, os.path.basename(path or ""))])
    while waiting:
        text, name = waiting.popleft()
        nodes = _nodes(text)
        if name and "__file__" in text:
            for each in itertools.islice(_data(nodes, name, folders), MAX_DATA_FILES + 1):
                if len(data) <= MAX_DATA_FILES:
                    data[each.name] = each
        for found in (f for dotted in _imports(nodes, name) for f in _files_of(dotted, folders)):
            if found in modules or (file := locate(found, folders)) == Path(path or ""):
                continue
            source = _read(file) if len(modules) < MAX_MODULES and room > 0 else None
            if source is None or (room := room - len(source)) < 0:
                lacks_modules |= _installed(found.partition("/")[0].removesuffix(".py")) is None
                continue
            modules[found] = source
            waiting.append((source, found))
    return OwnFiles(
        modules=tuple(modules.items()), data=tuple(data.values()), lacks_modules=lacks_modules
    )


def locate(name: str, folders: Sequence[str]) -> Path | None:
    return next((Path(f, name) for f in folders if os.path.isfile(os.path.join(f, name))), None)


def is_inside(name: str) -> bool:
    """Whether a name stays within the folder that it is relative to."""
    parts = name.split("/")
    return name.isprintable() and all(part not in ("", ".", "..") for part in parts)


def _read(file: Path | None) -> str | None:
    try:
        return read_source(file, "module") if file else None
    except StatusError:
        return None


def _nodes(text: str) -> list[ast.AST]:
    """The judge reports a syntax error, with its line."""
    try:
        with parsing_quietly():
            return list(ast.walk(ast.parse(text)))
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return []


def _imports(nodes: list[ast.AST], name: str) -> Iterator[list[str]]:
    """What follows `from x import` may be a module too."""
    for node in nodes:
        if isinstance(node, ast.Import):
            yield from (each.name.split(".") for each in node.names)
        elif isinstance(node, ast.ImportFrom):
            package = name.split("/")[: -node.level] if node.level else []
            if package or not node.level:
                package += node.module.split(".") if node.module else []
                yield from ([*package, each.name] for each in node.names)


def _files_of(dotted: list[str], folders: Sequence[str]) -> list[str]:
    """A module and its packages, unless Python would take an installed one of that name."""
    stems = ["/".join(dotted[: n + 1]) for n in range(len(dotted))]
    names = [name for stem in stems for name in (f"{stem}/__init__.py", f"{stem}.py")]
    if not (found := [name for name in names if locate(name, folders)]):
        return []
    origin, own = _installed(dotted[0]), str(locate(found[0], folders))
    return found if origin is None or os.path.realpath(origin) == os.path.realpath(own) else []


def _installed(package: str) -> str | None:
    """Where Python finds it without the user's folders. This imports nothing."""
    try:
        spec = importlib.util.find_spec(package)
    except (ImportError, ValueError):
        return None
    return spec.origin if spec else None


def _data(nodes: list[ast.AST], name: str, folders: Sequence[str]) -> Iterator[DataFile]:
    """A word such as "data" names a folder only where it is joined to a path."""
    reader, joined = PurePosixPath(name), set()
    for node in nodes:
        if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Div):
            joined.add(node.right)
        elif isinstance(node, ast.Call) and getattr(node.func, "attr", "") in _JOINING_CALLS:
            joined.update(node.args)
    home = (locate(name, folders) or Path(folders[0], name)).parent
    for node in nodes:
        if not (isinstance(node, ast.Constant) and isinstance(node.value, str)):
            continue
        for word in filter(is_inside, (node.value, reader.stem + node.value)):
            files = [home / word] if "." in word or node in joined else []
            if node in joined and os.path.isdir(home / word):
                files = _under(home / word)
            for file in filter(os.path.isfile, files):
                yield DataFile.of(str(reader.parent / file.relative_to(home)), file)


def _under(folder: Path) -> list[Path]:
    found = (each for each in folder.rglob("[!.]*") if "__pycache__" not in each.parts)
    return sorted(itertools.islice(filter(os.path.isfile, found), MAX_DATA_FILES + 1))

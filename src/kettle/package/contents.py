"""The files that a kernel needs: its extensions, and whatever it reads or imports of its own."""

import contextlib
import functools
import os
import shutil
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from torch.utils import cpp_extension

import kettle
from kettle.build.builder import BuildResult
from kettle.build.spec import ExtensionSpec
from kettle.judge.extensions import Extensions
from kettle.judge.standalone_job import BuiltExtension, Staging
from kettle.record.errors import StatusError
from kettle.record.verdict import Status
from kettle.runtime.sources import machine, request_key


def unpackable(reason: str) -> StatusError:
    return StatusError(Status.INVALID, f"It is correct, but cannot be packaged: {reason}.")


class RequestedBuilds:
    """Answers `load_inline` and `load` with what the judge built, and notes each request."""

    def __init__(self, staging: Staging) -> None:
        self._known = [*staging.extensions, *staging.problem_extensions]
        self._asked: dict[str, BuiltExtension] = {}
        self._key = ""
        Extensions(self._answer, count_calls=False)
        names = vars(cpp_extension)
        for name in ("load", "load_inline"):
            names[name] = functools.partial(self._keyed, name, names[name])

    def write(self, folder: Path) -> Iterator[dict[str, Any]]:
        """Copies each library with its sources, and gives what the package must know of it."""
        for key, built in self._asked.items():
            spec, library = built.spec, Path(str(built.result.library))
            (folder / key).mkdir()
            shutil.copyfile(library, folder / key / library.name)
            for name, text in spec.files().items():
                (folder / key / name).write_text(text, encoding="utf-8")
            flags = {"extra_cflags", "extra_cuda_cflags", "extra_ldflags", "extra_include_paths"}
            options = spec.model_dump(include={"name", "is_python_module", *flags})
            words = (
                " ".join([*spec.extra_cflags, *spec.extra_cuda_cflags]).replace(",", " ").split()
            )
            yield {
                "key": key,
                "library": library.name,
                "module": built.result.module,
                "machine": machine(spec.needs_cuda, tuned=any(w.startswith("-m") for w in words)),
                "sources": list(spec.files()),
                "options": options | {"with_cuda": spec.needs_cuda},
            }

    def _keyed(self, function: str, load: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        self._key = request_key(function, *args, **kwargs)
        return load(*args, **kwargs)

    def _answer(self, spec: ExtensionSpec) -> BuildResult:
        built = next((each for each in self._known if each.spec == spec), None)
        if built is None:
            raise unpackable(f"the source of the extension {spec.name} differs from run to run")
        if self._asked.setdefault(self._key, built) != built:
            raise unpackable(f"it builds two extensions under the name {spec.name}")
        return built.result


class OwnFiles:
    """Notes the files in the user's folders that are read or imported while it watches."""

    def __init__(self, folders: list[str]) -> None:
        self._folders = folders
        self._opened: set[str] = set()
        self._watching = False
        sys.addaudithook(self._on_event)

    @contextlib.contextmanager
    def watch(self) -> Iterator[None]:
        before, self._watching = set(sys.modules), True
        yield
        self._watching = False
        new = [module for name, module in sys.modules.items() if name not in before]
        self._opened |= {str(getattr(each, "__dict__", {}).get("__file__")) for each in new}

    def write(self, folder: Path, leave_out: list[str | None]) -> None:
        for path in map(Path, self._opened.difference(leave_out)):
            home = next(filter(path.is_relative_to, self._folders), None)
            if home and path.is_file() and not _is_installed(path, Path(home)):
                copy = folder / path.relative_to(home)
                copy.parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(path, copy)

    def _on_event(self, event: str, details: tuple[Any, ...]) -> None:
        if self._watching and event == "open" and isinstance(details[0], str | os.PathLike):
            self._opened.add(os.path.abspath(details[0]))


def _is_installed(path: Path, home: Path) -> bool:
    """Only what lies within `home` counts: our own kernels have theirs in an installation."""
    roots = (sys.prefix, sys.base_prefix, os.path.dirname(kettle.__file__), os.getcwd())
    names = path.relative_to(home.parent).parts
    return not {"__pycache__", "site-packages", "dist-packages"}.isdisjoint(names) or any(
        path.is_relative_to(root) and Path(root).is_relative_to(home) for root in roots
    )

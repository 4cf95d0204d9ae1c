"""Importing a kernel's problem and candidate, with the extensions that were built ahead."""

import contextlib
import functools
import hashlib
import importlib.util
import platform
import re
import sys
import threading
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

import torch

from .spec import KernelSpec

PROBLEM_FILE, CANDIDATE_FILE = "problem.py", "candidate.py"
_INSTRUCTION_SETS = re.compile(r"\b(?:avx|amx|fma|f16c|bmi|s?sse|gfni|sve|asimd|bf16|i8mm)\w*")
# What `supplying` and `construct` replace is shared by all threads.
_REPLACING = threading.RLock()


def request_key(function: str, /, name: str, *args: Any, **kwargs: Any) -> str:
    """What tells one call of `load_inline` or `load` from another, wherever its files lie."""
    sources = [*args[:2], kwargs.get("cpp_sources"), kwargs.get("cuda_sources")]
    told = (name, sources if function == "load_inline" else None)
    return hashlib.sha256(repr(told).encode()).hexdigest()[:16]


def machine(cuda: bool, tuned: bool) -> list[str]:
    """A library runs on a machine that has all the words of the one that built it."""
    words = [f"torch {torch.__version__}", str(sys.implementation.cache_tag), platform.machine()]
    if cuda:
        words.append("sm_{}{}".format(*torch.cuda.get_device_capability()))
    if tuned and (listing := Path("/proc/cpuinfo")).exists():
        words += sorted(set(_INSTRUCTION_SETS.findall(listing.read_text())))
    return words


def import_file(name: str, path: Path, given: dict[str, Any] | None = None) -> ModuleType:
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec is not None and spec.loader is not None
    module = importlib.util.module_from_spec(spec)
    vars(module).update(given or {})
    sys.modules[name] = module
    spec.loader.exec_module(module)
    return module


@functools.cache
def _stock_builds() -> dict[str, Callable[..., Any]]:
    from torch.utils import cpp_extension

    return {"load": cpp_extension.load, "load_inline": cpp_extension.load_inline}


class _DrawnSizes:
    """Stands for `popcorn_pri`, with the usual sizes."""

    def __init__(self, answers: dict[str, Any]) -> None:
        self._answers = answers

    def __getattr__(self, name: str) -> Callable[..., Any]:
        if name.startswith("_"):
            raise AttributeError(name)
        return lambda *args, **kwargs: self._answers[repr((name, args, kwargs))]


class KernelSources:
    """Nothing is imported before it is needed."""

    def __init__(self, folder: Path, spec: KernelSpec, prefix: str) -> None:
        self._folder = folder
        self._spec = spec
        self._prefix = f"{prefix}_{spec.name}"
        self._loaded: dict[str, object] = {}

    @functools.cached_property
    def problem(self) -> ModuleType:
        given = {"popcorn_pri": _DrawnSizes(dict(self._spec.sizes_drawn))}
        with self.supplying():
            return import_file(f"{self._prefix}_problem", self._folder / PROBLEM_FILE, given)

    @functools.cached_property
    def candidate(self) -> ModuleType:
        """It may use its problem's globals without defining them."""
        given = {n: value for n, value in vars(self.problem).items() if not n.startswith("__")}
        with self.supplying():
            return import_file(f"{self._prefix}_candidate", self._folder / CANDIDATE_FILE, given)

    def load(self) -> None:
        """Also the extensions that it asks for only later, so that no call can fail to get one."""
        assert self.candidate
        for build in self._spec.builds:
            self._extension(build)

    def init_inputs(self) -> list[Any]:
        return list(getattr(self.problem, "get_init_inputs", list)() or ())

    @contextlib.contextmanager
    def supplying(self) -> Iterator[None]:
        """In here, the kernel's own modules can be imported, and its builds are answered."""
        with _REPLACING, contextlib.ExitStack() as undo:
            if self._spec.builds:
                from torch.utils import cpp_extension

                names, functions = vars(cpp_extension), _stock_builds()
                undo.callback(names.update, {name: names[name] for name in functions})
                names.update({name: functools.partial(self._answer, name) for name in functions})
            sys.path.append(str(self._folder))
            undo.callback(sys.path.remove, str(self._folder))
            yield

    def _answer(self, function: str, /, *args: Any, **kwargs: Any) -> Any:
        key = request_key(function, *args, **kwargs)
        build = next((each for each in self._spec.builds if each["key"] == key), None)
        return self._extension(build) if build else _stock_builds()[function](*args, **kwargs)

    def _extension(self, build: dict[str, Any]) -> object:
        if build["key"] not in self._loaded:
            self._loaded[build["key"]] = self._load(build)
        return self._loaded[build["key"]]

    def _load(self, build: dict[str, Any]) -> object:
        folder, options = self._folder / build["key"], build["options"]
        here = machine(options["with_cuda"], tuned=True)
        lacking = ", ".join(word for word in build["machine"] if word not in here)
        if not lacking:
            try:
                if options["is_python_module"]:
                    return import_file(build["module"], folder / build["library"])
                torch.ops.load_library(folder / build["library"])
                return str(folder / build["library"])
            except (ImportError, OSError) as error:
                lacking = f"another system ({error})"
        warnings.warn(
            f"{self._spec.name} was built for {lacking}, so it is built from its source. "
            "The first time, that takes about a minute.",
            stacklevel=1,
        )
        return _stock_builds()["load"](
            sources=[str(folder / each) for each in build["sources"]], **options
        )

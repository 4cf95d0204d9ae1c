"""Importing a candidate, with or without the GPU that it was written for."""

import ast
import contextlib
import importlib
import inspect
import itertools
import os
import re
import sys
import types
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch.utils._python_dispatch import _disable_current_modes

from kettle.formats.runtime.solution import unpack
from kettle.formats.solutions import is_submission
from kettle.judge.candidate import Candidate
from kettle.judge.extensions import BuildFailed, Extensions, NeedsGpu, need_gpu
from kettle.problems.loading import Problem, allow_imports
from kettle.problems.source import ProblemSource

FILE_NAME = "kettle_candidate.py"
_WRITES = re.compile(r"mkdir|makedirs|\.write|\bshutil\b")
_MOST_LINKS = 2000


def new_module(candidate: Candidate, problem: ProblemSource | None) -> types.ModuleType:
    # Triton reads its kernels' source from the file.
    path = Path(FILE_NAME).absolute()
    path.write_text(candidate.code, encoding="utf-8")
    module = types.ModuleType(path.stem)
    module.__file__ = candidate.path or str(path)
    if candidate.path and "__file__" in candidate.code and _WRITES.search(candidate.code):
        module.__file__ = str(_writable_twin(Path(candidate.path), candidate.code))
    sys.modules[module.__name__] = module
    if candidate.path:
        sys.path.append(str(Path(candidate.path).parent))
    if problem:
        allow_imports(problem)
    # KernelBench runs a candidate in its problem's namespace, and some rely on that.
    # A submission to GPU MODE imports its task's modules, which running the problem provides.
    if problem and ((wanted := candidate.unbound_names()) or is_submission(candidate.code)):
        names = vars(Problem(problem).module)
        vars(module).update({name: names[name] for name in wanted & names.keys()})
    elif not problem and "Model" in candidate.unbound_names():
        # A build has no problem, whose class the candidate extends.
        vars(module)["Model"] = torch.nn.Module
    if solution := candidate.solution():
        unpack(solution, module)
    return module


def _writable_twin(path: Path, code: str) -> Path:
    """The file's place in a tree of links in the scratch folder, where it may write."""
    root = Path("source").absolute()
    twin = root / path.relative_to(path.anchor)
    twin.parent.mkdir(parents=True, exist_ok=True)
    twin.write_text(code, encoding="utf-8")
    for folder in path.parents:
        with contextlib.suppress(OSError):
            for entry in itertools.islice(folder.iterdir(), _MOST_LINKS):
                with contextlib.suppress(FileExistsError):
                    (root / entry.relative_to(path.anchor)).symlink_to(entry)
    return twin


def execute(candidate: Candidate, module: types.ModuleType) -> None:
    exec(_compiled(candidate.tree(), "exec"), vars(module))


def build_deferred(candidate: Candidate, module: types.ModuleType) -> list[int]:
    """Build what only `__init__` or `forward` would. Returns the lines where that cannot be."""
    unreached = []
    for node in ast.walk(candidate.tree()):
        if isinstance(node, ast.Call) and ast.unparse(node.func).endswith("load_inline"):
            try:
                eval(_compiled(ast.Expression(node), "eval"), vars(module))
            except BuildFailed:
                raise
            except Exception:
                unreached.append(node.lineno)
    return unreached


def _compiled(tree: Any, mode: str) -> types.CodeType:
    code: types.CodeType = compile(tree, os.path.abspath(FILE_NAME), mode, dont_inherit=True)
    return code


def hide_gpu(candidate: Candidate, arch: str) -> None:
    """A CUDA source that is built only where there is a GPU should still reach the compiler."""
    vars(torch.cuda)["_lazy_init"] = need_gpu
    if candidate.has_cuda():
        digits = arch.removeprefix("sm_").rstrip("af")
        capability = (int(digits[:-1]), int(digits[-1]))
        vars(torch.cuda).update(
            is_available=lambda: True, get_device_capability=lambda device=None: capability
        )


class Interpreter:
    """Triton's interpreter, which runs its kernels on the CPU."""

    def __init__(self, extensions: Extensions, on_first_use: Callable[[], None]) -> None:
        from triton.runtime import autotuner, interpreter

        # The interpreter's libdevice would return None.
        for name in ("triton.language.extra.libdevice", "triton.language.extra.cuda.libdevice"):
            functions = vars(importlib.import_module(name))
            functions |= {n: _no_libdevice for n, f in functions.items() if inspect.isfunction(f)}
        self.used = False
        launch, tune = interpreter.GridExecutor.__call__, autotuner.Autotuner.run

        def counted_launch(executor: Any, *args: Any, **kwargs: Any) -> Any:
            if not self.used:
                self.used = True
                on_first_use()
            with _disable_current_modes():
                counted = extensions.counted(executor.fn.__name__, launch)
                return counted(executor, *args, **kwargs)

        def first_configuration(tuner: Any, *args: Any, **kwargs: Any) -> Any:
            del tuner.configs[1:]
            return tune(tuner, *args, **kwargs)

        interpreter.GridExecutor.__call__ = counted_launch
        autotuner.Autotuner.run = first_configuration
        for name in ("binary_op", "create_dot"):
            operation = getattr(interpreter.InterpreterBuilder, name)
            setattr(interpreter.InterpreterBuilder, name, _without_bf16(operation))


def _no_libdevice(*_args: object, **_kwargs: object) -> None:
    raise NeedsGpu("Triton's interpreter has no libdevice")


def _without_bf16(operation: Callable[..., Any]) -> Callable[..., Any]:
    """The interpreter holds bfloat16 as integers, and would silently compute on those."""

    def operate(builder: Any, left: Any, *args: Any, **kwargs: Any) -> Any:
        if left.dtype.scalar.is_bf16():
            raise NeedsGpu("Triton's interpreter has no bfloat16 arithmetic")
        return operation(builder, left, *args, **kwargs)

    return operate

"""What Python functions look up, and where they come from."""

import dis
import inspect
import re
import sys
from collections.abc import Iterator
from types import CodeType, FunctionType

from torch import nn


def function_of(value: object) -> FunctionType | None:
    """The function under any decorators. That of Hugging Face's `kernels` makes it a module."""
    if isinstance(value, staticmethod | classmethod):
        value = value.__func__
    elif isinstance(value, property):
        value = value.fget
    elif isinstance(value, nn.Module):
        held = [each for each in closure_of(type(value).forward).values() if callable(each)]
        is_empty = not (value._parameters or value._buffers or value._modules)
        return function_of(held[0]) if len(held) == 1 and is_empty else None
    if not callable(value) or isinstance(value, type):
        return None
    inner = inspect.unwrap(value)
    if isinstance(inner, nn.Module):
        return function_of(inner)
    return inner if isinstance(inner, FunctionType) else None


def closure_of(function: object) -> dict[str, object]:
    if not isinstance(function, FunctionType):
        return {}
    cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
    found = {}
    for name, cell in cells:
        try:
            found[name] = cell.cell_contents
        except ValueError:
            continue
    return found


def _with_inner(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _with_inner(constant)


def mentioned_names(code: CodeType) -> set[str]:
    """Its globals and attributes, and its strings, which `getattr` may take."""
    found = (n for each in _with_inner(code) for n in (*each.co_names, *each.co_consts))
    return {name for name in found if isinstance(name, str)}


def global_names(code: CodeType) -> list[str]:
    steps = (step for each in _with_inner(code) for step in dis.get_instructions(each))
    return list(dict.fromkeys(s.argval for s in steps if s.opname in ("LOAD_GLOBAL", "LOAD_NAME")))


def package_of(module_name: str | None) -> str:
    return (module_name or "").partition(".")[0]


def is_general(module_name: str | None) -> bool:
    """Whether it is PyTorch's or Python's own, and so no part of any one model."""
    package = package_of(module_name)
    return package in ("torch", "numpy", "kettle") or package in sys.stdlib_module_names


def repr_without_addresses(value: object) -> str:
    """The same in every process, also for a function."""
    return re.sub(r" at 0x[0-9a-f]+", "", repr(value))

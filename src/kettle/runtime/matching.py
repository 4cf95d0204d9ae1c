"""Whether a module or a function of the user's has the code and settings that were judged."""

import dis
import enum
import functools
import inspect
import re
from collections.abc import Iterable, Iterator, Mapping
from types import CodeType, FunctionType, ModuleType
from typing import Any

import torch
from torch import Tensor, nn

from .functions import (
    closure_of,
    function_of,
    global_names,
    is_general,
    mentioned_names,
    repr_without_addresses,
)
from .spec import LAYER_INDEX

_MISSING = object()
_BOOKKEEPING = {*vars(nn.Module()), LAYER_INDEX}
# Not the calls and the jumps' targets, which depend on how a file imports its names.
_STEPS = ("LOAD_", "STORE_", "BINARY_", "COMPARE_", "UNARY_", "KW_", "BUILD_", "IS_", "CONTAINS_")


class JudgedCode:
    """It follows whatever the judged code names: methods, globals, submodules and settings."""

    def __init__(self, judged: object) -> None:
        self._judged = judged
        self._seen: dict[tuple[int, int], object] = {}
        self.names = {"forward", "__call__"}
        """Those that the code mentions. Nothing else that an object holds can matter to it."""
        known = 0
        while known < len(self.names):
            known = len(self.names)
            self.difference(judged)

    def difference(self, ours: object) -> str | None:
        """The path of the first thing that differs, such as `config.scale`."""
        self._seen = {}
        try:
            path = self._differs(ours, self._judged)
        finally:
            self._seen = {}
        return None if path is None else path.removeprefix(".") or "code"

    def _differs(self, ours: Any, judged: Any) -> str | None:
        if (key := (id(ours), id(judged))) in self._seen:
            return None
        self._seen[key] = ours, judged
        for name, mine, theirs in self._members(ours, judged):
            if name is None:
                if mine != theirs:
                    return ""
            elif (path := self._differs(mine, theirs)) is not None:
                return name + path
        return None

    def _members(self, ours: Any, judged: Any) -> Iterator[tuple[str | None, Any, Any]]:
        """Pairs to compare. One without a name must simply be equal."""
        if function := function_of(judged):
            yield from self._of_function(function_of(ours), function)
        elif isinstance(judged, Tensor) or isinstance(ours, Tensor):
            yield None, isinstance(ours, Tensor), isinstance(judged, Tensor)
        elif isinstance(judged, (tuple, list)) and isinstance(ours, (tuple, list)):
            yield None, len(ours), len(judged)
            yield from (("", *pair) for pair in zip(ours, judged, strict=True))
        elif isinstance(judged, dict) and isinstance(ours, Mapping):
            yield None, set(map(_plain, ours)), set(map(_plain, judged))
            by_key = {_plain(key): each for key, each in ours.items()}
            yield from ((f"[{k!r}]", by_key[_plain(k)], each) for k, each in judged.items())
        elif isinstance(judged, functools.partial):
            names = ("func", "args", "keywords")
            yield from (("", getattr(ours, n, _MISSING), getattr(judged, n)) for n in names)
        elif isinstance(judged, enum.Enum) or not hasattr(judged, "__dict__"):
            yield None, _plain(ours), _plain(judged)
        elif ours is not judged or not isinstance(judged, (type, ModuleType)):
            yield from self._of_object(ours, judged)

    def _of_function(
        self, ours: FunctionType | None, judged: FunctionType
    ) -> Iterator[tuple[str | None, Any, Any]]:
        self.names |= _mentioned(judged.__code__)
        if ours is judged:
            return
        yield None, ours and _operations(ours.__code__), _operations(judged.__code__)
        assert ours
        yield "", ours.__defaults__, judged.__defaults__
        yield "", ours.__kwdefaults__, judged.__kwdefaults__
        mine, theirs = (each.__globals__ | closure_of(each) for each in (ours, judged))
        for name in (*global_names(judged.__code__), *judged.__code__.co_freevars):
            if name in theirs and not name.startswith("__"):
                yield f".{name}", mine.get(name, _MISSING), theirs[name]

    def _of_object(self, ours: Any, judged: Any) -> Iterator[tuple[str | None, Any, Any]]:
        mine, theirs = (each if isinstance(each, type) else type(each) for each in (ours, judged))
        if is_general(theirs.__module__) and theirs.__name__ not in ("SimpleNamespace", "module"):
            yield None, mine, theirs
        if isinstance(judged, nn.Module):
            yield None, _children(ours), _children(judged)
            yield from ((f".{n}", ours._modules[n], judged._modules[n]) for n in _children(judged))
        own = {} if isinstance(judged, type) else vars(judged)
        kinds = [each for each in theirs.__mro__ if each not in (nn.Module, object)]
        for name in sorted(self.names.intersection(set(own).union(*map(vars, kinds)))):
            if name in _BOOKKEEPING or (name.startswith("__") and name != "__call__"):
                continue
            if name not in own and (methods := _methods(kinds, name)):
                yield f".{name}", _methods(mine.__mro__, name), methods
            elif name in own or not hasattr(inspect.getattr_static(judged, name), "__get__"):
                yield f".{name}", getattr(ours, name, _MISSING), getattr(judged, name)


def _children(module: object) -> list[str]:
    return [name for name, each in getattr(module, "_modules", {}).items() if each is not None]


def _methods(kinds: Iterable[type], name: str) -> list[FunctionType]:
    """The one that is called, and those that it may reach through `super`."""
    found: list[FunctionType] = []
    for member in (vars(each)[name] for each in kinds if name in vars(each)):
        if not (method := function_of(member)) or method.__qualname__.startswith("Module."):
            break
        found.append(method)
        if "super" not in _mentioned(method.__code__):
            break
    return found


def _plain(value: Any) -> object:
    if isinstance(value, enum.Enum):
        return value.name
    if isinstance(value, torch.device):
        return value.type
    if type(value).__module__ == "numpy":
        return _plain(value.tolist()) if hasattr(value, "tolist") else repr(value)
    if isinstance(value, (int, float, str, set, frozenset)) and value == value:
        return value
    return repr_without_addresses(value)


_mentioned = functools.cache(mentioned_names)


@functools.cache
def _operations(code: CodeType) -> tuple[object, ...]:
    """Its parameters, and then its names, constants, operators and branches in their order."""
    found: list[object] = [code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]]
    for step in dis.get_instructions(code):
        if "JUMP" in step.opname:
            found.append(step.opname)
        elif isinstance(step.argval, CodeType):
            found.append(_operations(step.argval))
        elif step.opname.startswith((*_STEPS, "RETURN_")):
            # A copy of the source is indented anew, and so is a string of several lines in it.
            found.append(step.opname if step.arg is None else re.sub(" +", "", repr(step.argval)))
    return tuple(found)

"""A model's parts, which are its equal layers and its plain functions, and watching their calls."""

import contextlib
import functools
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass, field
from types import FunctionType, ModuleType
from typing import Any

from torch import Tensor, nn

from kettle.capture.calls import CallArguments
from kettle.runtime.functions import (
    function_of,
    global_names,
    is_general,
    mentioned_names,
    repr_without_addresses,
)
from kettle.runtime.spec import POSITION

_BOOKKEEPING = frozenset(vars(nn.Module())) - {"training"}


@dataclass(frozen=True, eq=False)
class Place:
    """Where a call of a part is looked up: a layer's `forward`, or a global."""

    name: str
    holder: dict[str, Any]
    key: str
    original: Callable[..., Any]


@dataclass(eq=False)
class Part:
    definition: type | FunctionType
    places: list[Place] = field(default_factory=list)
    layers: dict[str, nn.Module] = field(default_factory=dict)
    """By path. A function has none."""

    @property
    def name(self) -> str:
        return self.definition.__name__


Watcher = Callable[[Part, Place, CallArguments], Any]


def settings_of(module: nn.Module) -> dict[str, object]:
    """Its attributes, but for submodules, parameters, buffers and hooks."""
    found = {name: value for name, value in vars(module).items() if name not in _BOOKKEEPING}
    if isinstance(module, nn.RNNBase):
        # It fills these in again as its parameters are set.
        found |= {n: [None] * len(found[n]) for n in ("_flat_weights", "_flat_weight_refs")}
    return found


def find_parts(model: nn.Module) -> list[Part]:
    groups: dict[Hashable, Part] = {}
    texts: dict[int, str] = {}

    def text_of(value: object) -> str:
        # Every layer may hold one config, whose `repr` takes a millisecond.
        if id(value) not in texts:
            texts[id(value)] = repr_without_addresses(value)
        return texts[id(value)]

    @functools.cache
    def structure(module: nn.Module | None) -> Hashable:
        if module is None:
            return None
        own = {**settings_of(module), **module._parameters, **module._buffers}
        facts = (
            (name, (value.shape, value.dtype) if isinstance(value, Tensor) else text_of(value))
            for name, value in own.items()
            if not POSITION.search(name)
        )
        return type(module), *facts, *((n, structure(m)) for n, m in module._modules.items())

    for path, module in model.named_modules():
        part = groups.setdefault(structure(module), Part(type(module)))
        part.layers[path] = module
        part.places.append(Place(path, vars(module), "forward", module.forward))
    return [*groups.values(), *_functions({type(each) for each in model.modules()})]


def _functions(classes: Iterable[type]) -> list[Part]:
    """Those that a `forward` can reach by name."""
    parts: dict[FunctionType, Part] = {}
    pending = [method for kind in sorted(classes, key=repr) for method in _methods(kind)]
    while pending:
        for holder, key in _lookups(pending.pop()):
            function = function_of(holder[key])
            if function is None or is_general(function.__module__):
                continue
            if function not in parts:
                parts[function] = Part(function)
                pending.append(function)
            name = f"{holder.get('__name__')}:{key}"
            if all(each.name != name for each in parts[function].places):
                parts[function].places.append(Place(name, holder, key, holder[key]))
    return list(parts.values())


def _methods(kind: type) -> Iterator[FunctionType]:
    own = [each for each in kind.__mro__ if not is_general(each.__module__)]
    names = ["forward"]
    for name in names:
        for method in filter(None, (function_of(vars(each).get(name)) for each in own)):
            names += sorted(mentioned_names(method.__code__).difference(names))
            yield method


def _lookups(function: FunctionType) -> Iterator[tuple[dict[str, Any], str]]:
    for name in global_names(function.__code__):
        value = function.__globals__.get(name)
        if isinstance(value, ModuleType) and not is_general(value.__name__):
            members = sorted(mentioned_names(function.__code__) & vars(value).keys())
            yield from ((vars(value), each) for each in members)
        elif value is not None:
            yield function.__globals__, name


@contextlib.contextmanager
def watching(parts: Iterable[Part], watcher: Watcher) -> Iterator[None]:
    """Each call of a part goes to `watcher`. Hooks would switch off PyTorch's fast paths."""

    def stand_in(part: Part, place: Place) -> Callable[..., Any]:
        @functools.wraps(place.original, updated=())
        def call(*args: Any, **kwargs: Any) -> Any:
            return watcher(part, place, CallArguments(args, kwargs))

        return call

    with contextlib.ExitStack() as undo:
        for part in parts:
            for place in part.places:
                undo.enter_context(replaced(place.holder, place.key, stand_in(part, place)))
        yield


@contextlib.contextmanager
def replaced(holder: dict[str, Any], key: str, value: object) -> Iterator[None]:
    before = {key: holder[key]} if key in holder else {}
    holder[key] = value
    try:
        yield
    finally:
        del holder[key]
        holder.update(before)

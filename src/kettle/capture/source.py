"""Python source for live values, with the classes and functions that it needs."""

import __future__

import ast
import copy
import dataclasses
import enum
import functools
import inspect
import keyword
import math
import sys
import textwrap
from collections.abc import Callable, Collection, Iterable, Mapping
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import torch
from torch import Tensor, nn

from kettle.runtime.functions import (
    closure_of,
    function_of,
    global_names,
    is_general,
    mentioned_names,
    package_of,
)

_WIDTH = 88
_LONGEST_UNUSED = 200
_NAMESPACES = ("torch", "torch.nn", "torch.nn.functional")
_BINDING_DECORATORS = ("staticmethod", "classmethod", "property")
_RESERVED = {"Model", "get_inputs", "get_init_inputs", "check_output", "restored"}
_RESERVED |= {"TOLERANCE", "TRAINING", "WEIGHTS_FILE", "WORKLOADS"}
RESTORED = '''def restored(kind, /, **attributes):
    """An object as it was in the model, made without running its `__init__`."""
    made = object.__new__(kind)
    if not isinstance(made, torch.nn.Module):
        vars(made).update(attributes)
        return made
    torch.nn.Module.__init__(made)
    for name, value in attributes.items():
        setattr(made, name, value)
    return made'''


class Uncapturable(Exception):
    """A part cannot be made into a problem. The message says why, as a clause about the part."""


def bracketed(opening: str, items: Iterable[str], closing: str) -> str:
    items = list(items)
    line = f"{opening}{', '.join(items)}{closing}"
    if len(line) <= _WIDTH and "\n" not in line:
        return line
    body = "".join(f"{each},\n" for each in items)
    return f"{opening}\n{textwrap.indent(body, '    ')}{closing.removeprefix(',')}"


def call_text(function: str, first: Iterable[str], named: Mapping[str, str]) -> str:
    if all(name.isidentifier() and not keyword.iskeyword(name) for name in named):
        return bracketed(f"{function}(", [*first, *(f"{n}={v}" for n, v in named.items())], ")")
    mapping = bracketed("**{", (f"{quoted(n)}: {v}" for n, v in named.items()), "}")
    return bracketed(f"{function}(", [*first, mapping], ")")


def quoted(text: str) -> str:
    return f'"{repr(text)[1:-1]}"' if '"' not in text and "'" not in text else repr(text)


class SourceWriter:
    """The user's own code is always copied, since the judge could not import it.

    With `bare`, so is the code of an installed model, and decorators are dropped. The problem then
    loads without the package. Whether it still runs the same operators is for the caller to check.
    """

    def __init__(self, ran: Collection[CodeType], bare: bool) -> None:
        self._ran, self._bare = ran, bare
        self._mentioned = {name for code in ran for name in mentioned_names(code)}
        self._bound: dict[str, object] = {"torch": torch}
        self._open: set[int] = set()
        self._copied_homes: set[str] = set()
        self.imports = {"import torch"}
        self.definitions: list[str] = []
        self.copied: set[CodeType] = set()
        self.tensor_text: Callable[[Tensor], str] = _refuse_tensor
        self.module_text: Callable[[nn.Module], str] = _refuse_module

    def expression(self, value: Any) -> str:
        if isinstance(value, enum.Enum):
            return f"{self.reference(type(value))}[{quoted(value.name)}]"
        if isinstance(value, float):
            return repr(float(value)) if math.isfinite(value) else f'float("{value}")'
        if isinstance(value, str):
            return quoted(str(value))
        if value is None or isinstance(value, int | bytes | range | torch.dtype | torch.Size):
            return repr(value)
        if isinstance(value, torch.device):
            return f'torch.device("{value.type}")'
        if isinstance(value, Tensor):
            return self.tensor_text(value)
        if type(value).__module__ == "numpy" and getattr(value, "ndim", None) == 0:
            return self.expression(value.item())
        if isinstance(value, type | ModuleType) or inspect.isbuiltin(value):
            return self.reference(value)
        if not inspect.ismethod(value) and (function := function_of(value)):
            shared = getattr(sys.modules.get(function.__module__), function.__name__, value)
            if isinstance(value, nn.Module) and type(shared) is type(value) and shared is not value:
                # With Hugging Face's `kernels`, each layer has a wrapper of its own.
                return f"{self.reference(copy)}.copy({self.reference(shared)})"
            return self.reference(value)
        if id(value) in self._open:
            raise Uncapturable(f"it holds a {type(value).__name__} that refers to itself")
        self._open.add(id(value))
        try:
            return self._composite(value)
        finally:
            self._open.remove(id(value))

    def _composite(self, value: Any) -> str:
        kind: Any = type(value)
        text = self.expression
        if isinstance(value, nn.Module):
            return self.module_text(value)
        if kind is list:
            return bracketed("[", map(text, value), "]")
        if kind is tuple:
            return bracketed("(", map(text, value), ",)" if len(value) == 1 else ")")
        if kind is dict:
            return bracketed("{", (f"{text(k)}: {text(v)}" for k, v in value.items()), "}")
        if kind in (set, frozenset):
            return bracketed(f"{kind.__name__}([", sorted(map(text, value)), "])")
        if kind is slice:
            return call_text("slice", map(text, (value.start, value.stop, value.step)), {})
        if kind is functools.partial:
            named = {name: text(each) for name, each in value.keywords.items()}
            return call_text(self.reference(kind), map(text, (value.func, *value.args)), named)
        if isinstance(value, tuple) and hasattr(value, "_fields"):
            return call_text(self.reference(kind), map(text, value), {})
        if isinstance(value, dict):
            if dataclasses.is_dataclass(value):
                return call_text(self.reference(kind), [], {n: text(v) for n, v in value.items()})
            return call_text(self.reference(kind), [text(dict(value))], {})
        if kind.__new__ is object.__new__ and hasattr(value, "__dict__"):
            return call_text("restored", [self.reference(kind)], self.attributes(vars(value)))
        if kind.__name__ == "SimpleNamespace":
            return call_text(self.reference(kind), [], self.attributes(vars(value)))
        raise Uncapturable(f"it uses a {kind.__name__}, which cannot be written as source")

    def attributes(self, named: Mapping[str, object]) -> dict[str, str]:
        """Those that the running code names, and those that are public, short and plain."""
        return {
            name: self.expression(value)
            for name, value in named.items()
            if name in self._mentioned
            or isinstance(value, Tensor)
            or (name[:1] != "_" and _is_plain(value) and len(repr(value)) < _LONGEST_UNUSED)
        }

    def reference(self, value: Any, name: str | None = None) -> str:
        """A name for a class, function or Python module, which is then imported or defined."""
        if isinstance(value, ModuleType):
            return self._module(value, name or value.__name__.replace(".", "_"))
        function = function_of(value)
        own = function or value
        home = getattr(own, "__module__", None) or ""
        for space in () if name else ("builtins", *_NAMESPACES):
            if getattr(sys.modules[space], own.__name__, None) is value:
                return f"{space}.{own.__name__}".removeprefix("builtins.")
        if own.__name__ == "<lambda>":
            raise Uncapturable("it holds a lambda, whose source cannot be told from its line")
        usual = f"Captured{own.__name__}" if own.__name__ == "Model" else own.__name__
        if name not in (None, usual, "Model"):
            if self._binds(name, value):
                self.definitions.append(f"{name} = {self.reference(value)}")
            return name
        if not self._binds(usual, own):
            return usual
        if function and (not is_installed(home) or self._copies(function)):
            self.definitions.append(self._function(function))
        elif isinstance(value, type) and issubclass(value, nn.Module) and self._is_copied(value):
            self._module_class(value.__mro__, usual)
        elif isinstance(value, type) and not is_installed(home):
            self._other_class(value)
        elif getattr(sys.modules.get(home), own.__name__, None) is value:
            alias = f" as {usual}" if usual != own.__name__ else ""
            self.imports.add(f"from {home} import {own.__name__}{alias}")
        else:
            raise Uncapturable(f"it uses {own.__name__}, which cannot be imported from {home}")
        return usual

    def constant(self, name: str, text: str) -> str:
        """A global for the expression, where the name is free or already stands for it."""
        try:
            if self._binds(name, text):
                self.definitions.append(f"{name} = {text}")
        except Uncapturable:
            return text
        return name

    def copies_from(self, home: str) -> None:
        self._copied_homes.add(home)

    def _copies(self, function: FunctionType) -> bool:
        is_near = function.__module__ in self._copied_homes
        return self._bare and is_near and function.__code__ in self._ran

    def _is_copied(self, kind: type) -> bool:
        home = kind.__module__
        return not is_general(home) and (self._bare or not is_installed(home))

    def _binds(self, name: str, value: object) -> bool:
        """False if the name already stands for the value."""
        if name not in self._bound and name not in _RESERVED:
            self._bound[name] = value
            return True
        held = self._bound.get(name)
        if held is value or (_is_plain(value) and _is_plain(held) and held == value):
            return False
        raise Uncapturable(f"its code has two meanings for the name {name}")

    def _module(self, module: ModuleType, name: str) -> str:
        if not self._binds(name, module):
            return name
        if is_installed(module.__name__):
            alias = f" as {name}" if name != module.__name__ else ""
            self.imports.add(f"import {module.__name__}{alias}")
        else:
            used = {n: v for n, v in vars(module).items() if n in self._mentioned and n[:2] != "__"}
            self.imports.add("import types")
            space = call_text("types.SimpleNamespace", [], self.attributes(used))
            self.definitions.append(f"{name} = {space}")
        return name

    def _module_class(self, lineage: tuple[type, ...], name: str) -> None:
        """Only the members that the running code names, under the next class that has any."""
        kind, members = lineage[0], self._members(lineage[0])
        self.copies_from(kind.__module__)
        rest = [
            each
            for each in lineage[1:]
            if (self._members(each) if self._is_copied(each) else issubclass(each, nn.Module))
        ]
        if not self._is_copied(rest[0]):
            base = self.reference(rest[0])
        elif self._binds(base := rest[0].__name__, rest[0]):
            self._module_class(tuple(rest), base)
        texts = [
            self._function(method, key)
            if (method := function_of(member))
            else f"{key} = {self.expression(member)}"
            for key, member in members.items()
        ]
        body = textwrap.indent("\n\n".join(texts) or "pass", "    ")
        self.definitions.append(f"class {name}({base}):\n{body}")

    def _members(self, kind: type) -> dict[str, object]:
        def is_needed(name: str, member: object) -> bool:
            function = function_of(member)
            if function and function.__code__ in self._ran:
                return True
            return name in self._mentioned and not name.startswith("__")

        return {name: member for name, member in vars(kind).items() if is_needed(name, member)}

    def _other_class(self, kind: type) -> None:
        if issubclass(kind, tuple) and kind.__bases__ == (tuple,) and hasattr(kind, "_fields"):
            self.imports.add("import collections")
            made = f"collections.namedtuple({quoted(kind.__name__)}, {kind._fields!r})"
            self.definitions.append(f"{kind.__name__} = {made}")
            return
        methods = [each for each in map(function_of, vars(kind).values()) if each]
        scope = vars(sys.modules[kind.__module__]).copy()
        for method in methods:
            scope |= closure_of(method)
            self.copied.add(method.__code__)
        text = _source_of(kind)
        self._supply(text, scope, kind.__module__)
        self.definitions.append(text)

    def _function(self, function: FunctionType, name: str | None = None) -> str:
        text = _source_of(function)
        if self._bare:
            text = _without_decorators(text)
        if name not in (None, function.__code__.co_name):
            text += f"\n\n{name} = {function.__code__.co_name}"
        self.copied.add(function.__code__)
        self._supply(text, function.__globals__ | closure_of(function), function.__module__)
        return text

    def _supply(self, text: str, scope: Mapping[str, object], home: str) -> None:
        """Import or define whatever the text looks up."""
        flags = __future__.annotations.compiler_flag
        for name in global_names(compile(text, home, "exec", flags, dont_inherit=True)):
            if name not in scope or name.startswith("__"):
                continue
            value, function = scope[name], function_of(scope[name])
            if self._is_imported(name, value, home):
                if self._binds(name, function or value):
                    self.imports.add(f"from {home} import {name}")
            elif function or isinstance(value, type | ModuleType) or inspect.isbuiltin(value):
                self.reference(value, name)
            elif self._binds(name, value):
                self._global(name, value)

    def _is_imported(self, name: str, value: object, home: str) -> bool:
        """From the Python module whose code looks it up."""
        function = function_of(value)
        if function and (self._copies(function) or is_general(function.__module__)):
            return False
        if isinstance(value, ModuleType) or _is_plain(value) or not is_installed(home):
            return False
        return getattr(sys.modules.get(home), name, None) is value

    def _global(self, name: str, value: object) -> None:
        writers = self.tensor_text, self.module_text
        self.tensor_text, self.module_text = _refuse_tensor, _refuse_module
        try:
            self.definitions.append(f"{name} = {self.expression(value)}")
        except Uncapturable as error:
            raise Uncapturable(f"it reads the global {name}, and {error}") from None
        finally:
            self.tensor_text, self.module_text = writers


def _refuse_tensor(_tensor: Tensor) -> str:
    raise Uncapturable("it uses a tensor that is no weight, buffer or input")


def _refuse_module(module: nn.Module) -> str:
    raise Uncapturable(f"it uses a {type(module).__name__} that is no submodule of its own")


@functools.cache
def is_installed(module_name: str) -> bool:
    """Whether the judge can import it. The user's own files may move or change."""
    if is_general(module_name):
        return True
    package = package_of(module_name)
    file = getattr(sys.modules.get(module_name), "__file__", None)
    if not file or package == "__main__":
        return False
    if not {"site-packages", "dist-packages"}.isdisjoint(Path(file).parts):
        return True
    tops = [folder for folder in Path(file).parents if folder.name == package]
    return any(any(top.parent.glob(f"{package}-*.dist-info")) for top in tops)


def _is_plain(value: object) -> bool:
    if type(value) is dict:
        return all(map(_is_plain, value.items()))
    if isinstance(value, list | tuple) and type(value) in (list, tuple):
        return all(map(_is_plain, value))
    return value is None or type(value) in (bool, int, float, str, torch.dtype)


def _source_of(definition: Any) -> str:
    try:
        text = textwrap.dedent(inspect.getsource(definition)).rstrip()
        ast.parse(text)
    except (OSError, TypeError, SyntaxError) as error:
        raise Uncapturable(f"the source of {definition.__name__} cannot be read") from error
    return text


def _without_decorators(text: str) -> str:
    node = ast.parse(text).body[0]
    decorators = map(ast.unparse, getattr(node, "decorator_list", ()))
    kept = [f"@{each}" for each in decorators if each in _BINDING_DECORATORS]
    return "\n".join([*kept, *text.split("\n")[node.lineno - 1 :]])

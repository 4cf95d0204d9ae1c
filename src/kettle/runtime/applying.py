"""Putting a package's kernels into a model, and taking them out again."""

import dis
import importlib.metadata
import inspect
import json
import sys
import types
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import torch
from torch import nn

from .kernel import FallbackWarning, Kernel, say_once
from .spec import LAYER_INDEX, read_spec

M = TypeVar("M", bound=nn.Module)
INDEX_FILE = "kernels.json"
_KERNEL, _ORIGINAL = "packaged_kernel", "packaged_original"


class KernelPackage:
    def __init__(self, folder: Path) -> None:
        index = json.loads((folder / INDEX_FILE).read_text(encoding="utf-8"))
        # One package may be imported twice, as by pip's name and by Hugging Face's loader.
        namespace = index["id"]
        while namespace in dir(torch.ops):
            namespace += "_"
        self._library = torch.library.Library(namespace, "DEF")
        self._name, self._judged_with = folder.name, index["judged_with"]
        self.ops = getattr(torch.ops, namespace)
        places = {name: folder / "kernels" / name for name in index["kernels"]}
        self.kernels = {n: Kernel(at, read_spec(at), self._library) for n, at in places.items()}

    def apply(self, model: M, to: type[nn.Module] | None = None) -> M:
        """Put the kernels into `model`, and return it. Its `state_dict` stays as it was.

        They go into the modules that have the judged code, weights and settings. With `to`, they
        go into that class's modules, whose `forward` you vouch for.
        """
        self.remove(model)
        self._warn_of_versions()
        for kernel in self.kernels.values():
            kernel.instances.clear()
            if reason := kernel.unusable():
                say_once(kernel.spec.name, reason)
                continue
            placement = Placement(kernel, model, to)
            placement.attach()
            if not placement.modules and not placement.functions:
                message = f"{kernel.spec.name} found nothing to replace in {type(model).__name__}."
                warnings.warn(message, FallbackWarning, stacklevel=2)
        return model

    def remove(self, model: M) -> M:
        """Undo `apply`."""
        for kernel in self.kernels.values():
            detach(kernel, model)
        return model

    def new(self, name: str | None = None) -> nn.Module:
        """A new `Model` of a kernel's problem, on the judged device, with the kernel in it."""
        if name is None and len(self.kernels) > 1:
            raise ValueError(f"Name one of the kernels: {', '.join(self.kernels)}.")
        kernel = self.kernels[name or next(iter(self.kernels))]
        model = kernel.instances.original().to(kernel.spec.target)
        if reason := kernel.unusable():
            say_once(kernel.spec.name, reason)
        else:
            _replace_forward(kernel, model)
        return model

    def _warn_of_versions(self) -> None:
        """A problem may import its layer, which is then whatever the library now makes of it."""
        for name, judged in self._judged_with.items():
            installed = next(
                (each.version for each in importlib.metadata.distributions(name=name)), None
            )
            if installed not in (judged, None):
                warnings.warn(
                    f"{self._name} was judged with {name} {judged}, and this is {installed}. "
                    f"`python -m {self._name}.test` shows whether they still agree.",
                    stacklevel=3,
                )


class Placement:
    """Where one kernel goes in one model."""

    def __init__(self, kernel: Kernel, model: nn.Module, to: type[nn.Module] | None = None) -> None:
        self._kernel = kernel
        self.functions = _globals_of(kernel)
        parts = () if kernel.spec.functions else model.modules()
        self.modules = [each for each in parts if _is_replaced_by(kernel, each, to)]

    def attach(self) -> None:
        kernel = self._kernel
        for names, name in self.functions:
            names[name] = _function_for(kernel, names[name])
        for module in self.modules:
            _replace_forward(kernel, module)


def detach(kernel: Kernel, model: nn.Module) -> None:
    for names, name in _globals_of(kernel):
        if getattr(names[name], _KERNEL, None) is kernel:
            names[name] = getattr(names[name], _ORIGINAL)
    for module in model.modules():
        if getattr(vars(module).get("forward"), _KERNEL, None) is kernel:
            del module.forward


def _globals_of(kernel: Kernel) -> list[tuple[dict[str, Any], str]]:
    places = [each.partition(":")[::2] for each in kernel.spec.functions]
    return [(vars(sys.modules[m]), n) for m, n in places if hasattr(sys.modules.get(m), n)]


def _function_for(kernel: Kernel, original: Callable[..., Any]) -> Callable[..., Any]:
    def function(*args: Any, **kwargs: Any) -> Any:
        result = kernel.call(None, args, kwargs)
        return original(*args, **kwargs) if result is NotImplemented else result

    vars(function).update({_KERNEL: kernel, _ORIGINAL: original})
    return function


def _replace_forward(kernel: Kernel, module: nn.Module) -> None:
    """As a bound method with no state of its own, so that a copy of the module works too."""

    def forward(self: nn.Module, *args: Any, **kwargs: Any) -> Any:
        result = kernel.call(self, args, kwargs)
        return type(self).forward(self, *args, **kwargs) if result is NotImplemented else result

    vars(forward).update(
        {_KERNEL: kernel, "__signature__": inspect.signature(type(module).forward)}
    )
    vars(module)["forward"] = types.MethodType(forward, module)
    # Now, since what is allocated during a CUDA graph's warm-up must not outlive it.
    if state := kernel.state_of(module):
        kernel.instances.get(*state)


def _is_replaced_by(kernel: Kernel, module: nn.Module, to: type[nn.Module] | None) -> bool:
    spec, kind = kernel.spec, type(module)
    if "forward" in vars(module):
        return False
    if to is not None:
        if kind is not to:
            return False
    elif spec.class_name not in (None, kind.__name__) or not _same_code(kind, kernel):
        return False
    parts: list[Any] = [module]
    for parent, name, part_kind in spec.parts:
        parts.append(parts[parent]._modules.get(name))
        if type(parts[-1]).__name__ != part_kind:
            return False
    for place, name, value in spec.attributes:
        # A class that the user vouches for may have other names for its settings.
        found = getattr(parts[place], name, value if to else NotImplemented)
        if name != LAYER_INDEX and (tuple(found) if isinstance(found, list) else found) != value:
            return False
    weights = [getattr(parts[place], name, None) for place, name, *_ in spec.weights]
    shapes = [getattr(each, "shape", None) for each in weights]
    known = set(map(id, weights))
    return shapes == [each[3] for each in spec.weights] and all(
        id(each) in known for each in module.parameters()
    )


def _same_code(kind: type[nn.Module], kernel: Kernel) -> bool:
    both = (kind.forward, kernel.sources.problem.Model.forward)
    ours, theirs = (getattr(inspect.unwrap(each), "__code__", None) for each in both)
    return bool(_operations(ours) == _operations(theirs))


def _operations(code: Any) -> Any:
    """The names, constants and operators in it, in their order."""
    if not isinstance(code, types.CodeType):
        return repr(code)
    return [
        each.opname if each.arg is None else _operations(each.argval)
        for each in dis.get_instructions(code)
        if each.opname.startswith(("LOAD_", "STORE_", "BINARY_", "COMPARE_", "UNARY_", "KW_"))
    ]

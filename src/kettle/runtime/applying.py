"""Putting a package's kernels into a model, and taking them out again."""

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

from .functions import is_general
from .kernel import KERNEL_MARK, FallbackWarning, Kernel, has_other_forward, say_once
from .spec import LAYER_INDEX, read_spec

M = TypeVar("M", bound=nn.Module)
INDEX_FILE = "kernels.json"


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
                message = f"{kernel.spec.name} found nothing to replace in {type(model).__name__}"
                why = "".join(f": {each}" for each in placement.differences[:1])
                warnings.warn(f"{message}{why}.", FallbackWarning, stacklevel=2)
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
        self.functions: list[tuple[dict[str, Any], str]] = []
        self.modules: list[nn.Module] = []
        self.differences: list[str] = []
        """How each function or module of the judged name differs, if it does."""
        for names, name in _globals_of(kernel, model):
            if what := kernel.judged.difference(names[name]):
                self.differences.append(f"{name} differs in its {what}")
            else:
                self.functions.append((names, name))
        for path, module in () if kernel.spec.functions else model.named_modules():
            name = type(module).__name__
            if not (type(module) is to if to else kernel.spec.class_name in (None, name)):
                continue
            if not (what := _difference(kernel, module, is_vouched_for=to is not None)):
                self.modules.append(module)
            elif to or kernel.spec.class_name or what not in ("submodules", "weights"):
                self.differences.append(f"{path or name} differs in its {what}")

    def attach(self) -> None:
        kernel = self._kernel
        for names, name in self.functions:
            names[name] = _function_for(kernel, names[name])
        for module in self.modules:
            _replace_forward(kernel, module)


def detach(kernel: Kernel, model: nn.Module) -> None:
    for names, name in _globals_of(kernel, model):
        if getattr(names[name], KERNEL_MARK, None) is kernel:
            names[name] = names[name].__wrapped__
    for module in model.modules():
        if getattr(vars(module).get("forward"), KERNEL_MARK, None) is kernel:
            del module.forward


def _globals_of(kernel: Kernel, model: nn.Module) -> list[tuple[dict[str, Any], str]]:
    """The script that was captured may now be imported, and so have a name of its own."""
    places = {each.partition(":")[::2] for each in kernel.spec.functions}
    for name in [name for home, name in places if home == "__main__"]:
        homes = {type(each).__module__ for each in model.modules()}
        places |= {(home, name) for home in homes if not is_general(home)}
    return [(vars(sys.modules[m]), n) for m, n in places if hasattr(sys.modules.get(m), n)]


def _function_for(kernel: Kernel, original: Callable[..., Any]) -> Callable[..., Any]:
    def function(*args: Any, **kwargs: Any) -> Any:
        result = kernel.call(None, args, kwargs)
        return original(*args, **kwargs) if result is NotImplemented else result

    vars(function).update({KERNEL_MARK: kernel, "__wrapped__": original})
    return function


def _replace_forward(kernel: Kernel, module: nn.Module) -> None:
    """As a bound method with no state of its own, so that a copy of the module works too."""

    def forward(self: nn.Module, *args: Any, **kwargs: Any) -> Any:
        result = kernel.call(self, args, kwargs)
        return type(self).forward(self, *args, **kwargs) if result is NotImplemented else result

    vars(forward).update(
        {KERNEL_MARK: kernel, "__signature__": inspect.signature(type(module).forward)}
    )
    vars(module)["forward"] = types.MethodType(forward, module)
    # Now, since what is allocated during a CUDA graph's warm-up must not outlive it.
    if parts := kernel.parts_of(module):
        kernel.instances.get(*kernel.state_of(parts))


def _difference(kernel: Kernel, module: nn.Module, is_vouched_for: bool) -> str | None:
    """What keeps the kernel out of the module, if anything does."""
    spec = kernel.spec
    if has_other_forward(module):
        return "forward, which has been replaced"
    if (parts := kernel.parts_of(module)) is None:
        return "submodules"
    weights = [getattr(parts[place], name, None) for place, name, *_ in spec.weights]
    shapes = [getattr(each, "shape", None) for each in weights]
    known = set(map(id, weights))
    has_more = any(id(each) not in known for each in module.parameters())
    if has_more or shapes != [each[3] for each in spec.weights]:
        return "weights"
    if spec.layer_part is not None and not hasattr(parts[spec.layer_part], LAYER_INDEX):
        return LAYER_INDEX
    setting = kernel.other_setting(parts)
    return setting if setting or is_vouched_for else kernel.judged.difference(module)

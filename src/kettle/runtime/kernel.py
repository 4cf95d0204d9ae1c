"""One kernel of a package, and the rule for when it runs."""

import functools
import json
import os
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd import forward_ad

from .calls import (
    ALIGNMENT_BYTES,
    CallForm,
    Tree,
    describe,
    most_elements,
    named_arguments,
    rebuild,
)
from .instances import CandidateInstances, with_weights
from .matching import JudgedCode
from .operators import define_operators
from .sources import KernelSources
from .spec import EVERYWHERE, LAYER_INDEX, KernelSpec, Spans

VERDICT_FILE = "verdict.json"
KERNEL_MARK = "packaged_kernel"
"""The attribute by which a function that stands in for the original names its kernel."""
_MOST_CHOICES = 4096
_NO_GAIN = ""
_OTHER_ARGUMENTS = "dtypes or arguments that were not judged"
_OTHER_WEIGHTS = "weights of a dtype, layout or device that was not judged"
_said: set[tuple[str, str]] = set()


class FallbackWarning(UserWarning):
    """The original code runs in place of a kernel."""


def say_once(kernel: str, reason: str, details: str = "") -> None:
    if (kernel, reason) not in _said:
        _said.add((kernel, reason))
        message = f"{kernel} falls back to the original for {reason}{details}."
        warnings.warn(message, FallbackWarning, stacklevel=2)


# As `torch.compiler.assume_constant_result`, which would take a second to import the compiler.
vars(say_once)["_dynamo_marked_constant"] = True


def has_other_forward(module: nn.Module) -> bool:
    """Not so one that holds its class's own, as it does after pickling with a kernel in it."""
    if "forward" not in module.__dict__:
        return False
    return getattr(module.forward, "__func__", None) is not type(module).forward


def _is_altered(part: nn.Module) -> bool:
    """Whether it does more than its class says, which a kernel around it would skip."""
    if part._forward_hooks or part._forward_pre_hooks:
        return True
    return has_other_forward(part) and not hasattr(part.forward, KERNEL_MARK)


def _is_watched() -> bool:
    """Whether something follows PyTorch's operators, and would not see what a kernel does."""
    return bool(
        torch._C._get_tracing_state()
        or torch._C._len_torch_dispatch_stack()
        or torch._C._are_functorch_transforms_active()
        or forward_ad._current_level >= 0
    )


class Kernel:
    """An eager call goes straight to the candidate. A traced one goes through an operator."""

    def __init__(self, folder: Path, spec: KernelSpec, library: torch.library.Library) -> None:
        self.folder = folder
        self.spec = spec
        self.eager, self.compiled = spec.eager, spec.compiled
        self.sources = KernelSources(folder, spec, library.ns)
        self.instances = CandidateInstances(spec, self.sources)
        self.calls = 0
        """How often the candidate has run."""
        self.sizes_served: set[int] = set()
        """The elements in the largest tensor of each call that it has taken lately."""
        self._choices: dict[Any, int | str] = {}
        self.operators = define_operators(spec, library, self.instances, self.answer)
        """For each form of call. None for one that holds an object."""

    @property
    def verdict(self) -> Any:
        return json.loads((self.folder / VERDICT_FILE).read_text(encoding="utf-8"))

    def forget_sizes(self) -> None:
        self._choices.clear()
        self.sizes_served.clear()

    def unusable(self) -> str | None:
        """Why it cannot run in this process, if it cannot."""
        if self.spec.target == "cuda" and not torch.cuda.is_available():
            return "a machine without a GPU"
        if self.spec.interpreted and os.environ.get("TRITON_INTERPRET") != "1":
            return "a process without TRITON_INTERPRET=1, since it was judged in the interpreter"
        try:
            self.sources.load()
        except Exception as error:
            return f"this machine, where it cannot be loaded ({type(error).__name__}: {error})"
        return None

    @functools.cached_property
    def judged(self) -> JudgedCode:
        if not self.spec.functions:
            return JudgedCode(self.instances.original().to("meta"))
        # A function's problem does nothing but call it.
        forward = self.sources.problem.Model.forward
        return JudgedCode(forward.__globals__[forward.__code__.co_names[0]])

    def parts_of(self, module: nn.Module | None) -> list[Any] | None:
        """It and its submodules. None if one is of another class than was judged."""
        parts: list[Any] = [module]
        for parent, name, kind in self.spec.parts:
            parts.append(parts[parent]._modules.get(name))
            if type(parts[-1]).__name__ != kind:
                return None
        return parts

    def state_of(self, parts: list[Any]) -> tuple[list[Tensor], int | None]:
        """The weights, and the layer's index."""
        holder = self.spec.layer_part
        weights = [getattr(parts[each[0]], each[1]) for each in self.spec.weights]
        return weights, None if holder is None else getattr(parts[holder], LAYER_INDEX)

    def other_setting(self, parts: list[Any]) -> str | None:
        """The name of one that differs. A class that the user vouches for may lack some."""
        for place, name, value in self.spec.attributes:
            found = getattr(parts[place], name, value)
            if (tuple(found) if isinstance(found, list) else found) != value:
                return name
        return None

    def call(self, module: nn.Module | None, args: Any, kwargs: dict[str, Any]) -> Any:
        """The kernel's result, or NotImplemented where the original is to run."""
        spec, tracing = self.spec, torch.compiler.is_compiling()
        if not (self.compiled if tracing else self.eager):
            return NotImplemented
        parts = self.parts_of(module)
        if parts is None or any([_is_altered(each) for each in parts[1:]]):
            return self._decline("a module with hooks inside, or with a part replaced")
        for part, mode in zip(parts, spec.modes, strict=False):
            if part is not None and part.training != mode:
                return self._decline("training mode" if part.training else "eval mode")
        if setting := self.other_setting(parts):
            return self._decline(f"another {setting} than was judged")
        if torch.is_autocast_enabled(spec.target):
            return self._decline("autocast")
        if not tracing and _is_watched():
            return self._decline("tracing, torch.func, forward gradients or a dispatch mode")
        weights, layer = self.state_of(parts)
        values = named_arguments(spec.parameters, spec.defaults, args, kwargs)
        tensors: list[Tensor] = []
        numbers: list[int] = []
        tree = describe(values, tensors, numbers, layer)
        learns = torch.is_grad_enabled() and any([t.requires_grad for t in tensors + weights])
        if learns and (tracing or not spec.gradients):
            return self._decline("a call that needs gradients", "; use torch.no_grad()")
        if tracing:
            return self._trace(tree, tensors, numbers, weights, layer)
        form = self._form(tree, tensors, numbers, self.eager)
        if form is None or (candidate := self._candidate(tensors, weights, layer)) is None:
            return NotImplemented
        return self._run(candidate, form, values, weights if learns else None)

    def answer(self, values: dict[str, Any], weights: list[Tensor], layer: int | None) -> Any:
        """As `call`, for an operator."""
        tensors: list[Tensor] = []
        numbers: list[int] = []
        form = self._form(describe(values, tensors, numbers), tensors, numbers, EVERYWHERE)
        if form is None or (candidate := self._candidate(tensors, weights, layer)) is None:
            return NotImplemented
        return self._run(candidate, form, values)

    def _decline(self, reason: str, details: str = "") -> Any:
        if reason != _NO_GAIN:
            say_once(self.spec.name, reason, details)
        return NotImplemented

    def _choose(
        self, tree: Tree, tensors: list[Tensor], numbers: list[int], spans: Spans
    ) -> int | str:
        """The index of the call's form, or the reason why it has none."""
        elements = most_elements(tensors)
        if not any([least <= elements and (end is None or elements < end) for least, end in spans]):
            return _NO_GAIN
        if not all([each.device.type == self.spec.target for each in tensors]):
            return "a device that was not judged"
        reason = _OTHER_ARGUMENTS
        for number, form in enumerate(self.spec.forms):
            if form.tree == tree and form.has_layouts(tensors):
                if form.has_sizes(tensors, numbers):
                    return number
                reason = "sizes that were not judged"
            elif form.tree == tree and reason == _OTHER_ARGUMENTS:
                reason = "a memory layout that was not judged"
        return reason

    def _form(
        self, tree: Tree, tensors: list[Tensor], numbers: list[int], spans: Spans
    ) -> CallForm | None:
        """As `_choose`, for real tensors, and remembered."""
        if any([t.is_conj() or t.is_neg() for t in tensors]):
            self._decline("a view whose conjugate or negation is not yet in its memory")
            return None
        seen = [(t.shape, t.stride(), t.device, t.data_ptr() % ALIGNMENT_BYTES) for t in tensors]
        key = (tree, spans, *numbers, *seen)
        if (chosen := self._choices.get(key)) is None:
            chosen = self._choose(tree, tensors, numbers, spans)
            if isinstance(chosen, int):
                needs = zip(self.spec.forms[chosen].aligned, seen, strict=True)
                if any(needed and offset for needed, (*_, offset) in needs):
                    chosen = f"a tensor that is not aligned to {ALIGNMENT_BYTES} bytes"
            if len(self._choices) == _MOST_CHOICES:
                self.forget_sizes()
            if isinstance(chosen, int):
                self.sizes_served.add(most_elements(tensors))
            else:
                shown = (f"{str(t.dtype).removeprefix('torch.')}{list(t.shape)}" for t in tensors)
                self._decline(chosen, f": {', '.join(shown)}")
            self._choices[key] = chosen
        return None if isinstance(chosen, str) else self.spec.forms[chosen]

    def _candidate(
        self, tensors: list[Tensor], weights: list[Tensor], layer: int | None
    ) -> nn.Module | None:
        if self.spec.target == "cuda":
            gpu = torch.cuda.current_device()
            if any([each.get_device() not in (gpu, -1) for each in tensors + weights[:1]]):
                self._decline("tensors that are not on the current GPU")
                return None
            if not self.spec.any_stream and torch._C._cuda_getCurrentRawStream(gpu):
                why = ": it waits for the GPU, or does not launch on the current stream"
                self._decline("CUDA graphs and side streams", why)
                return None
        if (candidate := self.instances.get(weights, layer)) is None:
            self._decline(_OTHER_WEIGHTS)
        return candidate

    def _run(
        self,
        candidate: nn.Module,
        form: CallForm,
        values: dict[str, Any],
        learning: list[Tensor] | None = None,
    ) -> Any:
        """`learning` are the module's own weights, if gradients are to reach them."""
        self.calls += 1
        model: Callable[..., Any] = candidate
        if learning is not None:
            model = with_weights(candidate, {s[1]: learning[s[0]] for s in self.spec.slots})
        if id(form) in (started := vars(candidate).setdefault("_forms_called", set())):
            return form.invoke(model, values)
        # A candidate may build its extension when it is first called.
        with self.sources.supplying():
            started.add(id(form))
            return form.invoke(model, values)

    def _trace(
        self,
        tree: Tree,
        tensors: list[Tensor],
        numbers: list[int],
        weights: list[Tensor],
        layer: int | None,
    ) -> Any:
        number = self._choose(tree, tensors, numbers, self.compiled)
        if isinstance(number, str):
            objects = ", or an object such as a cache, which no operator can take"
            return self._decline(number, objects if number == _OTHER_ARGUMENTS else "")
        result, operator = self.spec.forms[number].result, self.operators[number]
        if result is None:
            return self._decline("torch.compile, since the call cannot be an operator")
        if not self.instances.fit(weights):
            return self._decline(_OTHER_WEIGHTS)
        found = operator(*tensors, *numbers, weights, layer)
        outputs = [] if found is None else [found] if isinstance(found, Tensor) else list(found)
        return rebuild(result, outputs, [])

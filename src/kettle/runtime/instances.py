"""For each module that a kernel replaces, a candidate that has the module's weights."""

import contextlib
import weakref
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.utils._python_dispatch import _disable_current_modes

from .constructing import construct, has_loading_code, shaped_like
from .sources import KernelSources
from .spec import LAYER_INDEX, KernelSpec


def dtype_named(name: str) -> torch.dtype:
    dtype: torch.dtype = getattr(torch, name.removeprefix("torch."))
    return dtype


def member(model: nn.Module, path: str) -> Any:
    parent, _, name = path.rpartition(".")
    return getattr(model.get_submodule(parent), name)


def with_weights(model: nn.Module, weights: dict[str, Tensor]) -> Callable[..., Any]:
    call = torch.func.functional_call
    return lambda *args, **kwargs: call(model, weights, args, kwargs, tie_weights=False)


class _Held(NamedTuple):
    stamp: list[int]
    candidate: nn.Module
    weights: list[Tensor]
    """While these live, no other tensor can come to have their addresses."""


class CandidateInstances:
    """An instance lasts as long as its module's first weight, and is made anew when one changes."""

    def __init__(self, spec: KernelSpec, sources: KernelSources) -> None:
        self._spec = spec
        self._sources = sources
        self._held: dict[tuple[int, int | None], _Held] = {}

    def clear(self) -> None:
        self._held.clear()

    def get(self, weights: Sequence[Tensor], layer: int | None) -> nn.Module | None:
        """None for weights of another type, shape, layout or device than was judged."""
        key = (id(weights[0]) if weights else 0, layer)
        stamp = [each.data_ptr() for each in weights]
        if not self._spec.gradients:
            stamp += [each._version for each in weights if not each.is_inference()]
        held = self._held.get(key)
        if held is not None and held.stamp == stamp:
            return held.candidate
        if not self.fit(weights):
            return None
        if held is None and weights:
            weakref.finalize(weights[0], self._held.pop, key, None)
        detached = [each.detach() for each in weights]
        self._held[key] = held = _Held(stamp, self._make(detached, layer), detached)
        return held.candidate

    def fit(self, weights: Sequence[Tensor]) -> bool:
        judged = self._spec.weights
        for weight, (_, _, dtype, shape, device) in zip(weights, judged, strict=True):
            if type(weight).__name__ not in ("Parameter", "Tensor", "FakeTensor"):
                return False
            if str(weight.dtype) != dtype or weight.shape != shape or weight.device.type != device:
                return False
            if not weight.is_contiguous():
                return False
        return True

    def original(self, layer: int | None = None) -> nn.Module:
        """A new one of the problem's models, as it was judged, but on the host."""
        with self._constructing():
            model = self._sources.problem.Model(*self._sources.init_inputs())
            return self._readied(model, layer)

    def _make(self, weights: list[Tensor], layer: int | None) -> nn.Module:
        spec, sources = self._spec, self._sources
        values = [
            weights[index].T if turned else weights[index] for index, *_, turned in spec.slots
        ]
        slots = list(zip(spec.slots, values, strict=True))
        by_place = {place: value for (_, _, place, _), value in slots if place is not None}

        def make() -> object:
            return sources.candidate.ModelNew(*sources.init_inputs())

        with self._constructing():
            assert sources.candidate
            try:
                with torch.device(spec.target):
                    model = construct(make, by_place)[0]
            except (RuntimeError, TypeError):
                # It uses NumPy, a CPU generator or the like.
                model = construct(make, by_place)[0]
            kept = [(name, value) for (_, name, _, _), value in slots if name]
            for name, value in [] if spec.keeps_edits else kept:
                member(model, name).copy_(shaped_like(member(model, name), value))
            self._readied(model.to(spec.target), layer).requires_grad_(False)
            if has_loading_code(model) and not spec.keeps_edits:
                with contextlib.suppress(Exception):
                    copies = zip(spec.weight_names, map(torch.clone, weights), strict=True)
                    model.load_state_dict(dict(copies), strict=False)
            for name, value in kept:
                _share(member(model, name), value)
        return model

    def _readied(self, model: nn.Module, layer: int | None) -> nn.Module:
        if (dtype := dtype_named(self._spec.dtype)) is not torch.float32:
            model._apply(lambda t: t.to(dtype) if t.is_floating_point() and t.itemsize > 1 else t)
        for part in model.modules():
            if layer is not None and LAYER_INDEX in vars(part):
                setattr(part, LAYER_INDEX, layer)
        return model if self._spec.training else model.eval()

    def _constructing(self) -> contextlib.ExitStack:
        """Whatever mode the caller is in, and without using up its random numbers."""
        stack = contextlib.ExitStack()
        on_gpu = self._spec.target == "cuda" and torch.cuda.is_available()
        for context in (
            self._sources.supplying(),
            _disable_current_modes(),
            torch.random.fork_rng([torch.cuda.current_device()] if on_gpu else []),
            torch.inference_mode(False),
            torch.no_grad(),
        ):
            stack.enter_context(context)
        return stack


def _share(own: Tensor, weight: Tensor) -> None:
    """A tensor that only repeats a weight gives up its memory, and uses the weight's."""
    mine, theirs = ((each.dtype, each.device, each.shape, each.stride()) for each in (own, weight))
    if mine == theirs and torch.equal(
        *(each.flatten().view(torch.uint8) for each in (own, weight))
    ):
        own.data = weight

"""Sorting a problem's calls into forms, with the sizes and the outputs of each."""

import contextlib
import inspect
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn
from torch._subclasses.fake_tensor import FakeTensorMode

from kettle.judge.dtypes import same_bits
from kettle.package.domain import region_of, shape_rule, sizes_between
from kettle.package.resizing import Shapes, resized
from kettle.problems.nested import Keyword, call_with, input_tensors, map_inputs
from kettle.runtime import calls
from kettle.runtime.calls import CallForm, OutputSpec, Region

Draw = Callable[[], list[Any]]
SIMPLE = (bool, int, float, str, type(None))


def is_simple(value: object) -> bool:
    items = value if type(value) is tuple else [value]
    return all(type(each) in SIMPLE for each in items)


def order_of(tensor: Tensor) -> tuple[int, ...]:
    return tuple(sorted(range(tensor.dim()), key=lambda dim: -tensor.stride()[dim]))


def copied(inputs: Any) -> Any:
    """With tensors of the same strides, gaps and all."""

    def copy(tensor: Tensor) -> Tensor:
        place = (tensor.storage_offset(), tensor.shape, tensor.stride())
        return tensor.new_empty(0).set_(tensor.untyped_storage().clone(), *place)

    return map_inputs(copy, [inputs])[0]


class Signature:
    """Of the reference's `forward`."""

    def __init__(self, model: nn.Module, layer: int | None) -> None:
        found = inspect.signature(model.forward).parameters.values()
        self.parameters = tuple(p.name for p in found if p.kind <= p.POSITIONAL_OR_KEYWORD)
        self.defaults = tuple((p.name, p.default) for p in found if is_simple(p.default))
        self.layer = layer

    def passed(self, inputs: list[Any]) -> dict[str, Any]:
        def named(*args: Any, **kwargs: Any) -> dict[str, Any]:
            return calls.named_arguments(self.parameters, (), args, kwargs)

        return dict(call_with(named, inputs))

    def describe(self, inputs: list[Any]) -> tuple[calls.Tree, list[Tensor], list[int]]:
        tensors: list[Tensor] = []
        numbers: list[int] = []
        values = dict(self.defaults) | self.passed(inputs)
        return calls.describe(values, tensors, numbers, self.layer), tensors, numbers


class SampledCall:
    """One call of the reference. It keeps no values, and can draw them again."""

    def __init__(
        self,
        draw: Draw,
        model: nn.Module,
        signature: Signature,
        workload: str | None,
        model_sizes: tuple[int, ...],
    ) -> None:
        self.draw, self.workload, self.model_sizes = draw, workload, model_sizes
        inputs = draw()
        self.passed = tuple(signature.passed(inputs))
        self.by_name = any(isinstance(each, Keyword) for each in inputs)
        self.tree, tensors, self.numbers = signature.describe(inputs)
        self.tensors = [_without_values(each) for each in tensors]
        self.aligned = [each.data_ptr() % calls.ALIGNMENT_BYTES == 0 for each in tensors]
        paths = {
            id(each): (n, path) for n, (path, each) in enumerate(input_tensors(inputs).items())
        }
        self.places = [paths[id(each)][0] for each in tensors]
        self.in_object = ["." in paths[id(each)][1] for each in tensors]
        before = [(each._version, each.clone()) for each in tensors]
        outputs: list[Tensor] = []
        numbers: list[int] = []
        self.result = calls.describe(call_with(model, inputs), outputs, numbers)
        self.outputs = [_without_values(each) for each in outputs]
        self.is_operator = bool(tensors) and not numbers and not _has_object(self.tree, self.result)
        self.changed = {
            n
            for n, (each, (version, old)) in enumerate(zip(tensors, before, strict=True))
            if each._version != version or not same_bits(each, old)
        }

    @property
    def elements(self) -> int:
        return calls.most_elements(self.tensors)


def _without_values(tensor: Tensor) -> Tensor:
    return torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device="meta")


def _has_object(*trees: Any) -> bool:
    return any(
        isinstance(tree, tuple) and (tree[:1] == ("object",) or _has_object(*tree))
        for tree in trees
    )


@dataclass
class FormSurvey:
    form: CallForm
    usual: list[SampledCall]
    """One for each workload, at its usual sizes."""
    others: list[SampledCall] = field(default_factory=list)
    further: list[tuple[SampledCall, Shapes]] = field(default_factory=list)
    """Calls at sizes between the workloads, which the judge has yet to see."""
    can_widen: bool = False

    def takes(self, call: SampledCall) -> bool:
        same = (call.tree, call.passed) == (self.form.tree, self.form.passed)
        return same and self.form.has_layouts(call.tensors)

    def find_further(self, model: nn.Module, signature: Signature) -> None:
        owners = self._owners()
        cached = {
            n for n, owner in enumerate(owners) if owner and self.usual[0].in_object[owner[0]]
        }
        vectors = [self._sizes(each) for each in self.usual]
        for number, sizes in sizes_between(vectors, cached):
            base, changes = self.usual[number], dict[int, list[int]]()
            for owner, old, new in zip(owners, vectors[number], sizes, strict=True):
                if owner and old != new:
                    changes.setdefault(owner[0], list(base.tensors[owner[0]].shape))[owner[1]] = new
            orders = self.form.orders
            shapes = [(base.places[n], shape, orders[n] or ()) for n, shape in changes.items()]
            call = None
            # The reference may refuse sizes that nobody promised it.
            with contextlib.suppress(Exception):
                draw = _resized(base.draw, shapes)
                call = SampledCall(draw, model, signature, base.workload, base.model_sizes)
            if call is None or not self.takes(call) or self._sizes(call) != sizes:
                self.further.clear()
                return
            self.further.append((call, shapes))
        self.can_widen = True

    def finished(self, reference: nn.Module, candidate: nn.Module) -> tuple[CallForm, CallForm]:
        """For the workloads alone, and for all that lies between them."""
        every = [*self.usual, *self.others, *(call for call, _ in self.further)]
        form = self.form._replace(
            aligned=tuple(map(all, zip(*(each.aligned for each in every), strict=True))),
            changed=tuple(sorted({n for each in every for n in each.changed})),
            regions=tuple(
                self._region([first, *(c for c in self.others if c.workload == first.workload)])
                for first in self.usual
            ),
        )
        first = every[0]
        produced = calls.held_tensors(call_with(candidate, first.draw()))
        if all(each.is_operator and each.result == first.result for each in every):
            vectors, models = [self._sizes(c) for c in every], [c.model_sizes for c in every]
            outputs = tuple(
                OutputSpec(
                    str(output.dtype),
                    order_of(output),
                    shape_rule([each.outputs[n].shape for each in every], vectors, models),
                )
                for n, output in enumerate(produced)
            )
            if all(each.shape is not None for each in outputs) or _is_traceable(reference, first):
                form = form._replace(result=first.result, outputs=outputs)
        return form, form._replace(regions=(self._region(every),)) if self.can_widen else form

    def _region(self, among: list[SampledCall]) -> Region:
        vectors, models = [self._sizes(c) for c in among], [c.model_sizes for c in among]
        return region_of(vectors, models, max(each.elements for each in among))

    def _sizes(self, call: SampledCall) -> list[int]:
        return self.form.sizes(call.tensors, call.numbers)

    def _owners(self) -> list[tuple[int, int] | None]:
        """For each size, its tensor and dimension. None for a stride or an integer."""
        owners: list[tuple[int, int] | None] = []
        for n, (tensor, order) in enumerate(
            zip(self.usual[0].tensors, self.form.orders, strict=True)
        ):
            owners += [(n, dim) for dim in range(tensor.dim())]
            owners += [None] * (tensor.dim() if order is None else 0)
        return owners + [None] * self.form.integers


def _resized(draw: Draw, shapes: Shapes) -> Draw:
    return lambda: resized(draw(), shapes)


def _is_traceable(reference: nn.Module, call: SampledCall) -> bool:
    inputs = call.draw()
    with contextlib.suppress(Exception), FakeTensorMode(allow_non_fake_inputs=True):
        call_with(reference, inputs)
        return True
    return False


def sort_into_forms(usual: list[SampledCall], others: list[SampledCall]) -> list[FormSurvey]:
    """A dimension of 1 fits any layout, so the calls with the fewest of those set the layouts."""
    surveys: list[FormSurvey] = []
    for call in sorted(usual, key=lambda c: sum(t.shape.count(1) for t in c.tensors)):
        if survey := next((each for each in surveys if each.takes(call)), None):
            survey.usual.append(call)
            continue
        orders = [order_of(each) for each in call.tensors]
        pairs = zip(call.tensors, orders, strict=True)
        dense = tuple(order if calls.has_order(t, order) else None for t, order in pairs)
        form = CallForm(call.tree, call.passed, call.by_name, len(call.numbers), dense, ())
        surveys.append(FormSurvey(form, [call]))
    for call in others:
        for survey in surveys:
            if survey.takes(call) and any(call.workload == each.workload for each in survey.usual):
                survey.others.append(call)
    return surveys

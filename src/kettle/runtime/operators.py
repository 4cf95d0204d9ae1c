"""A kernel as `torch.library` operators: one for each form of call."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from .calls import CallForm, has_order, held_tensors, rebuild
from .instances import CandidateInstances, dtype_named, with_weights
from .spec import KernelSpec

Answer = Callable[[dict[str, Any], list[Tensor], int | None], Any]
"""The kernel's result for the arguments, the weights and the layer's index, or NotImplemented."""

# The strides that an operator is traced with are the ones that it must get.
_KEEP_STRIDES = getattr(torch.Tag, "needs_exact_strides", torch.Tag.needs_fixed_stride_order)


def define_operators(
    spec: KernelSpec, library: torch.library.Library, instances: CandidateInstances, answer: Answer
) -> tuple[Any, ...]:
    original = functools.cache(lambda layer: instances.original(layer).to("meta"))
    operators: list[Any] = []
    for form in spec.forms:
        if form.result is None:
            operators.append(None)
            continue
        earlier = len(list(filter(None, operators)))
        name = f"{spec.name}_{earlier + 1}" if earlier else spec.name
        body = _OperatorBody(form, spec.weight_names, answer, original)
        # `custom_op` would cost each call some 30 µs more.
        library.define(name + _schema(form), tags=(_KEEP_STRIDES,))
        library.impl(name, body.real, "CompositeExplicitAutograd")
        torch.library.register_fake(f"{library.ns}::{name}", body.fake, lib=library)
        operators.append(getattr(getattr(torch.ops, library.ns), name).default)
    return tuple(operators)


def _schema(form: CallForm) -> str:
    arguments = [
        *(f"Tensor{f'(a{n}!)' if n in form.changed else ''} t{n}" for n in range(len(form.orders))),
        *(f"SymInt n{n}" for n in range(form.integers)),
        *("Tensor[] weights", "int? layer"),
    ]
    return f"({', '.join(arguments)}) -> ({', '.join(['Tensor'] * len(form.outputs))})"


class _OperatorBody:
    def __init__(
        self,
        form: CallForm,
        weight_names: Sequence[str],
        answer: Answer,
        original: Callable[[int | None], nn.Module],
    ) -> None:
        self._form = form
        self._weight_names = weight_names
        self._answer = answer
        self._original = original

    def real(self, *given: Any) -> Any:
        """An operator must answer every call, so it falls back to the problem's own model."""
        tensors, numbers, weights, layer = self._split(given)
        values = rebuild(self._form.tree, list(tensors), numbers)
        if (result := self._answer(values, weights, layer)) is NotImplemented:
            result = self._by_original(values, weights, layer)
        outputs = []
        taken = {each.untyped_storage().data_ptr() for each in tensors + weights}
        for output, spec in zip(held_tensors(result), self._form.outputs, strict=True):
            address = output.untyped_storage().data_ptr()
            if address in taken or output.storage_offset() or not has_order(output, spec.order):
                output = _empty(output.shape, spec.order, output.dtype, output).copy_(output)
            taken.add(address)
            outputs.append(output)
        return _returned(outputs)

    def fake(self, *given: Any) -> Any:
        tensors, numbers, weights, layer = self._split(given)
        specs, sizes = self._form.outputs, self._form.sizes(tensors, numbers)
        shapes: list[Sequence[int]]
        if any(each.shape is None for each in specs):
            # Copies, since the original may change its inputs.
            values = rebuild(self._form.tree, [each.clone() for each in tensors], numbers)
            shapes = [t.shape for t in held_tensors(self._by_original(values, weights, layer))]
        else:
            shapes = [[sizes[n] if how == "as" else n for how, n in s.shape or ()] for s in specs]
        pairs = zip(shapes, specs, strict=True)
        return _returned([_empty(n, s.order, dtype_named(s.dtype), tensors[0]) for n, s in pairs])

    def _split(self, given: Sequence[Any]) -> tuple[list[Tensor], list[int], list[Tensor], Any]:
        count = len(self._form.orders)
        return list(given[:count]), list(given[count:-2]), list(given[-2]), given[-1]

    def _by_original(self, values: dict[str, Any], weights: list[Tensor], layer: int | None) -> Any:
        named = dict(zip(self._weight_names, weights, strict=True))
        with torch.no_grad():
            return self._form.invoke(with_weights(self._original(layer), named), values)


def _empty(shape: Sequence[int], order: Sequence[int], dtype: torch.dtype, near: Tensor) -> Tensor:
    return torch.empty_permuted(list(shape), list(order), dtype=dtype, device=near.device)


def _returned(outputs: list[Tensor]) -> Any:
    return outputs[0] if len(outputs) == 1 else tuple(outputs) or None

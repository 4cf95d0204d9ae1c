"""The tests that every package carries. They need only torch and `unittest`."""

import contextlib
import copy
import os
import unittest
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor, nn

from .applying import KernelPackage, detach
from .calls import CallForm, describe, held_tensors, named_arguments
from .examples import EXAMPLES_FILE, load_examples
from .kernel import FallbackWarning, Kernel
from .spec import EVERYWHERE


def relative_error(got: Tensor, expected: Tensor) -> float:
    """The rms of the error over that of the expected values."""
    wide = (
        torch.promote_types(torch.float32, expected.dtype)
        if expected.itemsize > 1
        else torch.float32
    )
    got, expected = got.detach().to(wide), expected.detach().to(wide)
    same = (got == expected) | (got.isnan() & expected.isnan())
    error = torch.where(same, 0, got - expected).abs().double().norm()
    size = expected.abs().nan_to_num(0, 0).double().norm()
    return float((error / size).nan_to_num(float("inf"))) if error else 0.0


def replay_of(run: Callable[[], Any], tensors: list[Tensor]) -> Any:
    """What a CUDA graph gives that was captured while the inputs held other values."""
    kept = [each.clone() for each in tensors]
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    writable = [all(each.stride()) for each in tensors]
    for each, may_write in zip(tensors, writable, strict=True):
        if may_write and each.is_floating_point() and each.itemsize > 1:
            each.mul_(0.5)
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        run()
    torch.cuda.synchronize()
    with torch.cuda.graph(graph, stream=stream):
        result = run()
    torch.cuda.synchronize()
    for each, value, may_write in zip(tensors, kept, writable, strict=True):
        if may_write:
            each.copy_(value)
    graph.replay()
    torch.cuda.synchronize()
    return result


def redraw_constants(model: nn.Module) -> None:
    """A weight of ones or zeros would hide a kernel that does not get it."""
    for weight in model.parameters():
        if weight.is_floating_point() and weight.itemsize > 1 and weight.numel():
            first = weight.flatten()[0]
            if not (weight == first).all():
                continue
            if weight.dim() > 1:
                weight.normal_(0, weight[0].numel() ** -0.5)
            else:
                weight.uniform_(0.5, 1.5).mul_(float(first != 0) or 0.1)


class KernelChecks(unittest.TestCase):
    package: KernelPackage
    kernel: Kernel

    def setUp(self) -> None:
        kernel = self.kernel
        if kernel.spec.interpreted:
            os.environ["TRITON_INTERPRET"] = "1"
        self.assertIsNone(kernel.unusable())
        self.enterContext(torch.no_grad())
        self.enterContext(warnings.catch_warnings())
        warnings.simplefilter("error", FallbackWarning)
        self.addCleanup(vars(kernel).update, eager=kernel.eager, compiled=kernel.compiled)
        kernel.eager = kernel.compiled = EVERYWHERE
        torch.manual_seed(0)
        self.model = self.package.new(kernel.spec.name)
        redraw_constants(self.model)
        kernel.instances.clear()
        self.original = copy.deepcopy(self.model)
        detach(kernel, self.original)

    def test_it_agrees_with_the_original(self) -> None:
        for form, values, again in self._examples():
            with self._running_the_kernel():
                self._assert_agrees(form, self._seeded(form, self.model, values), values, again)

    def test_the_state_dict_is_as_it_was(self) -> None:
        for form, values, _ in self._examples():
            form.invoke(self.model, values)
        before, after = self.original.state_dict(), self.model.state_dict()
        torch.testing.assert_close(after, before, rtol=0, atol=0, equal_nan=True)

    def test_its_operators_pass_opcheck(self) -> None:
        weights, layer = self.kernel.state_of(self.kernel.parts_of(self.model) or [])
        for form, values, _ in self._examples(operators=True):
            tensors: list[Tensor] = []
            numbers: list[int] = []
            describe(values, tensors, numbers)
            operator = self.kernel.operators[self.kernel.spec.forms.index(form)]
            arguments = (*tensors, *numbers, [each.detach() for each in weights], layer)
            # It makes copies, which need not keep the layouts that were judged.
            warnings.simplefilter("ignore", FallbackWarning)
            outputs = [t for t in held_tensors(operator(*copy.deepcopy(arguments))) if t.numel()]
            size = max((float(t.float().abs().nan_to_num(0, 0).max()) for t in outputs), default=0)
            torch.library.opcheck(
                operator, arguments, rtol=0, atol=self.kernel.spec.tolerance * size
            )

    def test_it_compiles_as_one_graph(self) -> None:
        for form, values, again in self._examples(operators=True):
            torch.compiler.reset()
            compiled = torch.compile(self.model, fullgraph=True, backend="aot_eager")
            with self._running_the_kernel():
                self._assert_agrees(form, self._seeded(form, compiled, values), values, again)

    def test_it_replays_in_a_cuda_graph(self) -> None:
        if self.kernel.spec.target != "cuda" or not self.kernel.spec.any_stream:
            self.skipTest("it does not run in CUDA graphs")
        for form, values, again in self._examples(operators=True):
            with self._running_the_kernel():
                got = replay_of(lambda: form.invoke(self.model, values), held_tensors(values))  # noqa: B023
            self._assert_agrees(form, got, values, again)

    def test_it_has_the_gradients_of_the_original(self) -> None:
        if not self.kernel.spec.gradients:
            self.skipTest("it leaves gradients to the original")
        for form, *both in self._examples():
            found = []
            for model, values in zip((self.model, self.original), both, strict=True):
                inputs = [t.requires_grad_() for t in held_tensors(values) if t.is_floating_point()]
                sources = [each for each in (*inputs, *model.parameters()) if each.requires_grad]
                with torch.enable_grad():
                    ends = [t for t in held_tensors(form.invoke(model, values)) if t.requires_grad]
                    torch.manual_seed(0)
                    arriving = [torch.randn(each.shape).to(each) for each in ends]
                found.append(torch.autograd.grad(ends, sources, arriving, materialize_grads=True))
            self._assert_close(*found)

    def _examples(self, operators: bool = False) -> list[tuple[CallForm, Any, Any]]:
        """A call of each form, twice over."""
        kernel, spec = self.kernel, self.kernel.spec
        path, problem = kernel.folder / EXAMPLES_FILE, kernel.sources.problem
        both = [load_examples(path, problem, spec.target) for _ in range(2)]
        found = [
            (form, *(named_arguments((), spec.defaults, (), each) for each in pair))
            for form, *pair in zip(spec.forms, *both, strict=True)
            if form.result is not None or not operators
        ]
        if not found:
            self.skipTest("none of its calls can be an operator")
        return found  # type: ignore[return-value]

    @contextlib.contextmanager
    def _running_the_kernel(self) -> Iterator[None]:
        before = self.kernel.calls
        yield
        self.assertGreater(self.kernel.calls, before, "the kernel did not run")

    def _seeded(self, form: CallForm, model: Callable[..., Any], values: Any) -> Any:
        torch.manual_seed(0)
        return form.invoke(model, values)

    def _assert_agrees(self, form: CallForm, got: Any, values: Any, again: Any) -> None:
        expected = self._seeded(form, self.original, again)
        if callable(check := getattr(self.kernel.sources.problem, "check_output", None)):
            answer = form.invoke(lambda *a, **k: check(got, expected, *a, **k), again)
            self.assertTrue(answer is None or answer, "the problem's check_output refuses it")
        else:
            self._assert_close(got, expected)
        self._assert_close(values, again)

    def _assert_close(self, got: Any, expected: Any) -> None:
        for ours, theirs in zip(held_tensors(got), held_tensors(expected), strict=True):
            self.assertEqual((ours.shape, ours.dtype), (theirs.shape, theirs.dtype))
            self.assertLessEqual(relative_error(ours, theirs), self.kernel.spec.tolerance)


def checks_of(package: KernelPackage) -> dict[str, type[KernelChecks]]:
    return {
        f"Test_{name}": type(
            f"Test_{name}", (KernelChecks,), {"package": package, "kernel": kernel}
        )
        for name, kernel in package.kernels.items()
    }

"""The problem's `Model` on the device: its weights, its behaviour, and what it gives."""

import contextlib
import copy
import functools
import math
import signal
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from kettle.judge import device_lock
from kettle.judge.compare import TOLERANCES
from kettle.judge.dtypes import PRECISION_BITS, is_wide_float, precision_name, same_bits
from kettle.judge.options import JudgeOptions
from kettle.judge.referee.perturbations import Census, FilledEmpties, Widened
from kettle.judge.referee.trials import Trial
from kettle.judge.referee.values import same_layout_copy, varied
from kettle.judge.step import Arguments, Leaves, leaves_of, state_of, take_step
from kettle.judge.watcher import OperatorWatcher
from kettle.judge.weights import WeightSource, WeightSpec, convert_floats, make_ready
from kettle.problems.loading import DTYPES, Problem, describe, problem_code, tensors_of
from kettle.problems.nested import input_leaves, input_tensors, map_inputs
from kettle.problems.seeding import seed_everything
from kettle.problems.sizes import Sizes, derive_seed
from kettle.record.errors import StatusError
from kettle.record.verdict import Status
from kettle.targets.base import Target

REFERENCE_TIMEOUT_S = 600
_FP32_EPS = torch.finfo(torch.float32).eps


@dataclass(eq=False)
class Weights:
    spec: WeightSpec
    model: torch.nn.Module


@dataclass(frozen=True)
class Answer:
    leaves: Leaves
    """The outputs, and the inputs at `state_paths` as the call left them."""
    state_paths: tuple[str, ...]
    may_change: list[Tensor]
    """The inputs that the call writes to."""
    result: object


@dataclass(eq=False)
class Case:
    """A trial with its inputs drawn and its answer known."""

    trial: Trial
    weights: Weights
    arguments: Arguments
    answer: Answer
    call_seed: int | None
    earlier: tuple["Case", ...] = ()
    """The calls that the same instance has had before."""

    @property
    def expected(self) -> Leaves:
        return self.answer.leaves

    @functools.cached_property
    def inputs(self) -> list[str]:
        return [describe(each) for each in self.arguments.inputs]

    @functools.cached_property
    def size_bytes(self) -> int:
        held = input_tensors([vars(self.arguments), self.expected]).values()
        return sum(each.numel() * each.element_size() for each in held)

    def outline(self) -> "Case":
        """With its weights and the forms of its tensors, but with none of their values."""
        forms = {p: t.new_empty(()).expand(t.shape) for p, t in tensors_of(self.expected).items()}
        answer = Answer(self.expected | forms, self.answer.state_paths, [], None)
        outline = replace(self, arguments=Arguments([]), answer=answer)
        vars(outline).update(inputs=self.inputs, size_bytes=self.size_bytes)
        return outline


class WeightStore:
    """Building a model on the host is slow, so all of a problem's workloads share the result."""

    def __init__(self, problem: Problem, dtype: torch.dtype, target: Target, shared: bool) -> None:
        self._source = WeightSource(problem, dtype)
        self._device = target.device
        self._shared = shared
        self._kept: dict[tuple[Sizes, int, bool, bool], Weights] = {}

    def draw(self, sizes: Sizes, seed: int, training: bool, redraw: bool) -> Weights:
        key = (sizes, seed, training, redraw)
        if (weights := self._kept.get(key)) is None:
            with device_lock.released(), _time_limit():
                weights = Weights(*self._source.draw(*key))
            with problem_code("Moving the reference to the device"):
                make_ready(weights.model, weights.spec, self._device)
        if not self._shared or sizes != Sizes():
            return weights
        self._kept[key] = weights
        # What one workload's calls leave in the model must not reach another's.
        return Weights(weights.spec, _copied(weights.model))

    def forget_redrawn(self) -> None:
        self._kept = {key: each for key, each in self._kept.items() if not each.spec.seed}


class Reference:
    """At one workload. `survey.py` finds out the facts that are attributes here."""

    def __init__(
        self, problem: Problem, target: Target, options: JudgeOptions, store: WeightStore
    ) -> None:
        self.problem = problem
        self.target = target
        self.precision: str = options.precision
        """The narrowest of the option and of the inputs' types."""
        self.dtype = DTYPES[options.precision]
        self.training = problem.training
        self.is_random = False
        """Whether it draws random numbers even in eval mode."""
        self.between_seeds = 0.0
        """How far its results under two seeds lie apart, over their size."""
        self.is_repeatable = True
        self.is_stateful = True
        self.changes_model = True
        """Whether a call leaves anything in the instance, even if no later result shows it."""
        self.leaves_unwritten = False
        self.needs_copies = True
        """False where its inputs are large, and it has been seen to leave them alone."""
        self.fixed_inputs: frozenset[str] = frozenset()
        """The paths of the inputs that are the same in every draw."""
        self.separation = math.inf
        """How far the results for two draws of the usual values lie apart, over their size."""
        self.risky: Callable[[str], AbstractContextManager[bool]] = lambda _: nullcontext(True)
        """Surrounds a step that may break the device, and says whether to take it."""
        self.census: Census | None = None
        self._backward = options.backward
        self.store = store
        self._usual: Weights | None = None

    @property
    def tolerance(self) -> float:
        if self.problem.tolerance is not None:
            return self.problem.tolerance
        # A thread that adds a product's terms one by one loses digits with their number.
        terms = self.census.longest_product if self.census else 0
        benchmark = self.problem.benchmark
        stated = benchmark.stated_tolerance(self.problem.workload_values) if benchmark else 0
        return max(TOLERANCES[self.precision], stated, 3 * _FP32_EPS * math.sqrt(terms))

    def tolerance_for(self, dtype: torch.dtype) -> float:
        """An output of 8 bits or fewer gets none for its type: it may only flip at thresholds."""
        if self.problem.tolerance is not None or dtype.itemsize == 1:
            return self.tolerance
        return max(self.tolerance, TOLERANCES[precision_name(dtype) or "fp32"])

    def note_inputs(self, inputs: list[Any]) -> None:
        names = {precision_name(each.dtype) for each in input_tensors(inputs).values()}
        found = [self.precision, *sorted(filter(None, names))]
        self.precision = min(found, key=PRECISION_BITS.__getitem__)

    def may_run(self, operators: Collection[str]) -> bool:
        return self.census is None or not self.census.operators.isdisjoint(operators)

    def case(
        self,
        trial: Trial,
        arguments: Arguments | None = None,
        state_paths: tuple[str, ...] | None = None,
        earlier: tuple[Case, ...] = (),
        model: torch.nn.Module | None = None,
    ) -> Case:
        """`model` is the instance that has had the `earlier` calls."""
        weights = earlier[0].weights if earlier else self.weights(trial)
        arguments = arguments or self.draw(trial, weights)
        call_seed = derive_seed(trial.seed, "call")
        model = self.instance(weights) if model is None else model
        answer = self.call(model, arguments, call_seed, state_paths)
        return Case(
            trial, weights, arguments, answer, call_seed if self.is_random else None, earlier
        )

    def draw(self, trial: Trial, weights: Weights) -> Arguments:
        arguments = Arguments(self.draw_inputs(trial))
        if not self._backward:
            return arguments
        outputs = self.call(self.instance(weights), arguments, 0, state_paths=()).leaves
        seed_everything(derive_seed(trial.seed, "cotangents"))
        cotangents = {
            path: torch.randn(leaf.shape, dtype=leaf.dtype, device=leaf.device)
            for path, leaf in tensors_of(outputs).items()
            if is_wide_float(leaf)
        }
        return replace(arguments, cotangents=cotangents)

    def draw_inputs(self, trial: Trial) -> list[Any]:
        with _time_limit():
            inputs = self.problem.inputs(trial.sizes, trial.seed, self.target.device, self.dtype)
        return varied(inputs, trial, self.fixed_inputs, self.may_vary)

    def may_vary(self, leaf: object) -> bool:
        benchmark = self.problem.benchmark
        return not (benchmark and isinstance(leaf, Tensor)) or benchmark.may_vary(leaf)

    def answer(
        self,
        case: Case,
        change: Callable[[Tensor], Tensor] | None = None,
        watchers: Sequence[OperatorWatcher] = (),
        dtype: torch.dtype | None = None,
    ) -> Leaves:
        """A case's result with `change` made to each input, or with all floats in `dtype`."""
        leaves = {}
        if dtype is None:
            # A watcher may change what an operator returns, and some return the weights.
            model = _copied(case.weights.model) if watchers else self.instance(case.weights)
        else:
            change, model = _converter(dtype), _converted(case.weights.model, dtype)
            # Autograd insists that a gradient has the type that was asked for.
            watchers = [*watchers, *([] if self._backward else [Widened(dtype)])]
        with _default_dtype(dtype):
            for each in (*case.earlier, case):
                arguments = each.arguments
                if change:
                    cotangents = arguments.cotangents
                    arguments = Arguments(*map_inputs(change, [arguments.inputs, cotangents]))
                seed, paths = each.call_seed or 0, each.answer.state_paths
                leaves = self.call(model, arguments, seed, paths, watchers).leaves
        return leaves

    def weights(self, trial: Trial) -> Weights:
        usual = not trial.weights_seed and (trial.is_centre or not self.problem.init_varies)
        if usual and self._usual and self._usual.spec.training == self.training:
            return self._usual
        sizes = Sizes() if usual else trial.sizes
        weights = self.store.draw(sizes, trial.weights_seed, self.training, trial.redraw)
        if usual:
            self._usual = weights
        return weights

    def release(self) -> None:
        self._usual = None

    def instance(self, weights: Weights) -> torch.nn.Module:
        """One that has had no call, as far as its results can tell."""
        return _copied(weights.model) if self.is_stateful else weights.model

    def call(
        self,
        model: torch.nn.Module,
        arguments: Arguments,
        seed: int,
        state_paths: tuple[str, ...] | None = None,
        watchers: Sequence[OperatorWatcher] = (),
    ) -> Answer:
        """On a copy of the inputs. Without `state_paths`, they are those that the call changes."""
        device_lock.give_way(self.target.synchronize)
        shapes, device = ", ".join(map(describe, arguments.inputs)), self.target.device
        if self.leaves_unwritten and not any(isinstance(each, FilledEmpties) for each in watchers):
            watchers = [FilledEmpties(0), *watchers]
        with problem_code(f"The reference, on inputs {shapes},"), _time_limit(), torch.no_grad():
            copies_inputs = self.needs_copies or bool(watchers)
            inputs = map_inputs(same_layout_copy if copies_inputs else _itself, arguments.inputs)
            before, given = input_leaves(arguments.inputs), input_leaves(inputs)
            versions = {path: tensor._version for path, tensor in tensors_of(given).items()}
            parameters = dict(model.named_parameters())
            seed_everything(seed)
            if watchers:
                # The last one is the first to see each of the reference's operators.
                watchers[-1].before_operator = self._give_way_in_a_call
            with contextlib.ExitStack() as watching:
                for watcher in watchers:
                    watching.enter_context(watcher)
                result = take_step(model, replace(arguments, inputs=inputs), parameters)
            benchmark = self.problem.benchmark
            is_scratch = bool(benchmark and not benchmark.compares_inputs)
            if is_scratch:
                state_paths = ()
            elif state_paths is None:
                after = input_leaves(inputs)
                state_paths = tuple(p for p in after if not _same(before.get(p), after[p]))
            leaves = leaves_of(result, device) | state_of(inputs, state_paths, device)
            leaves |= {path: tensor.detach() for path, tensor in tensors_of(leaves).items()}
            self.target.check()
        originals, copies = tensors_of(before), tensors_of(given)
        written = [
            path
            for path, was in versions.items()
            if is_scratch or copies[path]._version != was or path in state_paths
        ]
        if written and not copies_inputs:
            message = f"The reference changes {written[0]} in some trials only, and it is too large"
            raise StatusError(Status.NOT_JUDGED, f"{message} to be copied for each call.")
        kept = result if self.problem.checks_output or benchmark else None
        return Answer(leaves, state_paths, [originals[path] for path in written], kept)

    def _give_way_in_a_call(self) -> None:
        """Watched, a loop in Python may take many seconds. The wait is not the reference's time."""
        if device_lock.is_overdue():
            self.target.synchronize()
            with device_lock.released():
                left_s = signal.alarm(0)
            signal.alarm(left_s)


def _itself(tensor: Tensor) -> Tensor:
    return tensor


def _same(before: object, after: object) -> bool:
    if before is after and isinstance(after, Tensor):
        return True
    if isinstance(before, Tensor) and isinstance(after, Tensor):
        # `squeeze_` and the like change no value.
        can_reshape = before.numel() == after.numel() and after.layout is torch.strided
        return same_bits(before, after.reshape(before.shape) if can_reshape else after)
    if isinstance(after, int | float | str | None):
        return repr(before) == repr(after)
    return not isinstance(after, Tensor)


def _copied(model: torch.nn.Module) -> torch.nn.Module:
    """A Python module that it holds, such as an extension, cannot be copied and is shared."""
    held = [value for module in model.modules() for value in vars(module).values()]
    with problem_code("Copying the reference"):
        return copy.deepcopy(model, {id(m): m for m in held if isinstance(m, ModuleType)})


def _converter(dtype: torch.dtype) -> Callable[[Tensor], Tensor]:
    def widened(tensor: Tensor) -> Tensor:
        is_narrower = tensor.is_floating_point() and 1 < tensor.itemsize < dtype.itemsize
        return tensor.to(dtype) if is_narrower else tensor

    return widened


def _converted(model: torch.nn.Module, dtype: torch.dtype) -> torch.nn.Module:
    model = _copied(model)
    with problem_code("Widening the reference"):
        convert_floats(model, dtype)
        for module in model.modules():
            plain = tensors_of(vars(module))
            vars(module).update({name: _converter(dtype)(each) for name, each in plain.items()})
    return model


@contextlib.contextmanager
def _default_dtype(dtype: torch.dtype | None) -> Iterator[None]:
    before = torch.get_default_dtype()
    torch.set_default_dtype(dtype or before)
    try:
        yield
    finally:
        torch.set_default_dtype(before)


@contextlib.contextmanager
def _time_limit() -> Iterator[None]:
    """The alarm has no handler: it ends the referee, even inside an endless kernel."""
    signal.alarm(REFERENCE_TIMEOUT_S)
    try:
        yield
    finally:
        signal.alarm(0)

"""The problem's `Model` on the device: its weights, its behaviour, and what it gives."""

import contextlib
import copy
import signal
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from types import ModuleType
from typing import Any

import cloudpickle
import torch
from torch.utils._pytree import tree_map_only

from kettle.judge import compare
from kettle.judge.options import JudgeOptions
from kettle.judge.referee.trials import Trial, same_layout_copy, vary
from kettle.judge.step import Arguments, Leaves, is_comparable, leaves_of, take_step
from kettle.judge.weights import WeightSpec, entry_of, make_ready, named_tensors
from kettle.problems.loading import (
    DTYPES,
    Problem,
    describe,
    problem_code,
    seed_everything,
    tensors_in,
)
from kettle.problems.sizes import Sizes, derive_seed
from kettle.record.errors import StatusError
from kettle.record.verdict import Status
from kettle.targets.base import Target

REFERENCE_TIMEOUT_S = 600


@dataclass(eq=False)
class Weights:
    spec: WeightSpec
    model: torch.nn.Module


@dataclass(eq=False)
class Case:
    """A trial with its inputs drawn and its answer known."""

    trial: Trial
    weights: Weights
    arguments: Arguments
    expected: Leaves
    may_change: list[torch.Tensor]
    """The inputs that the reference changes in place."""
    call_seed: int | None
    precise: Leaves | None = field(default=None)

    @property
    def inputs(self) -> list[str]:
        return [describe(each) for each in self.arguments.inputs]

    @property
    def size_bytes(self) -> int:
        tensors = tensors_in((vars(self.arguments), self.expected))
        return sum(each.numel() * each.element_size() for each in tensors)


class Reference:
    def __init__(self, problem: Problem, target: Target, options: JudgeOptions) -> None:
        self.problem = problem
        self.target = target
        self.dtype = DTYPES[options.precision]
        self.training = True
        self.is_random = False
        """Whether it is random even in eval mode."""
        self.is_stateful = False
        self._backward = options.backward
        self._usual: Weights | None = None
        self._seeded: set[str] | None = None

    def survey(self, trial: Trial) -> Case:
        """Learn whether the output depends on chance or on earlier calls. Returns the case."""
        self.is_stateful = True
        case = self.case(trial)
        if not any(map(is_comparable, case.expected.values())):
            message = "The reference returns no tensor and no number: there is nothing to compare."
            raise StatusError(Status.BAD_PROBLEM, message)
        used = self._instance(case.weights)
        first = self._call(used, case.arguments, 1)[0]
        if not agree(first, case.expected) and self.training:
            self.training, self._usual = False, None
            return self.survey(trial)
        self.is_random = not agree(first, case.expected)
        self.is_stateful = not agree(self._call(used, case.arguments, 1)[0], first)
        return self.case(trial) if self.is_random else case

    def case(self, trial: Trial, arguments: Arguments | None = None) -> Case:
        weights = self.weights(trial)
        arguments = arguments or self.draw(trial, weights)
        call_seed = derive_seed(trial.seed, "call")
        expected, changed = self._call(self._instance(weights), arguments, call_seed)
        return Case(
            trial, weights, arguments, expected, changed, call_seed if self.is_random else None
        )

    def draw(self, trial: Trial, weights: Weights) -> Arguments:
        arguments = Arguments(self.draw_inputs(trial))
        if not self._backward:
            return arguments
        outputs = self._call(self._instance(weights), arguments, 0)[0]
        seed_everything(derive_seed(trial.seed, "cotangents"))
        cotangents = {
            path: torch.randn(leaf.shape, dtype=leaf.dtype, device=leaf.device)
            for path, leaf in outputs.items()
            if isinstance(leaf, torch.Tensor) and leaf.is_floating_point()
        }
        return replace(arguments, cotangents=cotangents)

    def draw_inputs(self, trial: Trial) -> list[Any]:
        with _time_limit():
            inputs = self.problem.inputs(trial.sizes, trial.seed, self.target.device, self.dtype)
        return list(tree_map_only(torch.Tensor, lambda each: vary(each, trial.values), inputs))

    def answer(self, case: Case, change: Callable[[torch.Tensor], torch.Tensor]) -> Leaves:
        """The reference's result with `change` applied to each of a case's inputs."""
        inputs = tree_map_only(torch.Tensor, change, case.arguments.inputs)
        arguments = replace(case.arguments, inputs=inputs)
        return self._call(self._instance(case.weights), arguments, case.call_seed or 0)[0]

    def answer_in_float64(self, case: Case) -> Leaves:
        def widened(tensor: torch.Tensor) -> torch.Tensor:
            return tensor.double() if tensor.is_floating_point() else tensor

        with problem_code("The reference"):
            model = _copied(case.weights.model).double()
            for module in model.modules():
                plain = {n: v for n, v in vars(module).items() if isinstance(v, torch.Tensor)}
                vars(module).update({name: widened(value) for name, value in plain.items()})
            arguments = Arguments(**tree_map_only(torch.Tensor, widened, vars(case.arguments)))
        torch.set_default_dtype(torch.float64)
        try:
            return self._call(model, arguments, 0)[0]
        finally:
            torch.set_default_dtype(torch.float32)

    def weights(self, trial: Trial) -> Weights:
        usual = not trial.weights_seed and (trial.is_centre or not self.problem.init_varies)
        if usual and self._usual:
            return self._usual
        init_inputs, model = self._construct(trial.sizes, trial.weights_seed)
        tensors = named_tensors(model)
        entries = [entry_of(name, tensor) for name, tensor in tensors.items()]
        seeded = self._seeded_names(tensors)
        redrawn = _redraw(tensors, seeded) if trial.redraw else frozenset()
        values = {
            name: tensor.detach().clone()
            for name, tensor in tensors.items()
            if isinstance(tensor, torch.nn.Parameter) or name in seeded | redrawn
        }
        spec = WeightSpec(
            init_inputs, trial.weights_seed, self.training, self.dtype, entries, values, redrawn
        )
        with problem_code("Moving the reference to the device"):
            make_ready(model, spec, self.target.device)
        weights = Weights(spec, model)
        if usual:
            self._usual = weights
        return weights

    def _construct(self, sizes: Sizes, seed: int) -> tuple[bytes, torch.nn.Module]:
        arguments = self.problem.init_inputs(sizes, seed)
        with problem_code("Building the reference"), _time_limit(), torch.no_grad():
            pickled = cloudpickle.dumps(arguments)
            seed_everything(seed)
            return pickled, self.problem.module.Model(*arguments)

    def _seeded_names(self, tensors: dict[str, torch.Tensor]) -> set[str]:
        """The tensors that come out differently under another seed."""
        if self._seeded is None:
            others = named_tensors(self._construct(Sizes(), 1)[1]) if tensors else {}
            self._seeded = {n for n, t in tensors.items() if not torch.equal(t, others.get(n, t))}
        return self._seeded

    def _instance(self, weights: Weights) -> torch.nn.Module:
        with problem_code("Copying the reference"):
            return _copied(weights.model) if self.is_stateful else weights.model

    def _call(
        self, model: torch.nn.Module, arguments: Arguments, seed: int
    ) -> tuple[Leaves, list[torch.Tensor]]:
        """Also returns the inputs that it would have changed."""
        shapes = ", ".join(map(describe, arguments.inputs))
        with problem_code(f"The reference, on inputs {shapes},"), _time_limit(), torch.no_grad():
            inputs = tree_map_only(torch.Tensor, same_layout_copy, arguments.inputs)
            pairs = zip(tensors_in(arguments.inputs), tensors_in(inputs), strict=True)
            versions = [(original, given, given._version) for original, given in pairs]
            seed_everything(seed)
            result = take_step(
                model, replace(arguments, inputs=inputs), dict(model.named_parameters())
            )
            leaves = tree_map_only(
                torch.Tensor, torch.Tensor.detach, leaves_of(result, self.target.device)
            )
            self.target.check()
        return leaves, [original for original, given, was in versions if given._version != was]


def agree(first: Leaves, second: Leaves) -> bool:
    """Whether two of the reference's own results are the same, rounding aside."""

    def same(ours: torch.Tensor | str, theirs: torch.Tensor | str) -> bool:
        if isinstance(ours, str) or isinstance(theirs, str):
            return isinstance(ours, str) and ours == theirs
        if ours.shape != theirs.shape:
            return False
        if ours.dtype == theirs.dtype and torch.equal(ours, theirs):
            return True
        limit = compare.limit_for(theirs.dtype)
        return compare.measure(ours, theirs, compare.scale_of(theirs), limit)[1] is None

    return first.keys() == second.keys() and all(same(first[path], second[path]) for path in first)


def _copied(model: torch.nn.Module) -> torch.nn.Module:
    """A Python module that it holds, such as an extension, cannot be copied and is shared."""
    held = [value for module in model.modules() for value in vars(module).values()]
    return copy.deepcopy(model, {id(each): each for each in held if isinstance(each, ModuleType)})


def _redraw(tensors: dict[str, torch.Tensor], seeded: set[str]) -> frozenset[str]:
    """Move what training would move and the seed does not: a weight of ones, a zero bias."""
    names = frozenset(
        name
        for name, tensor in tensors.items()
        if name not in seeded
        and tensor.is_floating_point()
        and (tensor.requires_grad or name.endswith(("running_mean", "running_var")))
    )
    for name in sorted(names):
        tensor = tensors[name].data
        if tensor.any():
            tensor.mul_(torch.empty_like(tensor).uniform_(0.5, 1.5))
        else:
            tensor.normal_(0, 0.25)
    return names


@contextlib.contextmanager
def _time_limit() -> Iterator[None]:
    """The alarm has no handler: it ends the referee, even inside an endless kernel."""
    signal.alarm(REFERENCE_TIMEOUT_S)
    try:
        yield
    finally:
        signal.alarm(0)

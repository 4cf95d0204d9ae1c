"""Finding out whether a problem can tell a right kernel from a wrong one."""

import functools
from collections.abc import Iterator

import torch
from torch import Tensor

from kettle.judge.dtypes import as_numbers, same_bits
from kettle.judge.referee.prepared_problem import PreparedProblem
from kettle.judge.referee.reference import Case
from kettle.judge.referee.survey import distance
from kettle.judge.referee.trials import Trial, centre_trial
from kettle.problems.loading import describe, tensors_of
from kettle.problems.nested import input_tensors
from kettle.problems.sizes import Pick, Sizes
from kettle.record.errors import StatusError
from kettle.record.lint import Finding, Flaw
from kettle.record.verdict import Status

# What atomics may leave between two runs in fp32.
_UNMOVED = 1e-6


class Linter:
    """The flaws in the values of one workload, which are looked for once."""

    def __init__(self, prepared: PreparedProblem) -> None:
        self._prepared = prepared
        self._pending = _lint_values(prepared)
        self._found: list[Finding] = []

    def steps(self) -> Iterator[None]:
        """Go on from where the last caller stopped."""
        assert self._prepared.grader
        for found in self._pending:
            if found:
                self._found.append(found)
            yield

    def flaws(self) -> list[Finding]:
        list(self.steps())
        return self._found


def _lint_values(prepared: PreparedProblem) -> Iterator[Finding | None]:
    """Yields None between the steps, so that the work can be put down there."""
    case = prepared.specimen
    outputs = tensors_of(case.expected)
    for path, leaf in outputs.items():
        if leaf.is_floating_point() and as_numbers(leaf).isnan().any():
            yield Finding(flaw=Flaw.NOT_FINITE, message=f"the reference gives NaN in {path}")
    if not (prepared.reference.is_repeatable or prepared.problem.checks_output):
        message = "the reference differs from itself, even in eval mode"
        yield Finding(flaw=Flaw.NOT_REPEATABLE, message=message)
    yield None
    if prepared.zeros_pass:
        message = "an output of zeros passes on the usual values"
        yield Finding(flaw=Flaw.ZEROS_PASS, message=message)
        return
    other = prepared.reference.case(centre_trial(0, "lint"))
    if shortcut := _shortcut(prepared, outputs, other):
        yield shortcut
        return
    # A sampler may well draw the same token from another distribution.
    if prepared.problem.checks_output and not prepared.reference.is_repeatable:
        return
    redrawn = input_tensors(other.arguments.inputs)
    del other
    for path, old in input_tensors(case.arguments.inputs).items():
        yield None
        step = functools.partial(_ignores, prepared, old, redrawn.get(path, old))
        if prepared.attempt(f"another {path}", step):
            message = f"the output ignores {path} ({describe(old)})"
            yield Finding(flaw=Flaw.INPUT_IGNORED, message=message)


def lint_sizes(prepared: PreparedProblem) -> Iterator[Finding]:
    if not prepared.sizes_vary:
        return
    draws = [Sizes(Pick.SMALLEST), Sizes(Pick.LARGEST), Sizes(Pick.ODD)]
    for sizes in draws + [Sizes(Pick.RANDOM, seed) for seed in range(4)]:
        fault = prepared.attempt(str(sizes), functools.partial(_fault, prepared, sizes))
        if fault != "":
            message = f"sizes do not fit together: {fault or f'the {sizes.pick} sizes crash it'}"
            yield Finding(flaw=Flaw.SIZES_DO_NOT_FIT, message=message.rstrip("."))
            return


def _fault(prepared: PreparedProblem, sizes: Sizes) -> str:
    try:
        prepared.reference.case(Trial(sizes, 0))
    except StatusError as error:
        return str(error) if error.status is Status.BAD_PROBLEM else ""
    return ""


def _shortcut(prepared: PreparedProblem, outputs: dict[str, Tensor], other: Case) -> Finding | None:
    def passes(got: dict[str, Tensor | None]) -> bool:
        fitting = {
            path: each
            for path, each in got.items()
            if each is not None
            and (each.shape, each.dtype) == (outputs[path].shape, outputs[path].dtype)
        }
        complete = bool(outputs) and len(fitting) == len(outputs)
        return complete and prepared.grader.passes(prepared.specimen, fitting, False)

    earlier = {path: other.expected.get(path) for path in outputs}
    if passes({path: leaf if isinstance(leaf, Tensor) else None for path, leaf in earlier.items()}):
        message = "a constant output passes on the usual values"
        return Finding(flaw=Flaw.CONSTANT_PASSES, message=message)
    for path, tensor in input_tensors(prepared.specimen.arguments.inputs).items():
        if tensor.layout is torch.strided and passes(dict.fromkeys(outputs, tensor)):
            message = f"{path}, unchanged, passes on the usual values"
            return Finding(flaw=Flaw.INPUT_PASSES, message=message)
    return None


def _ignores(prepared: PreparedProblem, old: Tensor, new: Tensor) -> bool:
    if old.layout is not torch.strided or old.shape != new.shape or same_bits(old, new):
        return False
    result = prepared.reference.answer(prepared.specimen, lambda each: new if each is old else each)
    return distance(result, prepared.specimen.expected) <= _UNMOVED

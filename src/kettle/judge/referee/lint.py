"""Finding out whether a problem can tell a right kernel from a wrong one."""

import functools
from collections.abc import Iterator

import torch
from torch import Tensor

from kettle.judge.referee.prepared_problem import PreparedProblem
from kettle.judge.referee.reference import Case, agree
from kettle.judge.referee.trials import Trial, centre_trial
from kettle.problems.loading import describe, tensors_in
from kettle.problems.sizes import Pick, Sizes
from kettle.record.errors import StatusError
from kettle.record.lint import Finding, Flaw
from kettle.record.verdict import Status


def lint_values(prepared: PreparedProblem) -> Iterator[Finding | None]:
    """Yields None between the steps, so that the work can be put down there."""
    case = prepared.specimen
    outputs = {path: leaf for path, leaf in case.expected.items() if isinstance(leaf, Tensor)}
    for path, leaf in outputs.items():
        if leaf.is_floating_point() and leaf.float().isnan().any():
            yield Finding(flaw=Flaw.NOT_FINITE, message=f"the reference gives NaN in {path}")
    if prepared.reference.is_random:
        message = "the reference differs from itself, even in eval mode"
        yield Finding(flaw=Flaw.NOT_REPEATABLE, message=message)
    yield None
    other = prepared.reference.case(centre_trial(0, "lint"))
    if shortcut := _shortcut(prepared, outputs, other):
        yield shortcut
        return
    pairs = zip(tensors_in(case.arguments.inputs), tensors_in(other.arguments.inputs), strict=False)
    for number, (old, new) in enumerate(pairs):
        yield None
        label = f"another input {number}"
        if prepared.attempt(label, functools.partial(_ignores, prepared, old, new)):
            message = f"the output ignores input {number} ({describe(old)})"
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
    except StatusError as refusal:
        return str(refusal) if refusal.status is Status.BAD_PROBLEM else ""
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
        return complete and prepared.grader.grade(prepared.specimen, fitting).mismatch is None

    if passes({path: torch.zeros_like(leaf) for path, leaf in outputs.items()}):
        return Finding(
            flaw=Flaw.ZEROS_PASS, message="an output of zeros passes on the usual values"
        )
    earlier = {path: other.expected.get(path) for path in outputs}
    if passes({path: leaf if isinstance(leaf, Tensor) else None for path, leaf in earlier.items()}):
        message = "a constant output passes on the usual values"
        return Finding(flaw=Flaw.CONSTANT_PASSES, message=message)
    for number, tensor in enumerate(tensors_in(prepared.specimen.arguments.inputs)):
        if tensor.layout is torch.strided and passes(dict.fromkeys(outputs, tensor)):
            message = f"input {number}, unchanged, passes on the usual values"
            return Finding(flaw=Flaw.INPUT_PASSES, message=message)
    return None


def _ignores(prepared: PreparedProblem, old: Tensor, new: Tensor) -> bool:
    if old.layout is not torch.strided or old.shape != new.shape or torch.equal(old, new):
        return False
    result = prepared.reference.answer(prepared.specimen, lambda each: new if each is old else each)
    return agree(result, prepared.specimen.expected)

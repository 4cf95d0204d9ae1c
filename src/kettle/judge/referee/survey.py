"""Learning how a reference behaves: on what it depends beside its inputs, and what it writes."""

import contextlib
import math

import torch
from torch.nn.modules.batchnorm import _NormBase

from kettle.judge import compare
from kettle.judge.dtypes import as_numbers, same_bits
from kettle.judge.referee.perturbations import Census, FilledEmpties
from kettle.judge.referee.reference import Case, Reference
from kettle.judge.referee.trials import centre_trial
from kettle.judge.referee.values import can_unfix
from kettle.judge.step import Arguments, Leaves, is_comparable
from kettle.judge.stopwatch import working_s
from kettle.judge.watcher import EMPTY
from kettle.problems.loading import describe, tensors_of
from kettle.problems.nested import input_leaves
from kettle.problems.seeding import generator_states, seed_everything
from kettle.record.errors import StatusError
from kettle.record.verdict import Status

SPECIMEN, _OTHER_TRIAL = centre_trial(0, "survey"), centre_trial(0, "other")
# Atomics make two runs differ. Only a difference of several times that shows anything more.
_BEYOND_ATOMICS = 4
_NOT_REPEATABLE = 0.1
LONG_SEQUENCE, LONG_SEQUENCE_S = 40, 2.0
"""The most calls on one instance, enough to wrap a small ring buffer, and the time for them."""


def survey(reference: Reference) -> Case:
    """Sets the reference's facts, and returns a case at the usual sizes."""
    other_inputs = _survey_inputs(reference)
    case = reference.case(SPECIMEN)
    if not any(map(is_comparable, case.expected.values())):
        message = "The reference returns no tensor and no number, and changes no input."
        raise StatusError(Status.BAD_PROBLEM, message)
    _survey_operators(reference, case)
    first, run_to_run = _survey_chance(reference, case)
    if reference.is_random:
        reference.training = False
        case = reference.case(SPECIMEN)
        first, run_to_run = _survey_chance(reference, case)
    reference.is_repeatable = not reference.is_random and run_to_run < _NOT_REPEATABLE
    used, paths = reference.instance(case.weights), case.answer.state_paths
    untouched = _attributes(used)
    # A reference that cannot be called again keeps state too.
    with contextlib.suppress(StatusError):
        other = reference.call(used, Arguments(other_inputs), 1, paths).leaves
        reference.separation = distance(other, {p: first[p] for p in other.keys() & first.keys()})
        del other, other_inputs
        least = max(_BEYOND_ATOMICS * run_to_run, reference.tolerance / 10)
        reference.is_stateful = _drifts(reference, used, case, first, least)
    reference.changes_model = reference.is_stateful or _attributes(used) != untouched
    is_stale = reference.is_random or reference.leaves_unwritten
    return reference.case(SPECIMEN) if is_stale else case


def _drifts(
    reference: Reference, model: torch.nn.Module, case: Case, first: Leaves, least: float
) -> bool:
    """Calls go on for as long as they change the model: state may show only after many."""
    deadline, held = working_s() + LONG_SEQUENCE_S, _attributes(model)
    for number in range(LONG_SEQUENCE):
        last = reference.call(model, case.arguments, 1, case.answer.state_paths).leaves
        if distance(last, first) > least:
            return True
        del last
        before, held = held, _attributes(model)
        if number and (held == before or working_s() > deadline):
            break
    return False


def _attributes(model: torch.nn.Module) -> list[object]:
    """What a call changes if it counts, appends or writes. Batch norm's statistics aside."""
    modules = [each for each in model.modules() if not isinstance(each, _NormBase)]
    values = [v for each in modules for v in (*vars(each).values(), *each.buffers(recurse=False))]
    return [
        (id(v), v._version) if isinstance(v, torch.Tensor) else len(v) if isinstance(v, list) else v
        for v in values
        if isinstance(v, torch.Tensor | list | int | float)
    ]


def distance(first: Leaves, second: Leaves) -> float:
    """The largest rms difference of an output, over its own rms."""
    if first.keys() != second.keys():
        return math.inf
    return max((_distance(first[path], second[path]) for path in first), default=0.0)


def _distance(ours: torch.Tensor | str, theirs: torch.Tensor | str) -> float:
    if isinstance(ours, str) or isinstance(theirs, str):
        return 0.0 if isinstance(ours, str) and ours == theirs else math.inf
    if ours.shape != theirs.shape:
        return math.inf
    found = compare.compare(as_numbers(ours), as_numbers(theirs), compare.Limit(0.0))
    return found.rms_error if found.errors.count or not found.ratio else math.inf


def _survey_inputs(reference: Reference) -> list[object]:
    """Returns a second draw of the inputs."""
    first, second = map(reference.draw_inputs, (SPECIMEN, _OTHER_TRIAL))
    reference.note_inputs(first)
    fixed = _fixed(first, second)
    if any(isinstance(leaf, torch.Tensor) for leaf in fixed.values()):
        reference.problem.overrules_seeds, overruled = True, fixed
        with contextlib.suppress(StatusError):
            drawn = [reference.draw_inputs(trial) for trial in (SPECIMEN, _OTHER_TRIAL)]
            # Its own seed may be what keeps the inputs' sizes in step with the model's.
            if describe(first) == describe(drawn[0]) == describe(drawn[1]):
                overruled = _fixed(*drawn)
        reference.problem.overrules_seeds = len(overruled) < len(fixed)
        fixed = overruled
    reference.fixed_inputs = frozenset(
        path for path, leaf in fixed.items() if reference.may_vary(leaf) and can_unfix(leaf)
    )
    return second


def _fixed(first: list[object], second: list[object]) -> dict[str, object]:
    ours, theirs = input_leaves(first), input_leaves(second)
    tensors = tensors_of(theirs)
    found: dict[str, object] = {
        path: leaf
        for path, leaf in tensors_of(ours).items()
        if path in tensors and same_bits(leaf, tensors[path])
    }
    return found | {p: n for p, n in ours.items() if type(n) is float and theirs.get(p) == n}


def _survey_operators(reference: Reference, case: Case) -> None:
    census = Census()
    with contextlib.suppress(StatusError):
        zeroed = reference.answer(case, watchers=[FilledEmpties(0), census])
        reference.census = census
        if reference.may_run(EMPTY):
            poisoned = reference.answer(case, watchers=[FilledEmpties(255)])
            reference.leaves_unwritten = any(
                path in poisoned and _is_poisoned(leaf, poisoned[path])
                for path, leaf in tensors_of(zeroed).items()
            )


def _is_poisoned(clean: torch.Tensor, dirty: torch.Tensor | str) -> bool:
    return isinstance(dirty, str) or not same_bits(clean, dirty)


def _survey_chance(reference: Reference, case: Case) -> tuple[Leaves, float]:
    """Sets `is_random`. Returns a new instance's result, and how far two of them lie apart."""

    def result(seed: int) -> Leaves:
        model = reference.instance(case.weights)
        return reference.call(model, case.arguments, seed, case.answer.state_paths).leaves

    seed_everything(1)
    untouched = generator_states()
    first = result(1)
    draws = generator_states() != untouched
    run_to_run = distance(result(1), first)
    reference.between_seeds = distance(result(2), first) if draws else 0.0
    reference.is_random = reference.between_seeds > _BEYOND_ATOMICS * run_to_run
    return first, run_to_run

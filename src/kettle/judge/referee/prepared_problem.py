"""A problem made ready for judging, with whatever can be worked out before a candidate comes."""

import contextlib
import functools
import itertools
import os
import weakref
from collections.abc import Callable, Iterator
from typing import TypeVar

import cloudpickle
import torch

from kettle.judge.compare import rms
from kettle.judge.dtypes import as_numbers
from kettle.judge.messages import Strategy
from kettle.judge.options import JudgeOptions
from kettle.judge.referee.footprint import Footprint
from kettle.judge.referee.grading import Grader
from kettle.judge.referee.reference import Case, Reference, WeightStore
from kettle.judge.referee.survey import LONG_SEQUENCE, LONG_SEQUENCE_S, SPECIMEN, distance, survey
from kettle.judge.referee.trials import (
    Trial,
    Values,
    centre_trial,
    plan,
    redraw_trial,
    stress_trial,
)
from kettle.judge.stopwatch import phase, working_s
from kettle.judge.weights import may_be_redrawn
from kettle.problems.loading import DTYPES, Problem, tensors_in, tensors_of
from kettle.problems.source import ProblemSource
from kettle.problems.workloads import select_workloads
from kettle.record.device import Device
from kettle.record.errors import StatusError
from kettle.record.verdict import Status
from kettle.record.wording import at_workloads
from kettle.targets.base import Target

_SEPARATION_TOLERANCES = 10
_DIVERGED = 1000
_CHUNK = 1 << 24
_SHORT_SEQUENCE, _SEQUENCE_BYTES = 5, 1 << 30

T = TypeVar("T")
Announce = Callable[[str | None], None]


class DeviceLost(BaseException):
    """The reference has broken the device's context, and only a new referee can go on."""


def prepare_workloads(
    source: ProblemSource,
    target: Target,
    options: JudgeOptions,
    announce: Announce,
    fatal: frozenset[str],
) -> list["PreparedProblem"]:
    """`announce` names each risky step as it starts. The `fatal` ones ended a referee."""
    problem, device = Problem(source), target.facts()
    # Inputs may be instances of the problem's own classes, which a runner cannot import.
    cloudpickle.register_pickle_by_value(problem.module)
    names = select_workloads(problem.workloads, options.workloads)
    # The first is the one that profiles show. Where all are untimed, they were asked for by name.
    names = sorted(names, key=lambda name: name in problem.untimed)
    if names[0] in problem.untimed:
        problem.untimed = frozenset()
    store = WeightStore(problem, DTYPES[options.precision], target, shared=len(names) > 1)
    references = [Reference(problem.at(name), target, options, store) for name in names]
    return [
        PreparedProblem(source, device, each, announce, fatal, stays_warm=each is references[0])
        for each in references
    ]


class PreparedProblem:
    """At one workload. Unless it `stays_warm`, it holds tensors only while it is `in_use`."""

    def __init__(
        self,
        source: ProblemSource,
        device: Device,
        reference: Reference,
        announce: Announce,
        fatal: frozenset[str],
        stays_warm: bool,
    ) -> None:
        self.source = source
        self.target = reference.target
        self.device = device
        self.problem = reference.problem
        self.workload = self.problem.workload
        self.is_timed = self.workload not in self.problem.untimed
        self.stays_warm = stays_warm
        self.reference = reference
        self.footprint: Footprint | None = None
        """Known once the reference has been surveyed."""
        self._specimen: Callable[[], Case | None] = _gone
        self.reference.risky = self._risky
        self._announce = announce
        self._fatal = fatal
        self._kept: dict[Trial, Case | None] = {}
        self.too_large: set[Trial] = set()
        """The trials for which the reference lacked memory, when it was last asked."""
        self.last_strategy = Strategy.COPY
        """How the last candidate got its weights."""

    @contextlib.contextmanager
    def in_use(self) -> Iterator[None]:
        """A failure in here names the workload."""
        try:
            yield
        except StatusError as error:
            if self.workload:
                error.args = (at_workloads([self.workload], str(error)),)
            raise
        finally:
            if not self.stays_warm:
                self._specimen = _gone
                self.reference.release()

    @property
    def specimen(self) -> Case:
        """A case at the usual sizes, the same for every seed. A large one is not kept."""
        if (case := self._specimen()) is None:
            case = self.reference.case(SPECIMEN) if self.footprint else self._surveyed()
            self._specimen = weakref.ref(case) if self.is_large else lambda: case
        return case

    def _surveyed(self) -> Case:
        with phase("reference"):
            case = survey(self.reference)
        weight_bytes = sum(each.nbytes for each in case.weights.spec.values.values())
        made_bytes = self.reference.census.largest_bytes if self.reference.census else 0
        self.footprint = Footprint(case.size_bytes, made_bytes, weight_bytes)
        self.reference.needs_copies = bool(case.answer.may_change) or not self.is_large
        return case

    def _survey(self) -> Footprint:
        assert self.footprint or self.specimen
        assert self.footprint
        return self.footprint

    @property
    def is_large(self) -> bool:
        """Whether cases are worked out again when they are needed, to save the memory."""
        return self._survey().is_large(self.device.memory_bytes)

    @functools.cached_property
    def inputs(self) -> list[str]:
        return self.specimen.inputs

    @functools.cached_property
    def grader(self) -> Grader:
        return Grader(self.reference, self.specimen)

    @property
    def sizes_vary(self) -> bool:
        self._survey()
        return self.problem.inputs_vary or self.problem.init_varies

    @property
    def has_weights(self) -> bool:
        self._survey()
        spec = self.reference.weights(SPECIMEN).spec
        return any(name not in spec.by_name_only or may_be_redrawn(name) for name in spec.values)

    @functools.cached_property
    def zeros_pass(self) -> bool:
        """On the usual values and weights."""
        return self.grader.passes_zeros(self.specimen)

    @functools.cached_property
    def timed_values(self) -> Values:
        """The usual ones, unless the results for two draws of those are nearly the same."""
        self._survey()
        enough = _SEPARATION_TOLERANCES * self.reference.tolerance
        found = {Values.USUAL: 0.0 if self.zeros_pass else self.reference.separation}
        for values in (Values.SIGNED, Values.BY_POSITION):
            if max(found.values()) <= enough:
                found[values] = self._separation(values)
        best = max(found, key=found.__getitem__)
        return best if found[best] > 2 * found[Values.USUAL] else Values.USUAL

    def _separation(self, values: Values) -> float:
        first, second = (self.case(stress_trial(seed, values)) for seed in (1, 2))
        if first is None or second is None or self.grader.passes_zeros(first):
            return 0.0
        return distance(first.expected, second.expected)

    @functools.cached_property
    def _constant_values(self) -> list[Values]:
        """The first way of varying the constant inputs that the reference can take."""
        ways = (Values.CONSTANTS, Values.NONZERO_CONSTANTS)
        self._survey()
        usable = (v for v in ways if self.reference.fixed_inputs and self.case(stress_trial(0, v)))
        return list(itertools.islice(usable, 1))

    def plan(self, seed: int) -> list[Trial]:
        """The trials after the first, on the usual weights."""
        return [
            *plan(seed, self.sizes_vary),
            *(stress_trial(seed, v) for v in self._constant_values),
        ]

    def sequence(self, seed: int) -> tuple[Case, ...]:
        """Calls on one instance, as many as the reference can take."""
        cases: tuple[Case, ...] = ()
        fits = _SEQUENCE_BYTES // max(self._survey().case_bytes, 1)
        model = self.reference.instance(self.reference.weights(SPECIMEN))
        deadline = working_s() + LONG_SEQUENCE_S
        for number in range(LONG_SEQUENCE):
            if number >= _SHORT_SEQUENCE and (number >= fits or working_s() > deadline):
                break
            trial = centre_trial(seed, number)
            step = functools.partial(self.reference.case, trial, earlier=cases, model=model)
            case = self.attempt(f"call {number} in a sequence", step)
            if case is None or self._is_less_finite(case):
                break
            cases += (case,)
        return cases

    def notes(self) -> list[str]:
        """What a kernel's author must know about how this problem is run."""
        self._survey()
        reference = self.reference
        mode = "Both models run in training mode, as they are built."
        if not self.problem.training:
            mode = "Both models run in eval mode."
        elif not reference.training:
            mode = "The reference is random in training mode, so both models run in eval mode."
        notes = [mode]
        if reference.is_random:
            notes.append("The reference draws random numbers: both sides get the same torch seed.")
        if reference.is_stateful:
            notes.append("The reference keeps state between calls, and ModelNew must too.")
        if paths := self.specimen.answer.state_paths:
            changed = ", ".join(paths[:6])
            notes.append(f"The reference changes {changed} in place, and ModelNew must too.")
        if self.sizes_vary:
            notes.append("Sizes vary from trial to trial: read them from the tensors.")
        return notes

    def case(self, trial: Trial) -> Case | None:
        """None where the reference itself cannot take the trial."""
        self._survey()
        if trial in self._kept:
            return self._kept[trial]
        if trial.is_centre and not trial.is_stress:
            return self.reference.case(trial)
        self.too_large.discard(trial)
        case = self.attempt(trial.name, lambda: self._case_if_it_fits(trial))
        if case and trial.is_stress and self._is_less_finite(case):
            return None
        if case and trial.is_stress and self.grader.refuses_reference(case):
            return None
        return None if case and self._diverges(case) else case

    def _is_less_finite(self, case: Case) -> bool:
        return (share := _not_finite_share(case)) > 0 and share > self._usual_not_finite_share

    @functools.cached_property
    def _usual_not_finite_share(self) -> float:
        return _not_finite_share(self.specimen)

    def _diverges(self, case: Case) -> bool:
        """A recurrence may be stable only for the usual signs. It then magnifies any rounding."""
        if case.trial.values is not Values.NEGATIVE:
            return False
        usual = self.grader.usual_rms
        grows = any(
            path in usual and rms(as_numbers(each)) > _DIVERGED * usual[path] > 0
            for path, each in tensors_of(case.expected).items()
        )
        return grows and not self.zeros_pass

    def _case_if_it_fits(self, trial: Trial) -> Case:
        try:
            return self.reference.case(trial)
        except StatusError as error:
            if error.status is Status.NOT_JUDGED:
                self.too_large.add(trial)
            raise

    def prepare(self, seed: int) -> Iterator[None]:
        """Work out a seed's cases one at a time, and keep those that fit."""
        assert self.grader
        yield
        room = self.device.memory_bytes // 16 // max(2 * self._survey().case_bytes, 1)
        for trial in self._trials(seed):
            if len(self._kept) < room:
                case = self.case(trial)
                if trial not in self.too_large:
                    self._kept[trial] = case
                yield

    def keep_only(self, seed: int | None) -> None:
        self.reference.store.forget_redrawn()
        wanted = self._trials(seed) if self._kept and seed is not None else []
        self._kept = {trial: case for trial, case in self._kept.items() if trial in wanted}

    def _trials(self, seed: int) -> list[Trial]:
        redrawn = [redraw_trial(seed)] if self.has_weights else []
        return [centre_trial(seed), *self.plan(seed), *redrawn]

    def attempt(self, label: str, step: Callable[[], T]) -> T | None:
        """Run the reference on something that it was not written for. None if it fails."""
        with self._risky(label) as goes, contextlib.suppress(StatusError):
            return step() if goes else None
        return None

    @contextlib.contextmanager
    def _risky(self, label: str) -> Iterator[bool]:
        label = f"{self.workload}: {label}"
        self._announce(label)
        try:
            yield label not in self._fatal
        finally:
            try:
                self.check_device()
            except DeviceLost:
                # Tidying up would fail too. The coordinator starts a referee that skips this step.
                os._exit(1)
            self._announce(None)

    def check_device(self) -> None:
        try:
            self.target.check()
        except RuntimeError as error:
            raise DeviceLost from error


def _gone() -> None:
    return None


def _not_finite_share(case: Case) -> float:
    outputs = [each for each in tensors_in(case.expected) if each.is_floating_point()]
    # A sum that is finite has only finite terms, and takes one pass and no memory.
    suspect = [each for each in map(as_numbers, outputs) if not each.sum().isfinite()]
    parts = (part for each in suspect for part in each.reshape(-1).split(_CHUNK))
    bad = sum(int(torch.count_nonzero(~part.isfinite())) for part in parts)
    return round(bad / max(sum(each.numel() for each in outputs), 1), 12)

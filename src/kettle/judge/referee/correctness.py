"""Taking a candidate through the trials."""

import contextlib
from collections.abc import Callable, Iterator

from kettle.judge import compare
from kettle.judge.messages import Instance, Output, Ran, Strategy
from kettle.judge.referee.findings import Findings
from kettle.judge.referee.grading import Grade
from kettle.judge.referee.prepared_problem import PreparedProblem
from kettle.judge.referee.reference import Case
from kettle.judge.referee.runner_handle import RunnerHandle, Slot
from kettle.judge.referee.trials import Trial, centre_trial, plan, redraw_trial
from kettle.problems.loading import tensors_in
from kettle.record.errors import StatusError
from kettle.record.verdict import FailedTrial, Mismatch, Status

_REPEATS = 4
_MAX_REPEATED_BYTES = 1 << 30
_OTHER_SIZES_TIMEOUT_S = 10


class Trials:
    def __init__(
        self, prepared: PreparedProblem, side: RunnerHandle, findings: Findings, seed: int
    ) -> None:
        self._prepared = prepared
        self._side = side
        self._findings = findings
        self._seed = seed
        self._plain_answers: list[bool] = []
        self.first = self._centre(0)

    def run(self, new_side: Callable[[], RunnerHandle]) -> None:
        """Raises the first failure. `new_side` loads the candidate into another process."""
        self._prepared.too_large.clear()
        with self._trial(self.first):
            grade, instance = self._with_any_weights(self._side, self.first, "usual")
            self._accept(self.first, grade, _missing_weights(instance))
        for trial in plan(self._seed, self._prepared.sizes_vary):
            if case := self._prepared.case(trial):
                self._audited(case)
            else:
                self._leave_out(trial)
        if self._prepared.has_weights:
            self._redrawn(new_side)
        if not self._prepared.reference.is_stateful:
            self._repeated()

    def check_timed(self, slot: Slot, outputs: dict[str, Output]) -> None:
        """Compare one timed call. Its output is copied first, while the runner is frozen."""
        side, copies = self._side, {}
        # Its form may depend on the values, as that of `x[x > 0]` does.
        with contextlib.suppress(StatusError):
            copies = {p: t.clone() for p, t in side.read(outputs, self.first.expected).items()}
        case = self._prepared.reference.case(self.first.trial, slot.arguments)
        side.check_inputs(slot, case.may_change)
        if not slot.has_room_for(case.expected):
            return
        got = side.read(outputs, case.expected) | copies
        if mismatch := self._prepared.grader.grade(case, got).mismatch:
            self._findings.trials += 1
            self._findings.failure = FailedTrial(
                trial="a timed call", inputs=case.inputs, mismatch=mismatch
            )
            message = (
                f"A timed call, on new values, gave a wrong result: {_wrong_values(mismatch)}."
            )
            raise StatusError(Status.INCORRECT, message)

    def try_other_sizes(self) -> None:
        """For a problem with fixed sizes. This comes last, since the runner may not survive it."""
        prepared, trial = self._prepared, centre_trial(self._seed, "other sizes")
        for name, size in list(prepared.problem.free_sizes().items())[:3]:
            other = size - 1 if size > 2 else size + 1
            with prepared.problem.resized({name: other}):
                case = prepared.attempt(f"another {name}", lambda: prepared.reference.case(trial))
            if case and case.inputs != self.first.inputs:
                self._side.runner.left_s = min(self._side.runner.left_s, _OTHER_SIZES_TIMEOUT_S)
                try:
                    mismatch = self._once(self._side, case, audit=True)[0].mismatch
                    outcome = f"wrong: {_wrong_values(mismatch)}." if mismatch else "right too."
                except StatusError as refusal:
                    outcome = f"not right: {refusal}"
                self._findings.other_sizes = f"With {name} = {other} it is {outcome}"
                return

    def _leave_out(self, trial: Trial) -> None:
        if trial in self._prepared.too_large:
            self._findings.warn(f"The trial with {trial.name} is left out, for lack of memory.")
        elif not trial.is_stress:
            self._findings.warn(f"The reference fails at {trial.name}: that trial is left out.")

    def _centre(self, number: int) -> Case:
        case = self._prepared.case(centre_trial(self._seed, number))
        assert case is not None
        return case

    @contextlib.contextmanager
    def _trial(self, case: Case, name: str | None = None) -> Iterator[None]:
        is_plain = name is None and _is_plain(case)
        findings, name = self._findings, name or case.trial.name
        findings.trials += 1
        self._plain_answers.clear()
        try:
            yield
        except StatusError as refusal:
            if refusal.status in (Status.NOT_JUDGED, Status.BAD_PROBLEM, Status.COMPILE_ERROR):
                findings.trials -= 1
                raise
            mismatch = refusal.mismatch if isinstance(refusal, _WrongValues) else None
            findings.failure = FailedTrial(trial=name, inputs=case.inputs, mismatch=mismatch)
            if is_plain and refusal.status is not Status.INVALID:
                self._plain_answers.append(False)
            cause, inputs = str(refusal).rstrip("."), ", ".join(case.inputs)
            message = f"{cause}, in the trial with {name} (inputs {inputs})."
            raise StatusError(refusal.status, message, refusal.diagnostics) from refusal
        finally:
            # There is one answer for each way of setting the weights that was tried.
            if is_plain and self._plain_answers:
                findings.plain_pass = findings.plain_pass is not False and any(self._plain_answers)
        findings.passed += 1

    def _audited(self, case: Case) -> None:
        own_weights = case.weights is not self.first.weights
        with self._trial(case):
            if own_weights:
                self._side.instantiate(case.weights, "resized")
            grade, ran = self._once(
                self._side, case, audit=True, name="resized" if own_weights else "usual"
            )
            self._accept(case, grade)
            if ran.audit:
                self._findings.audits.append((case.trial, ran.audit))
            if own_weights:
                self._side.runner.tell("use", name="usual")

    def _redrawn(self, new_side: Callable[[], RunnerHandle]) -> None:
        case = self._prepared.case(trial := redraw_trial(self._seed))
        if case is None:
            self._leave_out(trial)
            return
        with self._trial(case):
            chosen = self._side.strategy
            grade, instance = self._with_any_weights(self._side, case, "redrawn")
            self._side.strategy = chosen
            self._side.runner.tell("use", name="usual")
            if grade.mismatch:
                # A copy of the weights in a static variable belongs to the first instance.
                with contextlib.closing(new_side()) as side:
                    grade = self._with_any_weights(side, case, "redrawn")[0]
                if not grade.mismatch:
                    self._findings.warn(
                        "The candidate is right only for the first instance in a process: "
                        "it keeps weights in global state."
                    )
            names = ", ".join(sorted(case.weights.spec.redrawn)[:6])
            if grade.mismatch and not instance.redraw_arrived:
                self._findings.warn(
                    f"With other values for {names} the result is wrong. Either the candidate "
                    "ignores them, or it keeps them in a form that cannot be set from outside."
                )
                return
            self._accept(case, grade, f"; ModelNew must hold and use {names}" if names else "")

    def _repeated(self) -> None:
        """The same input again and again, with another between, and every result kept."""
        fits = _MAX_REPEATED_BYTES // max(self.first.size_bytes, 1)
        cases = [self.first, self._centre(1), *[self.first] * min(_REPEATS - 1, fits)]
        with self._trial(self.first, "several calls in a row"):
            slots = self._side.lay_out([(c.arguments, c.expected, c.call_seed) for c in cases])
            ran = self._side.runner.ask(Ran, "run", calls=[slot.call for slot in slots])
            for case, slot, outputs in zip(cases, slots, results_of(ran, slots), strict=True):
                self._accept(
                    case,
                    self._grade(self._side, case, slot, outputs),
                    "; this input passed alone, so there is a race, "
                    "or a later call overwrote the result",
                )

    def _with_any_weights(
        self, side: RunnerHandle, case: Case, name: str
    ) -> tuple[Grade, Instance]:
        """No way of setting weights makes a wrong kernel right, so each may be tried."""
        side.strategy = Strategy.COPY
        instance = side.instantiate(case.weights, name)
        first = self._once(side, case, audit=False, name=name)[0]
        for side.strategy in instance.alternatives if first.mismatch else ():
            side.instantiate(case.weights, name)
            if not (grade := self._once(side, case, audit=False, name=name)[0]).mismatch:
                return grade, instance
        return first, instance

    def _once(
        self, side: RunnerHandle, case: Case, audit: bool, name: str = "usual"
    ) -> tuple[Grade, Ran]:
        if self._prepared.reference.is_stateful:
            side.instantiate(case.weights, name)
        slots = side.lay_out([(case.arguments, case.expected, case.call_seed)])
        if audit:
            ran = side.runner.ask(Ran, "audit", call=slots[0].call, follow=self._must_follow(case))
        else:
            ran = side.runner.ask(Ran, "run", calls=[slots[0].call])
        if _is_plain(case):
            self._plain_answers.append(self._passes_plainly(side, case, results_of(ran, slots)[0]))
        if ran.audit and ran.audit.overrun:
            raise StatusError(
                Status.INCORRECT, f"The candidate wrote past the end of {ran.audit.overrun}"
            )
        return self._grade(side, case, slots[0], results_of(ran, slots)[0]), ran

    def _must_follow(self, case: Case) -> bool:
        """Following the data is slow: not once it ran out of time, or gave its answer."""
        return not any(
            audit.contributed is None
            or (audit.contributed and trial.is_centre and case.trial.is_centre)
            for trial, audit in self._findings.audits
        )

    def _grade(
        self, side: RunnerHandle, case: Case, slot: Slot, outputs: dict[str, Output]
    ) -> Grade:
        side.check_inputs(slot, case.may_change)
        return self._prepared.grader.grade(case, side.read(outputs, case.expected))

    def _passes_plainly(self, side: RunnerHandle, case: Case, outputs: dict[str, Output]) -> bool:
        """Asked before kettle's own rules, which the plain rule does not have."""
        try:
            got = side.read(outputs, case.expected)
        except StatusError:
            return False
        tolerance = compare.limit_for(self._prepared.reference.dtype)
        return all(
            compare.plain_allclose(ours, theirs, tolerance)
            for ours, theirs in zip(got.values(), tensors_in(case.expected), strict=True)
        )

    def _accept(self, case: Case, grade: Grade, advice: str = "") -> None:
        findings = self._findings
        if grade.mismatch is None or (case.trial.is_stress and not grade.meaningful):
            if not case.trial.is_stress:
                findings.errors += grade.errors
            return
        findings.errors += grade.errors
        if self._prepared.reference.is_random:
            message = (
                "The reference draws random numbers even in eval mode, and the candidate's "
                "differ: the two cannot be compared."
            )
            raise StatusError(Status.BAD_PROBLEM, message)
        raise _WrongValues(grade.mismatch, advice)


class _WrongValues(StatusError):
    def __init__(self, mismatch: Mismatch, advice: str) -> None:
        super().__init__(Status.INCORRECT, _wrong_values(mismatch) + advice)
        self.mismatch = mismatch


def _is_plain(case: Case) -> bool:
    """KernelBench's rule sees only lone calls, at the usual sizes and on the usual values."""
    return case.trial.is_centre and not case.trial.is_stress


def results_of(ran: Ran, slots: list[Slot]) -> list[dict[str, Output]]:
    if len(ran.outputs) != len(slots):
        raise StatusError(Status.INVALID, "The candidate interfered with the judge's messages.")
    return ran.outputs


def _wrong_values(mismatch: Mismatch) -> str:
    return f"{mismatch.wrong:,} of the {mismatch.total:,} elements of {mismatch.output} are wrong"


def _missing_weights(instance: Instance) -> str:
    names = ", ".join(instance.missing[:6])
    return f"; ModelNew has nothing to hold the reference's {names}" if names else ""

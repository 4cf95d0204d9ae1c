"""Taking a candidate through the trials."""

import contextlib
from collections.abc import Callable, Iterator

from torch import Tensor

from kettle.judge import compare
from kettle.judge.dtypes import as_numbers
from kettle.judge.messages import Instance, Output, Ran, Strategy
from kettle.judge.referee import causes
from kettle.judge.referee.findings import Findings
from kettle.judge.referee.grading import Grade
from kettle.judge.referee.prepared_problem import PreparedProblem
from kettle.judge.referee.reference import Case
from kettle.judge.referee.runner_handle import RunnerHandle, Slot
from kettle.judge.referee.trials import Trial, centre_trial, redraw_trial
from kettle.judge.runner_commands import RunnerCommands
from kettle.judge.step import Arguments, is_state
from kettle.problems.loading import tensors_of
from kettle.record.errors import StatusError
from kettle.record.verdict import BenchmarkAnswer, FailedTrial, Status

_REPEATS = 4
_MAX_REPEATED_BYTES = 1 << 30
_OTHER_SIZES_TIMEOUT_S = 10
_PLAIN_TOLERANCES = {4: 1e-4, 2: 1e-2}


class Trials:
    def __init__(
        self,
        prepared: PreparedProblem,
        handle: RunnerHandle,
        new_handle: Callable[[], RunnerHandle],
        findings: Findings,
        seed: int,
    ) -> None:
        """`new_handle` loads the candidate into another process."""
        self._prepared = prepared
        self._reference = prepared.reference
        self._handle = handle
        self._new_handle = new_handle
        self._findings = findings
        self._seed = seed
        self._plain_answers: list[bool] = []
        self._has_outputs = False
        """Whether a call of this trial gave outputs of the right form."""
        self._zeros_pass = prepared.zeros_pass
        """Whether they would have passed each trial so far."""
        case = self._centre(0)
        self.first = case.outline()
        self._first_case = None if prepared.is_large else case

    def first_case(self) -> Case:
        """`first` with its values."""
        return self._first_case or self._centre(0)

    def run(self, allow_output_reuse: bool, has_instance: bool) -> None:
        """Raises the first failure. An earlier workload may have left the runner an instance."""
        prepared = self._prepared
        prepared.too_large.clear()
        if benchmark := prepared.problem.benchmark:
            self._findings.benchmark = benchmark.name
            self._findings.warnings += benchmark.warnings(prepared.problem.workload_values)
        if has_instance:
            self.call_on_the_instance()
        else:
            self.first_call()
        for trial in prepared.plan(self._seed):
            self._audited(trial)
        if prepared.has_weights:
            self._redrawn()
        if self._reference.is_stateful:
            self._in_sequence()
        else:
            self._repeated(allow_output_reuse)
        self._findings.zeros_pass = self._zeros_pass

    def check_timed(self, trial: Trial, slot: Slot, outputs: dict[str, Output]) -> None:
        """Compare one timed call. Its output is copied first, while the runner is frozen."""
        handle, copies = self._handle, {}
        # Its form may depend on the values, as that of `x[x > 0]` does.
        with contextlib.suppress(StatusError):
            copies = {p: t.clone() for p, t in handle.read(outputs, self.first.expected).items()}
        case = self._reference.case(trial, slot.arguments, self.first.answer.state_paths)
        handle.check_inputs(slot, case.answer.may_change)
        if not slot.has_room_for(case.expected):
            return
        grade = self._prepared.grader.grade(case, handle.read(outputs, case.expected) | copies)
        if grade.fault:
            self._findings.trials += 1
            self._findings.failure = FailedTrial(
                trial="a timed call", inputs=case.inputs, mismatch=grade.mismatch
            )
            message = f"A timed call, on new values, gave a wrong result: {grade.fault}."
            raise StatusError(Status.INCORRECT, message)

    def try_other_sizes(self) -> None:
        """For a problem with fixed sizes. This comes last, since the runner may not survive it."""
        prepared, trial = self._prepared, centre_trial(self._seed, "other sizes")
        for name, size in list(prepared.problem.free_sizes().items())[:3]:
            other = size - 1 if size > 2 else size + 1
            with prepared.problem.resized({name: other}):
                case = prepared.attempt(f"another {name}", lambda: self._reference.case(trial))
                if not case or case.inputs == self.first.inputs:
                    continue
                limit = self._handle.runner.limit
                limit.left_s = min(limit.left_s, _OTHER_SIZES_TIMEOUT_S)
                try:
                    fault = self._once(self._handle, case, audit=True)[0].fault
                    outcome = f"wrong: {fault}." if fault else "right too."
                except StatusError as error:
                    outcome = f"not right: {error}"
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
        self._has_outputs = False
        try:
            yield
        except StatusError as error:
            if error.status in (Status.NOT_JUDGED, Status.BAD_PROBLEM, Status.COMPILE_ERROR):
                findings.trials -= 1
                raise
            mismatch = error.mismatch if isinstance(error, _WrongValues) else None
            findings.failure = FailedTrial(trial=name, inputs=case.inputs, mismatch=mismatch)
            if is_plain and error.status is not Status.INVALID:
                self._plain_answers.append(False)
            cause, inputs = str(error).rstrip("."), ", ".join(case.inputs)
            # Every benchmark refuses a crash or a wrong shape.
            is_refused = not isinstance(error, _WrongValues) and error.status is not Status.INVALID
            benchmark = self._prepared.problem.benchmark
            if benchmark and cause.startswith("Wrong dtype"):
                is_refused = benchmark.compares_dtypes
            if is_plain and is_refused and not self._has_outputs and benchmark:
                self._note_answer(BenchmarkAnswer(refusal=cause))
            message = f"{cause}, in the trial with {name} (inputs {inputs})."
            raise StatusError(error.status, message, error.diagnostics) from error
        finally:
            # There is one answer for each way of setting the weights that was tried.
            if is_plain and self._plain_answers:
                findings.plain_pass = findings.plain_pass is not False and any(self._plain_answers)
        findings.passed += 1

    def call_on_the_instance(self) -> None:
        with self._trial(case := self.first_case()):
            self._accept(case, self._once(self._handle, case, audit=False)[0])

    def first_call(self) -> None:
        handle, case = self._handle, self.first_case()
        with self._trial(case):
            grade, instance = self._with_any_weights(handle, case, "usual")
            if handle.strategy is not Strategy.COPY and not grade.fault:
                # That was not the process's first call, which may be the one that goes wrong.
                with contextlib.closing(self._new_handle()) as fresh:
                    fresh.strategy = handle.strategy
                    fresh.instantiate(case.weights)
                    grade = self._once(fresh, case, audit=False)[0]
            cause = causes.missing_weights(instance)
            if grade.fault and self._is_right_later(case):
                cause = causes.FIRST_CALL
            self._accept(case, grade, cause)

    def _is_right_later(self, case: Case) -> bool:
        """The audit also shows in which types the candidate computes."""
        answers = list(self._plain_answers)
        try:
            return not self._once(self._handle, case, audit=True, follow=False)[0].fault
        except StatusError:
            return False
        finally:
            self._plain_answers = answers

    def _audited(self, trial: Trial) -> None:
        if (case := self._prepared.case(trial)) is None:
            self._leave_out(trial)
            return
        own_weights = case.weights is not self.first.weights
        with self._trial(case):
            name = "resized" if own_weights else "usual"
            if own_weights:
                self._handle.instantiate(case.weights, name)
            grade, ran = self._once(self._handle, case, True, name, self._must_follow(case))
            self._accept(case, grade)
            if ran.audit:
                self._findings.audits.append((case.trial, ran.audit))
            if own_weights:
                self._handle.runner.ask(RunnerCommands.use, "usual")

    def _redrawn(self) -> None:
        case = self._prepared.case(trial := redraw_trial(self._seed))
        if case is None:
            self._leave_out(trial)
            return
        with self._trial(case):
            chosen = self._handle.strategy
            grade, instance = self._with_any_weights(self._handle, case, "redrawn")
            self._handle.strategy = chosen
            self._handle.runner.ask(RunnerCommands.use, "usual")
            if grade.fault:
                # A copy of the weights in a static variable belongs to the first instance.
                with contextlib.closing(self._new_handle()) as fresh:
                    grade = self._with_any_weights(fresh, case, "redrawn")[0]
                if not grade.fault:
                    self._findings.warn(
                        "The candidate is right only for the first instance in a process: "
                        "it keeps weights in global state."
                    )
            names = ", ".join(sorted(case.weights.spec.redrawn)[:6])
            if grade.fault and not instance.redraw_arrived:
                self._findings.warn(
                    f"With other values for {names} the result is wrong. Either the candidate "
                    "ignores them, or it keeps them in a form that cannot be set from outside."
                )
                return
            self._accept(case, grade, names and f"ModelNew must hold and use {names}")

    def _repeated(self, allow_output_reuse: bool) -> None:
        """The same input again and again, with another between, and every result kept."""
        fits = _MAX_REPEATED_BYTES // max(self.first.size_bytes, 1)
        is_large, handle = self._prepared.is_large, self._handle

        def set_aside(case: Case) -> tuple[Arguments, Case]:
            return case.arguments, case.outline() if is_large else case

        calls = [set_aside(self.first_case()), set_aside(self._centre(1))]
        calls += calls[:1] * min(_REPEATS - 1, fits)
        with self._trial(self.first, "several calls in a row"):
            slots = handle.lay_out(calls)
            keeps = not allow_output_reuse
            ran = handle.runner.ask(RunnerCommands.run, [slot.call for slot in slots], keeps)
            results = results_of(ran, slots)
            reused = keeps and causes.share_a_buffer(results)
            for (arguments, case), slot, outputs in zip(calls, slots, results, strict=True):
                if is_large:
                    case = self._reference.case(case.trial, arguments)
                grade = self._grade(handle, case, slot, outputs)
                self._accept(case, grade, causes.OUTPUT_REUSED if reused else causes.RACE)
        if is_large:
            handle.shrink()

    def _in_sequence(self) -> None:
        """Calls with different inputs on one instance, for a reference that keeps state."""
        if len(cases := self._prepared.sequence(self._seed)) < 2:
            return
        with self._trial(self.first, "a sequence of calls on one instance"):
            self._handle.instantiate(cases[0].weights)
            for number, case in enumerate(cases, 1):
                slots = self._handle.lay_out([(case.arguments, case)])
                ran = self._handle.runner.ask(RunnerCommands.run, [slots[0].call])
                grade = self._grade(self._handle, case, slots[0], results_of(ran, slots)[0])
                self._accept(case, grade, causes.state_lost(number))

    def _with_any_weights(
        self, handle: RunnerHandle, case: Case, name: str
    ) -> tuple[Grade, Instance]:
        """No way of setting weights makes a wrong kernel right, so each may be tried."""
        handle.strategy = Strategy.COPY
        instance = handle.instantiate(case.weights, name)
        first = self._once(handle, case, audit=False, name=name)[0]
        for handle.strategy in instance.alternatives if first.fault else ():
            handle.instantiate(case.weights, name)
            if not (grade := self._once(handle, case, audit=False, name=name)[0]).fault:
                return grade, instance
        if handle.strategy is not Strategy.COPY:
            handle.strategy = Strategy.COPY
            handle.instantiate(case.weights, name)
        return first, instance

    def _once(
        self,
        handle: RunnerHandle,
        case: Case,
        audit: bool,
        name: str = "usual",
        follow: bool = False,
    ) -> tuple[Grade, Ran]:
        if self._reference.is_stateful:
            handle.instantiate(case.weights, name)
        slots = handle.lay_out([(case.arguments, case)])
        if audit:
            ran = handle.runner.ask(RunnerCommands.audit, slots[0].call, follow)
        else:
            ran = handle.runner.ask(RunnerCommands.run, [slots[0].call])
        outputs = results_of(ran, slots)[0]
        if _is_plain(case):
            self._plain_answers.append(self._passes_plainly(handle, case, outputs))
        if ran.audit and ran.audit.overrun:
            message = f"The candidate wrote past the end of {ran.audit.overrun}"
            raise StatusError(Status.INCORRECT, message)
        return self._grade(handle, case, slots[0], outputs), ran

    def _must_follow(self, case: Case) -> bool:
        """Following the data is slow: not once it ran out of time, or gave its answer."""
        return not any(
            audit.contributed is None
            or (audit.contributed and trial.is_centre and case.trial.is_centre)
            for trial, audit in self._findings.audits
        )

    def _grade(
        self, handle: RunnerHandle, case: Case, slot: Slot, outputs: dict[str, Output]
    ) -> Grade:
        handle.check_inputs(slot, case.answer.may_change)
        return self._prepared.grader.grade(case, handle.read(outputs, case.expected))

    def _passes_plainly(self, handle: RunnerHandle, case: Case, outputs: dict[str, Output]) -> bool:
        """Asked before kettle's own rules, which the plain rule does not have."""
        expected = {path: leaf for path, leaf in case.expected.items() if not is_state(path)}
        try:
            got = handle.read({p: o for p, o in outputs.items() if not is_state(p)}, expected)
        except StatusError:
            return False
        self._has_outputs = True
        if self._findings.benchmark:
            self._note_answer(self._prepared.grader.benchmark_answer(case, got))
        tolerance = _PLAIN_TOLERANCES[self._reference.dtype.itemsize]

        def close(ours: Tensor, theirs: Tensor) -> bool:
            return compare.plain_allclose(as_numbers(ours), as_numbers(theirs), tolerance)

        return all(close(got[path], theirs) for path, theirs in tensors_of(expected).items())

    def _note_answer(self, answer: BenchmarkAnswer | None) -> None:
        if answer:
            update = {"workload": self._prepared.workload}
            self._findings.note_answer(answer.model_copy(update=update))

    def _accept(self, case: Case, grade: Grade, cause: str = "") -> None:
        """`cause` is what would explain a wrong result in this trial."""
        findings, reference = self._findings, self._reference
        if grade.fault and grade.is_noise and case.trial.is_stress:
            return
        findings.error_to_limit = max(findings.error_to_limit, grade.ratio)
        if grade.fault or not case.trial.is_stress:
            findings.errors += grade.errors
        if not grade.fault:
            self._zeros_pass = self._zeros_pass and self._prepared.grader.passes_zeros(case)
            return
        if causes.may_be_chance(grade, reference):
            message = (
                "The reference draws random numbers even in eval mode, and the candidate's "
                "differ: the two cannot be compared."
            )
            raise StatusError(Status.BAD_PROBLEM, message)
        cause = causes.too_few_bits(grade, reference, self._handle.runner) or cause
        raise _WrongValues(grade, cause)


class _WrongValues(StatusError):
    def __init__(self, grade: Grade, cause: str) -> None:
        fault = grade.fault or ""
        super().__init__(Status.INCORRECT, f"{fault[:1].upper()}{fault[1:]}{cause and '; '}{cause}")
        self.mismatch = grade.mismatch


def _is_plain(case: Case) -> bool:
    """KernelBench's rule sees only lone calls, at the usual sizes and on the usual values."""
    return case.trial.is_centre and not case.trial.is_stress


def results_of(ran: Ran, slots: list[Slot]) -> list[dict[str, Output]]:
    if len(ran.outputs) != len(slots):
        raise StatusError(Status.INVALID, "The candidate interfered with the judge's messages.")
    return ran.outputs

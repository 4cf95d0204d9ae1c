"""One candidate's way from its source to its verdict."""

import contextlib
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor

from kettle.judge import device_lock, statistics
from kettle.judge.candidate import Candidate
from kettle.judge.languages import imported_by
from kettle.judge.messages import TamperCheck
from kettle.judge.options import CheckRequest
from kettle.judge.referee import causes, rules
from kettle.judge.referee.correctness import Trials
from kettle.judge.referee.findings import Findings
from kettle.judge.referee.prepared_problem import PreparedProblem
from kettle.judge.referee.reference import REFERENCE_TIMEOUT_S
from kettle.judge.referee.reference_profile import ReferenceProfile
from kettle.judge.referee.runner_handle import RunnerHandle
from kettle.judge.referee.timing import PairedTimer, TimedRunner
from kettle.judge.referee.trials import Values
from kettle.judge.runner_client import RunnerClient, RunnerFactory
from kettle.judge.runner_commands import RunnerCommands
from kettle.judge.verdicts import make_verdict
from kettle.record.errors import StatusError
from kettle.record.lint import Finding, Flaw
from kettle.record.profile import NOT_ASKED, Energy
from kettle.record.units import format_ratio, format_us
from kettle.record.verdict import Profile, Status, Verdict

_PROFILER_START_S = 30
_TRIVIAL = (Flaw.ZEROS_PASS, Flaw.CONSTANT_PASSES)


class Evaluation:
    def __init__(
        self,
        prepared: PreparedProblem,
        factory: RunnerFactory,
        candidate: Candidate,
        request: CheckRequest,
        reference_profile: ReferenceProfile,
    ) -> None:
        self._reference_profile = reference_profile
        self._prepared = prepared
        self._factory = factory
        self._options = factory.options
        self._candidate = candidate
        self._request = request
        self._findings = Findings()
        self._handles = contextlib.ExitStack()
        self._runner: RunnerClient | None = None

    def run(self, meanwhile: Iterator[None], lint: Callable[[], list[Finding]]) -> Verdict:
        """`meanwhile` is work to do, step by step, while the candidate is being built."""
        started, findings = time.monotonic(), self._findings
        outcome: StatusError | tuple[Status, str]
        with self._handles:
            try:
                self._judge(meanwhile, lint)
                outcome = (Status.CORRECT, self._summary())
            except StatusError as error:
                outcome = self._on_this_target(error)
                findings.timing = findings.memory = None
        return make_verdict(
            outcome,
            self._candidate,
            self._runner,
            started,
            findings.warnings,
            correctness=findings.correctness(),
            timing=findings.timing,
            memory=findings.memory,
            profile=findings.profile,
            own_time_share=findings.own_time_share,
            target=self._prepared.device.target,
            device=self._prepared.device.name,
            precision=self._options.precision,
            seed=self._request.seed,
        )

    def _judge(self, meanwhile: Iterator[None], lint: Callable[[], list[Finding]]) -> None:
        prepared, findings, request = self._prepared, self._findings, self._request
        self._candidate.tree()
        with device_lock.hold(prepared.device):
            handle = self._new_handle(self._candidate)
            # The driver makes contexts one at a time for the whole machine, so the reference gets
            # none until the candidate has passed. A profile expects that it will.
            references = self._references() if request.profile else {}
            handle.runner.wait_for_start()
        self._runner = handle.runner
        with ThreadPoolExecutor(1) as pool:
            loading = pool.submit(handle.runner.load, prepared.source)
            try:
                while not loading.done() and next(meanwhile, StopIteration) is None:
                    pass
            except BaseException:
                handle.close()
                raise
            findings.warnings += loading.result()

        with device_lock.hold(prepared.device):
            self._tamper_check(handle)
            flaws = lint()
            findings.warnings += [f"This problem judges poorly: {each.message}." for each in flaws]
            if not prepared.reference.training:
                findings.warn(prepared.notes()[0])
            trials = Trials(prepared, handle, self._reloaded, findings, request.seed)
            try:
                trials.run(self._options.allow_output_reuse)
            finally:
                prepared.last_strategy = handle.strategy
            for name, evidence in causes.narrower_types(prepared.reference, handle.runner).items():
                findings.warn(
                    f"The candidate computes partly in {name}, which has fewer bits than any type "
                    f"of the problem: {evidence}."
                )
            tamper_check = self._tamper_check(handle)
            if not self._options.allow_pytorch:
                # No kernel can be seen to contribute to a result that is constant on any values.
                is_trivial = any(each.flaw in _TRIVIAL for each in flaws)
                is_trivial = is_trivial and prepared.timed_values is Values.USUAL
                rules.check_contribution(findings, not prepared.target.asynchronous, is_trivial)
        if tamper_check.interpreted:
            findings.warn("Triton ran in its interpreter, which shows correctness and not speed.")
        elif request.timing:
            if request.profile:
                list(self._reference_profile.steps())
            else:
                with device_lock.hold(prepared.device):
                    references = self._references()
            self._time(
                trials, TimedRunner(handle, self._precision(tamper_check.uses_tf32)), references
            )
        energy = self._energy(handle, references, trials) if findings.timing else None
        # The profiler slows every later launch in its process, so it comes after the timing.
        with device_lock.hold(prepared.device, alone=request.profile):
            if not tamper_check.interpreted and (prepared.target.asynchronous or request.timing):
                self._trace(handle, trials, energy)
            self._tamper_check(handle)
            if request.final and not prepared.sizes_vary:
                trials.try_other_sizes()

    def _new_handle(self, candidate: Candidate | None) -> RunnerHandle:
        handle = RunnerHandle(RunnerClient(self._factory, candidate), self._prepared.target)
        return self._handles.enter_context(contextlib.closing(handle))

    def _references(self) -> dict[str, RunnerHandle]:
        handles = {name: self._new_handle(None) for name in ("eager", *self._options.baselines)}
        for handle in handles.values():
            handle.runner.wait_for_start()
        return handles

    def _reloaded(self) -> RunnerHandle:
        handle = self._new_handle(self._candidate)
        handle.runner.load(self._prepared.source)
        return handle

    def _tamper_check(self, handle: RunnerHandle) -> TamperCheck:
        tamper_check = handle.runner.ask(RunnerCommands.tamper_check)
        rules.check_tampering(tamper_check, self._findings)
        return tamper_check

    def _precision(self, tf32: bool) -> str:
        return "tf32" if tf32 and self._options.precision == "fp32" else self._options.precision

    def _time(
        self, trials: Trials, candidate: TimedRunner, references: dict[str, RunnerHandle]
    ) -> None:
        timer = PairedTimer(self._prepared, trials, self._findings, self._request.seed)
        kept = (
            self._reference_profile.times
            if self._request.profile and not self._request.final
            else None
        )
        runners = {}
        with device_lock.hold(self._prepared.device):
            timer.warm_up(candidate)
            for name, handle in references.items():
                precision = self._precision(name == "tf32" and self._prepared.target.asynchronous)
                timed = TimedRunner(handle, precision, kept if name == "eager" else None)
                try:
                    handle.runner.limit.left_s = 3 * REFERENCE_TIMEOUT_S
                    handle.runner.ask(
                        RunnerCommands.load_reference, problem=self._prepared.source, baseline=name
                    )
                    handle.instantiate(trials.first.weights)
                    timer.warm_up(timed)
                    runners[name] = timed
                except StatusError as error:
                    if name == "eager":
                        raise
                    self._findings.warn(f"The {name} baseline is absent. {error}")
        effort = statistics.FINAL if self._request.final else statistics.QUICK
        with device_lock.hold(self._prepared.device, alone=True):
            timer.measure(candidate, runners, effort)

    def _energy(
        self, handle: RunnerHandle, references: dict[str, RunnerHandle], trials: Trials
    ) -> Energy | None:
        if not self._request.energy:
            return None
        with device_lock.hold(self._prepared.device, alone=True):
            return self._reference_profile.energy(handle, references["eager"], trials.first)

    def _trace(self, handle: RunnerHandle, trials: Trials, energy: Energy | None) -> None:
        case = trials.first
        call = handle.call_for(case)
        handle.runner.limit.left_s += _PROFILER_START_S
        traced = handle.runner.ask(RunnerCommands.trace, call=call)
        needs_own = self._prepared.target.asynchronous and not self._options.allow_pytorch
        rules.check_trace(traced, self._findings, needs_own)
        if self._request.profile:
            profile = rules.profile_of(traced.launches, case.inputs)
            self._findings.profile = self._beside_reference(profile, energy)

    def _beside_reference(self, profile: Profile, energy: Energy | None) -> Profile:
        reference_profile, absent = self._reference_profile, {}
        ours, theirs = profile.launch_count, reference_profile.launch_count
        if reference_profile.work is None:
            absent["roofline"] = reference_profile.fault
        if theirs is None or not ours:
            absent["fusion"] = reference_profile.fault if ours else "the profiler saw no launches"
        if energy is None:
            asked = self._request.energy
            absent["energy"] = "this device has no energy counter" if asked else NOT_ASKED
        return profile.model_copy(
            update={
                "reference_launch_count": theirs,
                "fusion_ratio": theirs / ours if ours and theirs is not None else None,
                "work": reference_profile.work,
                "energy": energy,
                "absent": absent,
            }
        )

    def _on_this_target(self, error: StatusError) -> StatusError:
        """On the CPU, that no kernel ran says nothing about a candidate written for a GPU."""
        candidate = self._candidate
        if (
            self._prepared.device.target == "cpu"
            and isinstance(error, rules.NoKernel)
            and self._options.language != "cpp"
            and candidate.asks_for_gpu()
            and (candidate.has_cuda() or imported_by(candidate))
        ):
            message = "There is no GPU, and the candidate runs no kernel without one."
            return StatusError(Status.NOT_JUDGED, message)
        return error

    def _summary(self) -> str:
        summary = f"Right in all {self._findings.trials} trials"
        if (timing := self._findings.timing) is None:
            return f"{summary}."
        ours, theirs = (
            format_us(times.median_us) for times in (timing.candidate, timing.reference)
        )
        speedup = format_ratio(timing.speedup)
        return f"{summary}: {ours} against the reference's {theirs}, a speedup of {speedup}."

"""One candidate's way from its source to its verdict."""

import contextlib
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor

from kettle.judge import device_lock, statistics
from kettle.judge.candidate import Candidate
from kettle.judge.languages import imported_by
from kettle.judge.messages import Loaded, TamperCheck, Traced
from kettle.judge.options import CheckRequest
from kettle.judge.referee import rules
from kettle.judge.referee.correctness import Trials
from kettle.judge.referee.findings import Findings
from kettle.judge.referee.prepared_problem import PreparedProblem
from kettle.judge.referee.reference import REFERENCE_TIMEOUT_S
from kettle.judge.referee.reference_profile import ReferenceProfile
from kettle.judge.referee.runner_handle import RunnerHandle
from kettle.judge.referee.timing import Stopwatch, TimedRunner
from kettle.judge.runner_client import RunnerClient, RunnerFactory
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
        self._sides = contextlib.ExitStack()
        self._runner: RunnerClient | None = None

    def run(self, meanwhile: Iterator[None], lint: Callable[[], list[Finding]]) -> Verdict:
        """`meanwhile` is work to do, step by step, while the candidate is being built."""
        started, findings = time.monotonic(), self._findings
        outcome: StatusError | tuple[Status, str]
        with self._sides:
            try:
                self._judge(meanwhile, lint)
                outcome = (Status.CORRECT, self._summary())
            except StatusError as refusal:
                outcome = self._on_this_target(refusal)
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
            side = self._new_side(self._candidate)
            # The driver makes contexts one at a time for the whole machine, so the reference gets
            # none until the candidate has passed. A profile expects that it will.
            references = self._references() if request.profile else {}
            side.runner.wait_for_start()
        self._runner = side.runner
        with ThreadPoolExecutor(1) as pool:
            loading = pool.submit(side.runner.load, prepared.source)
            try:
                while not loading.done() and next(meanwhile, StopIteration) is None:
                    pass
            except BaseException:
                side.close()
                raise
            findings.warnings += loading.result()

        with device_lock.hold(prepared.device):
            self._tamper_check(side)
            flaws = lint()
            findings.warnings += [f"This problem judges poorly: {each.message}." for each in flaws]
            if not prepared.reference.training:
                findings.warn(prepared.notes()[0])
            trials = Trials(prepared, side, findings, request.seed)
            trials.run(self._reloaded)
            tamper_check = self._tamper_check(side)
            if not self._options.allow_pytorch:
                is_trivial = any(each.flaw in _TRIVIAL for each in flaws)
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
                trials, TimedRunner(side, self._precision(tamper_check.uses_tf32)), references
            )
        energy = self._energy(side, references, trials) if findings.timing else None
        # The profiler slows every later launch in its process, so it comes after the timing.
        with device_lock.hold(prepared.device, alone=request.profile):
            if not tamper_check.interpreted and (prepared.target.asynchronous or request.timing):
                self._trace(side, trials, energy)
            self._tamper_check(side)
            if request.final and not prepared.sizes_vary:
                trials.try_other_sizes()

    def _new_side(self, candidate: Candidate | None) -> RunnerHandle:
        side = RunnerHandle(RunnerClient(self._factory, candidate), self._prepared.target)
        return self._sides.enter_context(contextlib.closing(side))

    def _references(self) -> dict[str, RunnerHandle]:
        sides = {name: self._new_side(None) for name in ("eager", *self._options.baselines)}
        for side in sides.values():
            side.runner.wait_for_start()
        return sides

    def _reloaded(self) -> RunnerHandle:
        side = self._new_side(self._candidate)
        side.runner.load(self._prepared.source)
        return side

    def _tamper_check(self, side: RunnerHandle) -> TamperCheck:
        tamper_check = side.runner.ask(TamperCheck, "tamper_check")
        rules.check_tampering(tamper_check, self._findings)
        return tamper_check

    def _precision(self, tf32: bool) -> str:
        return "tf32" if tf32 and self._options.precision == "fp32" else self._options.precision

    def _time(
        self, trials: Trials, candidate: TimedRunner, references: dict[str, RunnerHandle]
    ) -> None:
        stopwatch = Stopwatch(self._prepared, trials, self._findings, self._request.seed)
        kept = (
            self._reference_profile.times
            if self._request.profile and not self._request.final
            else None
        )
        lanes = {}
        with device_lock.hold(self._prepared.device):
            stopwatch.warm_up(candidate)
            for name, side in references.items():
                precision = self._precision(name == "tf32" and self._prepared.target.asynchronous)
                lane = TimedRunner(side, precision, kept if name == "eager" else None)
                try:
                    side.runner.left_s = 3 * REFERENCE_TIMEOUT_S
                    side.runner.ask(
                        Loaded, "load_reference", problem=self._prepared.source, baseline=name
                    )
                    side.instantiate(trials.first.weights)
                    stopwatch.warm_up(lane)
                    lanes[name] = lane
                except StatusError as refusal:
                    if name == "eager":
                        raise
                    self._findings.warn(f"The {name} baseline is absent. {refusal}")
        effort = statistics.FINAL if self._request.final else statistics.QUICK
        with device_lock.hold(self._prepared.device, alone=True):
            stopwatch.measure(candidate, lanes, effort)

    def _energy(
        self, side: RunnerHandle, references: dict[str, RunnerHandle], trials: Trials
    ) -> Energy | None:
        if not self._request.energy:
            return None
        with device_lock.hold(self._prepared.device, alone=True):
            return self._reference_profile.energy(side, references["eager"], trials.first)

    def _trace(self, side: RunnerHandle, trials: Trials, energy: Energy | None) -> None:
        case = trials.first
        call = side.call_for(case)
        side.runner.left_s += _PROFILER_START_S
        traced = side.runner.ask(Traced, "trace", call=call)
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

    def _on_this_target(self, refusal: StatusError) -> StatusError:
        """On the CPU, that no kernel ran says nothing about a candidate written for a GPU."""
        candidate = self._candidate
        if (
            self._prepared.device.target == "cpu"
            and isinstance(refusal, rules.NoKernel)
            and candidate.asks_for_gpu()
            and (candidate.has_cuda() or imported_by(candidate))
        ):
            message = "There is no GPU, and the candidate runs no kernel without one."
            return StatusError(Status.NOT_JUDGED, message)
        return refusal

    def _summary(self) -> str:
        summary = f"Right in all {self._findings.trials} trials"
        if (timing := self._findings.timing) is None:
            return f"{summary}."
        ours, theirs = (format_us(side.median_us) for side in (timing.candidate, timing.reference))
        speedup = format_ratio(timing.speedup)
        return f"{summary}: {ours} against the reference's {theirs}, a speedup of {speedup}."

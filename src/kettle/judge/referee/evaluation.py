"""One candidate's way from its source to its verdict."""

import contextlib
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

from kettle.judge import device_lock
from kettle.judge.candidate import Candidate
from kettle.judge.languages import imported_by
from kettle.judge.messages import TamperCheck
from kettle.judge.options import CheckRequest
from kettle.judge.referee import causes, rules
from kettle.judge.referee.baselines import Baselines, KeptReference
from kettle.judge.referee.correctness import Trials
from kettle.judge.referee.findings import Findings
from kettle.judge.referee.prepared_problem import PreparedProblem
from kettle.judge.referee.runner_handle import RunnerHandle
from kettle.judge.referee.timed_runner import TimedRunner
from kettle.judge.referee.timing import PairedTimer
from kettle.judge.referee.trials import Values
from kettle.judge.referee.warm_problem import WarmProblem
from kettle.judge.runner_client import RunnerClient
from kettle.judge.runner_commands import RunnerCommands
from kettle.judge.runner_factory import RunnerFactory
from kettle.judge.statistics import Effort
from kettle.judge.stopwatch import phase
from kettle.judge.verdicts import make_verdict
from kettle.record.errors import StatusError, ToolFault
from kettle.record.lint import Finding, Flaw
from kettle.record.profile import NOT_ASKED, Energy
from kettle.record.speedup import EAGER, geomean_of
from kettle.record.units import format_ratio, format_us
from kettle.record.verdict import Profile, Status, Verdict, WorkloadResult

_PROFILER_START_S = 30
_TRIVIAL = (Flaw.ZEROS_PASS, Flaw.CONSTANT_PASSES)
_ZEROS_PASS = (
    "An output of zeros passes every trial of this problem, so it cannot tell a right kernel from "
    "a wrong one: give it inputs or weights on which its result matters."
)


@dataclass(eq=False)
class _WorkloadRun:
    """What an evaluation keeps for one workload."""

    prepared: PreparedProblem
    left_s: float
    """Of the candidate's time limit, which each workload has to itself."""
    findings: Findings = field(default_factory=Findings)
    trials: Trials | None = None
    no_kernel: rules.NoKernel | None = None


class Evaluation:
    """Each stage goes through all workloads before the next begins, in the same runners."""

    def __init__(
        self,
        problem: WarmProblem,
        factory: RunnerFactory,
        eager: KeptReference,
        candidate: Candidate,
        request: CheckRequest,
        effort: Callable[[], Effort],
    ) -> None:
        """`effort` is asked as each timing begins."""
        workloads = problem.workloads
        self._problem = problem
        self._prepared = problem.first
        self._runs = [_WorkloadRun(each, factory.options.timeout_s) for each in workloads]
        self._timed_runs = [run for run in self._runs if run.prepared.is_timed]
        self._factory = factory
        self._options = factory.options
        self._candidate = candidate
        self._request = request
        self._effort = effort
        self._findings = Findings()
        """Only the warnings that belong to no workload."""
        self._handles = contextlib.ExitStack()
        self._runner: RunnerClient | None = None
        self._baselines = self._handles.enter_context(Baselines(factory, eager, request.seed))
        self._eager = eager
        self.had_tool_fault = False

    def run(self, meanwhile: Iterator[None], make_room: Callable[[], object]) -> Verdict:
        """`meanwhile` is work to do, step by step, while the candidate is being built.

        `make_room` waits until the device has the memory for this problem.
        """
        started = time.monotonic()
        outcome: StatusError | tuple[Status, str]
        results = []
        with self._handles:
            try:
                handle = self._load(meanwhile)
                self._tamper_check(handle)
                make_room()
                self._judge(handle, make_room)
                results = self._results()
                outcome = (Status.CORRECT, self._summary())
            except StatusError as error:
                outcome = self._on_this_target(error)
                self.had_tool_fault = isinstance(error, ToolFault)
                first = self._runs[0].findings
                first.timing = first.memory = first.profile = None
        findings = Findings.total({run.prepared.workload: run.findings for run in self._runs})
        return make_verdict(
            outcome,
            self._candidate,
            self._runner,
            started,
            [*self._findings.warnings, *findings.warnings],
            correctness=findings.correctness(),
            timing=findings.timing,
            workloads=results,
            geomean=geomean_of([each.timing for each in results if each.timing]),
            memory=findings.memory,
            profile=findings.profile,
            own_time_share=findings.own_time_share,
            target=self._prepared.device.target,
            device=self._prepared.device.name,
            precision=self._options.precision,
            seed=self._request.seed,
        )

    def _load(self, meanwhile: Iterator[None]) -> RunnerHandle:
        self._candidate.tree()
        handle = self._new_handle(self._candidate)
        handle.runner.wait_for_start()
        if self._request.timing and self._prepared.target.asynchronous:
            self._eager.start(self._factory)
        self._runner = handle.runner
        with ThreadPoolExecutor(1) as pool, phase("load"):
            loading = pool.submit(handle.runner.load, self._prepared.source)
            try:
                while not loading.done() and next(meanwhile, StopIteration) is None:
                    pass
            except BaseException:
                handle.close()
                raise
            self._findings.warnings += loading.result()
        return handle

    def _judge(self, handle: RunnerHandle, make_room: Callable[[], object]) -> None:
        prepared, request, first = self._prepared, self._request, self._runs[0]
        first.left_s = handle.runner.limit.left_s
        for run in self._runs:
            with device_lock.hold(prepared.device), self._visit(run, handle), phase("trials"):
                with phase("reference"):
                    flaws = self._problem.linters[run.prepared].flaws()
                # Only now is the need known, where it could not be forecast.
                make_room()
                tamper_check = self._check(run, handle, flaws)
        if all(run.findings.zeros_pass for run in self._runs):
            raise StatusError(Status.BAD_PROBLEM, _ZEROS_PASS)
        self._require_kernel()
        if tamper_check.interpreted:
            message = "Triton ran in its interpreter, which shows correctness and not speed."
            self._findings.warn(message)
        elif request.timing:
            if request.profile:
                with phase("reference"):
                    list(self._problem.reference_profile.steps())
            for run in self._timed_runs:
                with self._visit(run, handle), phase("timing"):
                    self._time(run, TimedRunner(handle, self._precision(tamper_check.uses_tf32)))
        energy = self._energy(handle) if first.findings.timing else None
        # The profiler slows every later launch in its process, so it comes after all the timing.
        if not tamper_check.interpreted and (prepared.target.asynchronous or request.timing):
            for run in self._timed_runs:
                is_profiled = request.profile and run is first
                turn = device_lock.hold(prepared.device, alone=is_profiled)
                with turn, self._visit(run, handle), phase("trace"):
                    self._trace(run, handle, is_profiled, energy)
            self._require_kernel()
        self._tamper_check(handle)
        if request.final and not (prepared.sizes_vary or prepared.workload):
            with device_lock.hold(prepared.device), phase("trials"):
                self._trials(first, handle).try_other_sizes()

    @contextlib.contextmanager
    def _visit(self, run: _WorkloadRun, handle: RunnerHandle) -> Iterator[None]:
        limit = handle.runner.limit
        limit.left_s = run.left_s
        with run.prepared.in_use():
            try:
                yield
            finally:
                run.left_s = limit.left_s
                if not run.prepared.stays_warm:
                    run.trials = None

    def _trials(self, run: _WorkloadRun, handle: RunnerHandle) -> Trials:
        """The device must be held."""
        if run.trials is None:
            seed = self._request.seed
            run.trials = Trials(run.prepared, handle, self._reloaded, run.findings, seed)
        return run.trials

    def _check(self, run: _WorkloadRun, handle: RunnerHandle, flaws: list[Finding]) -> TamperCheck:
        prepared, findings = run.prepared, run.findings
        findings.warnings += [f"This problem judges poorly: {each.message}." for each in flaws]
        if prepared.problem.training and not prepared.reference.training:
            findings.warn(prepared.notes()[0])
        trials = self._trials(run, handle)
        if has_instance := handle.instance is not None:
            handle.set_up(prepared.reference, trials.first)
        try:
            trials.run(self._options.allow_output_reuse, has_instance)
        finally:
            self._prepared.last_strategy = handle.strategy
        handle.instance = (prepared.reference, trials.first.weights.spec)
        for name, evidence in causes.narrower_types(prepared.reference, handle.runner).items():
            self._findings.warn(
                f"The candidate computes partly in {name}, which has fewer bits than any type "
                f"of the problem: {evidence}."
            )
        tamper_check = self._tamper_check(handle)
        if not self._options.allow_pytorch:
            # No kernel can be seen to contribute to a result that is constant on any values.
            is_trivial = any(each.flaw in _TRIVIAL for each in flaws)
            is_trivial = is_trivial and prepared.timed_values is Values.USUAL
            with self._noting_no_kernel(run):
                rules.check_contribution(findings, not prepared.target.asynchronous, is_trivial)
        return tamper_check

    @contextlib.contextmanager
    def _noting_no_kernel(self, run: _WorkloadRun) -> Iterator[None]:
        try:
            yield
        except rules.NoKernel as error:
            # Its frames would keep the workload's tensors.
            run.no_kernel = error.with_traceback(None)

    def _require_kernel(self) -> None:
        """A kernel for decoding may well leave the prefill to a library."""
        timed = self._timed_runs
        errors = [run.no_kernel for run in timed if run.no_kernel]
        # Where zeros pass, no result shows whose it is.
        if errors and all(run.no_kernel or run.findings.zeros_pass for run in timed):
            raise errors[0]
        for run in self._runs:
            if run.no_kernel:
                run.findings.warn("The candidate falls back to PyTorch.")

    def _new_handle(self, candidate: Candidate | None) -> RunnerHandle:
        handle = RunnerHandle(RunnerClient(self._factory, candidate), self._prepared.target)
        return self._handles.enter_context(contextlib.closing(handle))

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

    def _time(self, run: _WorkloadRun, candidate: TimedRunner) -> None:
        prepared, request = run.prepared, self._request
        may_keep = request.profile and not request.final and prepared is self._prepared
        kept = self._problem.reference_profile.times if may_keep else None
        runners = {}
        with device_lock.hold(prepared.device):
            trials = self._trials(run, candidate.handle)
            candidate.trials = trials
            timer = PairedTimer(prepared, trials, run.findings, request.seed)
            candidate.handle.set_up(prepared.reference, trials.first)
            timer.warm_up(candidate)
            for name in self._baselines.names:
                try:
                    handle = self._baselines.ready(name, prepared, trials.first)
                    tf32 = (
                        name != EAGER and handle.runner.ask(RunnerCommands.tamper_check).uses_tf32
                    )
                    timed = TimedRunner(
                        handle,
                        self._precision(tf32),
                        kept if name == EAGER else None,
                        self._baselines.trials.pop(name, None),
                        may_fail=name != EAGER,
                    )
                    timer.warm_up(timed)
                    runners[name] = timed
                except StatusError as error:
                    if name == EAGER:
                        raise
                    run.findings.warn(f"The {name} baseline is absent. {error}")
        with device_lock.hold(prepared.device, alone=True):
            timer.measure(candidate, runners, self._effort())
        for name, timed in runners.items():
            if timed.fault:
                run.findings.warn(f"The {name} baseline is absent. {timed.fault}")

    def _energy(self, handle: RunnerHandle) -> Energy | None:
        if not self._request.energy:
            return None
        run, prepared = self._runs[0], self._prepared
        with (
            device_lock.hold(prepared.device, alone=True),
            self._visit(run, handle),
            phase("timing"),
        ):
            case = self._trials(run, handle).first_case()
            handle.set_up(prepared.reference, case)
            eager = self._baselines.ready(EAGER, prepared, case)
            return self._problem.reference_profile.energy(handle, eager, case)

    def _trace(
        self, run: _WorkloadRun, handle: RunnerHandle, is_profiled: bool, energy: Energy | None
    ) -> None:
        case = self._trials(run, handle).first_case()
        handle.set_up(run.prepared.reference, case)
        call = handle.call_for(case)
        handle.runner.limit.left_s += _PROFILER_START_S
        traced = handle.runner.ask(RunnerCommands.trace, call=call)
        needs_own = self._prepared.target.asynchronous and not self._options.allow_pytorch
        with self._noting_no_kernel(run):
            rules.check_trace(traced, run.findings, needs_own)
        if is_profiled:
            profile = rules.profile_of(traced.launches, case.inputs)
            run.findings.profile = self._beside_reference(profile, energy)

    def _beside_reference(self, profile: Profile, energy: Energy | None) -> Profile:
        reference_profile, absent = self._problem.reference_profile, {}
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

    def _results(self) -> list[WorkloadResult]:
        return [
            WorkloadResult(
                name=run.prepared.workload,
                timing=run.findings.timing,
                memory=run.findings.memory,
                own_time_share=run.findings.own_time_share,
            )
            for run in self._timed_runs
            if run.prepared.workload
        ]

    def _summary(self) -> str:
        runs, name = self._runs, self._prepared.workload
        summary = f"Right in all {sum(run.findings.trials for run in runs)} trials"
        if name:
            summary += f" of {len(runs)} workloads" if runs[1:] else f" of the workload {name}"
        timings = [run.findings.timing for run in runs if run.findings.timing]
        if (mean := geomean_of(timings)) is None:
            return f"{summary}."
        speedup = format_ratio(mean.speedup)
        if timings[1:]:
            least, slowest = min((each.speedup, n) for n, each in enumerate(timings))
            return (
                f"{summary}: a speedup of {speedup} in the geometric mean, and the least is "
                f"{format_ratio(least)} at {runs[slowest].prepared.workload}."
            )
        ours, theirs = (
            format_us(times.median_us) for times in (timings[0].candidate, timings[0].reference)
        )
        return f"{summary}: {ours} against the reference's {theirs}, a speedup of {speedup}."

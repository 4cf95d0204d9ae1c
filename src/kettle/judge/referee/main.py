"""The referee's life: serve the coordinator, and prepare trials while there is nothing to do."""

import contextlib
import functools
import gc
import os
import pickle
import resource
import traceback
from dataclasses import replace
from pathlib import Path
from typing import NoReturn

import psutil
import torch

from kettle.build.builder import DEFAULT_ARCH
from kettle.judge import device_lock, languages
from kettle.judge.candidate import Candidate
from kettle.judge.commands import (
    LEFT_FOR_MEMORY,
    WARM_PROBLEMS,
    ProblemSetup,
    RefereeCall,
    RefereeCommands,
)
from kettle.judge.extensions import Extensions
from kettle.judge.imported_files import ImportedFiles
from kettle.judge.memory_claims import MemoryClaim, MustLeave, is_about_device_memory
from kettle.judge.messages import RefereeReply
from kettle.judge.options import CheckRequest, JudgeOptions
from kettle.judge.process.channel import Channel
from kettle.judge.process.child import Spawner
from kettle.judge.referee.baselines import KeptReference
from kettle.judge.referee.evaluation import Evaluation
from kettle.judge.referee.lint import lint_sizes
from kettle.judge.referee.prepared_problem import DeviceLost
from kettle.judge.referee.screening import screen
from kettle.judge.referee.warm_problem import WarmProblem
from kettle.judge.runner_factory import RunnerFactory, Spare
from kettle.judge.standalone_job import RecordingBuilder, Staging
from kettle.judge.statistics import FINAL, QUICK, Effort
from kettle.judge.stopwatch import Stopwatch, phase
from kettle.problems.loading import is_out_of_memory
from kettle.problems.self_contained import is_self_contained
from kettle.problems.source import ProblemSource
from kettle.record.bench import Task
from kettle.record.device import Device
from kettle.record.errors import StatusError
from kettle.record.lint import Finding, Flaw, LintReport
from kettle.record.profile import Peaks
from kettle.record.screening import Screening
from kettle.record.verdict import Status, Verdict
from kettle.record.wording import gathered
from kettle.targets.base import Target
from kettle.targets.ceilings import measure_peaks
from kettle.targets.choice import open_target

_IDLE_POLL_S = 0.1
_PEAKS_BYTES = 4 << 30


class Referee(RefereeCommands):
    """Its problems all have one target and precision. The client sees that they can share it."""

    def __init__(self, coordinator: Channel, spawner: Spawner, cache: Path) -> None:
        self._coordinator = coordinator
        self._spawner = spawner
        self._cache = cache
        self._imported = ImportedFiles()
        self._setup = ProblemSetup(None, JudgeOptions(), frozenset())
        self._warm: dict[tuple[ProblemSource | None, JudgeOptions], WarmProblem] = {}
        """In the order of their last use."""
        self._spare = Spare(spawner)
        self._whole_device = False
        self._is_using_memory = False

    def serve(self) -> None:
        while True:
            self._use_spare_time()
            call: RefereeCall = pickle.loads(self._coordinator.receive())
            if call.command in ("take_up", "prepare"):
                # A fault found here is found again, and reported, by the request that needs it.
                with contextlib.suppress(Exception):
                    getattr(self, call.command)(*call.args, **call.kwargs)
            # A staging belongs to the check before it, which a new referee would not know.
            elif call.command != "staging" and self._imported.have_changed():
                self._send(RefereeReply(spent=True))
            else:
                if call.command != "staging":
                    self._give_room()
                self._whole_device = call.whole_device
                self._send(self._answer(call))
                self._whole_device = False

    def take_up(self, setup: ProblemSetup) -> None:
        self._setup = setup
        if warm := self._warm.pop(setup[:2], None):
            self._warm[setup[:2]] = warm
            warm.first.problem.make_current()

    def prepare(self, seed: int) -> None:
        self._make_room(base_only=True)
        if seed != (problem := self._problem).prepared_seed:
            problem.prepared_seed = seed
            problem.spare_time = problem.preparation(seed, True, self._has_room)

    def device(self) -> Device:
        return self._target.facts()

    def task(self) -> Task:
        prepared, notes, inputs = self._problem.first, {}, {}
        self._make_room()
        for each in self._problem.workloads:
            with device_lock.hold(each.device), each.in_use():
                notes[each.workload], inputs[each.workload] = each.notes(), each.inputs
        return Task(
            problem=prepared.source.name,
            source=prepared.source.text,
            target=prepared.device.target,
            device=prepared.device.name,
            precision=self._setup.options.precision,
            inputs=prepared.inputs,
            notes=gathered(notes),
            level=prepared.source.level,
            variant=prepared.source.variant,
            backends=languages.installed(),
            modules=dict(prepared.source.files.modules),
            workloads={name: each for name, each in inputs.items() if name},
        )

    def lint(self) -> LintReport:
        assert self._setup.problem is not None
        findings = []
        try:
            self._make_room()
            for each, linter in self._problem.linters.items():
                with device_lock.hold(each.device), each.in_use():
                    found = [*linter.flaws(), *lint_sizes(each)]
                findings += [one.model_copy(update={"workload": each.workload}) for one in found]
        except StatusError as error:
            if error.status is not Status.BAD_PROBLEM:
                raise
            findings = [Finding(flaw=Flaw.DOES_NOT_RUN, message=str(error).rstrip("."))]
        return LintReport(problem=self._setup.problem.name, findings=findings)

    def check(self, candidate: Candidate, request: CheckRequest, options: JudgeOptions) -> Verdict:
        stopwatch, problem = Stopwatch(), self._problem
        self._builder.keep_only(problem.source.text)
        factory = self._factory(options)
        ahead = [self._eager.preparation(factory, problem.first)] if request.timing else []
        # The candidate may never run, so only a GPU that has nothing else to do works ahead.
        meanwhile = (
            problem.preparation(request.seed, request.profile, self._has_room, *ahead)
            if self._claim and not self._claim.others_at_work()
            else iter(())
        )
        effort = functools.partial(self._effort, request.final)
        evaluation = Evaluation(problem, factory, self._eager, candidate, request, effort)
        try:
            verdict = evaluation.run(meanwhile, self._make_room)
        finally:
            problem.first.keep_only(problem.prepared_seed)
            self._eager.rest()
        if self._claim and evaluation.had_tool_fault:
            # A try alone would end the same way, and would stop all the other judges.
            self._claim.had_company = False
        seconds = verdict.seconds.model_copy(update={"phases": stopwatch.phases()})
        return verdict.model_copy(update={"seconds": seconds})

    def screen(
        self, candidate: Candidate, seed: int, slow_us: float | None, options: JudgeOptions
    ) -> Screening:
        problem, factory = self._problem, self._factory(options)
        self._builder.keep_only(problem.source.text)
        return screen(problem.workloads, factory, candidate, seed, slow_us, self._make_room)

    def staging(self, candidate: Candidate) -> Staging:
        prepared = self._problem.first
        with device_lock.hold(prepared.device):
            return Staging(
                sizes_vary=prepared.sizes_vary,
                workloads=tuple(each.workload for each in self._problem.workloads),
                training=prepared.reference.training,
                strategy=prepared.last_strategy,
                extensions=self._builder.of(candidate.code),
                problem_extensions=self._builder.of(prepared.source.text),
            )

    def peaks(self) -> Peaks:
        if self._claim:
            self._claim.acquire(_PEAKS_BYTES)
        with device_lock.hold(self._target.facts(), alone=True):
            peaks = measure_peaks(self._target)
            self._target.settle()
        return peaks

    @functools.cached_property
    def _target(self) -> Target:
        options = self._setup.options
        return open_target(options.target, options.precision == "tf32")

    @functools.cached_property
    def _claim(self) -> MemoryClaim | None:
        return MemoryClaim(self._target.facts()) if self._target.asynchronous else None

    @functools.cached_property
    def _builder(self) -> RecordingBuilder:
        return RecordingBuilder(self._cache)

    @functools.cached_property
    def _eager(self) -> KeptReference:
        return KeptReference(self._target)

    def _factory(self, options: JudgeOptions) -> RunnerFactory:
        target, device = self._target, self._target.facts()
        return RunnerFactory(
            self._spawner,
            self._builder,
            options,
            device.target,
            _arch(device),
            device.identity,
            self._spare,
            lambda: target.asynchronous and target.is_busy(),
            target.synchronize,
        )

    @property
    def _problem(self) -> WarmProblem:
        if (key := self._setup[:2]) not in self._warm:
            source, device = self._setup.problem, self._target.facts()
            assert source is not None
            self._make_room(base_only=True)
            self._forget(keep=WARM_PROBLEMS - 1)
            if self._target.trim() > device.memory_bytes // 64:
                self._forget(keep=0)
            arch = _arch(device)
            Extensions(lambda spec: self._builder.build(spec, source.text, arch), count_calls=False)
            if device.target == "cpu":
                vars(torch.cuda)["_lazy_init"] = _refuse_gpu

            def announce(risk: str | None) -> None:
                self._send(RefereeReply(final=False, risk=risk))

            factory = self._factory(self._setup.options)
            has_company = self._claim is not None and self._claim.has_company()
            with phase("reference"):
                self._warm[key] = WarmProblem(
                    self._setup, self._target, announce, factory, has_company
                )
        return self._warm[key]

    def _forget(self, keep: int) -> None:
        if dropped := list(self._warm)[: max(len(self._warm) - keep, 0)]:
            for key in dropped:
                self._warm.pop(key).close()
            self._eager.rest(keep_instance=False)
            gc.collect()

    def _make_room(self, base_only: bool = False, wait: bool = True) -> bool:
        """Claim the memory for the problem, or only that for this judge's contexts."""
        need_bytes = 0 if base_only else self._problem.need_bytes
        if claim := self._claim:
            if self._is_using_memory:
                claim.record(need_bytes)
            elif not claim.acquire(claim.total_bytes if self._whole_device else need_bytes, wait):
                return False
        if not (base_only or self._is_using_memory):
            # Making a context may take seconds, for which nobody's timing should wait.
            with phase("start"):
                self._target.check()
            self._is_using_memory = True
        return True

    def _effort(self, final: bool) -> Effort:
        effort = FINAL if final else QUICK
        return replace(effort, rivals=self._claim.others_at_work()) if self._claim else effort

    def _has_room(self) -> bool:
        return self._make_room(wait=False)

    def _use_spare_time(self) -> None:
        with contextlib.suppress(Exception):
            while not self._coordinator.has_input():
                if next(self._warm[self._setup[:2]].spare_time, False) is False:
                    break
        self._imported.note_new()
        self._is_using_memory = False
        if claim := vars(self).get("_claim"):
            if claim.is_working:
                # The reference's runner keeps the weights of the last problem.
                footprints = [each.first.footprint for each in self._warm.values()][-1:]
                weight_bytes = sum(each.weight_bytes for each in footprints if each)
                claim.rest(self._target.trim() + weight_bytes)
            while not self._coordinator.has_input(_IDLE_POLL_S):
                self._give_room()

    def _give_room(self) -> None:
        """Between requests: drop the warm problems if another judge waits for their memory."""
        if (claim := vars(self).get("_claim")) and claim.is_in_the_way():
            if not all(is_self_contained(each.source.text) for each in self._warm.values()):
                raise MustLeave
            self._forget(keep=0)
            self._target.trim()
            claim.rest(0)

    def _answer(self, call: RefereeCall) -> RefereeReply:
        reply = self._attempt(call)
        status = reply.result.status if isinstance(reply.result, Verdict) else reply.status
        warm = self._warm.get(self._setup[:2])
        left_out = warm and status is Status.CORRECT and any(w.too_large for w in warm.workloads)
        if status is Status.NOT_JUDGED and "_eager" in vars(self):
            self._eager.close()
        if (claim := vars(self).get("_claim")) is None:
            return reply
        had_company, claim.had_company = claim.had_company, False
        # What is not judged before it gets to the device, such as for a missing language, stays so.
        failed_there = self._is_using_memory and status is Status.NOT_JUDGED
        message = reply.result.message if isinstance(reply.result, Verdict) else reply.message
        ran_out = status is Status.OUT_OF_MEMORY and is_about_device_memory(message)
        may_lack_memory = bool(left_out or failed_there or ran_out)
        return reply.model_copy(update={"was_crowded": had_company and may_lack_memory})

    def _attempt(self, call: RefereeCall) -> RefereeReply:
        try:
            reply = RefereeReply(result=getattr(self, call.command)(*call.args, **call.kwargs))
        except StatusError as error:
            reply = RefereeReply(status=error.status, message=str(error))
        except Exception as error:
            cause = f"{type(error).__name__}: {str(error).partition(chr(10))[0][:300]}"
            place = traceback.extract_tb(error.__traceback__)[-1]
            message = f"kettle failed in {place.name} ({Path(place.filename).name}): {cause}"
            if is_out_of_memory(error):
                message = f"There is not enough memory to judge this problem: {cause}"
            return RefereeReply(status=Status.NOT_JUDGED, message=message, spent=True)
        try:
            if self._is_using_memory and (warm := self._warm.get(self._setup[:2])):
                warm.first.check_device()
                self._target.settle()
        except DeviceLost:
            return reply.model_copy(update={"spent": True})
        return reply

    def _send(self, reply: RefereeReply) -> None:
        self._coordinator.send(reply.model_dump_json().encode())


def _arch(device: Device) -> str:
    return device.arch if device.target == "cuda" else DEFAULT_ARCH


def _refuse_gpu() -> NoReturn:
    raise StatusError(Status.NOT_JUDGED, "The problem asks for a GPU, and the target is the CPU.")


def serve(coordinator: Channel, zygote: Channel, folder: str, cache: str) -> None:
    # PyTorch makes this folder when it imports its compiler, as a forecast of memory does.
    os.environ.setdefault("TORCHINDUCTOR_CACHE_DIR", str(Path(folder, "referee")))
    # A problem that is too large then raises, instead of waking the kernel's OOM killer.
    limit_bytes = max(psutil.virtual_memory().total * 3 // 4, 16 << 30)
    with contextlib.suppress(ValueError):
        resource.setrlimit(
            resource.RLIMIT_DATA, (limit_bytes, resource.getrlimit(resource.RLIMIT_DATA)[1])
        )
    try:
        Referee(coordinator, Spawner(zygote), Path(cache)).serve()
    except MustLeave:
        os._exit(LEFT_FOR_MEMORY)

"""The referee's life: serve the coordinator, and prepare trials while there is nothing to do."""

import contextlib
import functools
import pickle
import resource
import traceback
from collections.abc import Iterator
from pathlib import Path
from typing import NoReturn

import psutil
import torch
from pydantic import BaseModel

from kettle.build.builder import DEFAULT_ARCH
from kettle.judge import device_lock, languages
from kettle.judge.candidate import Candidate
from kettle.judge.commands import RefereeCall, RefereeCommands, RefereeSetup
from kettle.judge.extensions import Extensions
from kettle.judge.imported_files import ImportedFiles
from kettle.judge.messages import RefereeReply
from kettle.judge.options import CheckRequest, JudgeOptions
from kettle.judge.process.channel import Channel
from kettle.judge.process.child import Spawner
from kettle.judge.referee.evaluation import Evaluation
from kettle.judge.referee.lint import Linter, lint_sizes
from kettle.judge.referee.prepared_problem import DeviceLost, PreparedProblem, prepare_workloads
from kettle.judge.referee.reference_profile import ReferenceProfile
from kettle.judge.referee.screening import screen
from kettle.judge.runner_client import RunnerFactory
from kettle.judge.standalone_job import RecordingBuilder, Staging
from kettle.problems.loading import is_out_of_memory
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


class Referee(RefereeCommands):
    def __init__(self, coordinator: Channel, spawner: Spawner) -> None:
        self._coordinator = coordinator
        self._spawner = spawner
        self._imported = ImportedFiles()
        setup: RefereeSetup = pickle.loads(coordinator.receive())
        self._source, self._options, self._cache, self._fatal = setup
        self._spare_time: Iterator[None] = iter(())
        self._prepared_seed: int | None = None

    def serve(self) -> None:
        while True:
            with contextlib.suppress(Exception):
                # A fault found here is found again, and reported, by the request that needs it.
                while not self._coordinator.has_input() and next(self._spare_time, False) is None:
                    pass
            self._imported.note_new()
            call: RefereeCall = pickle.loads(self._coordinator.receive())
            if call.command == "prepare":
                self.prepare(*call.args, **call.kwargs)
            # A staging belongs to the check before it, which a new referee would not know.
            elif call.command != "staging" and self._imported.have_changed():
                self._send(RefereeReply(spent=True))
            else:
                self._send(self._answer(call))

    def device(self) -> Device:
        return self._target.facts()

    def task(self) -> Task:
        prepared, notes, inputs = self._prepared, {}, {}
        for each in self._workloads:
            with device_lock.hold(each.device), each.in_use():
                notes[each.workload], inputs[each.workload] = each.notes(), each.inputs
        return Task(
            problem=prepared.source.name,
            source=prepared.source.text,
            target=prepared.device.target,
            device=prepared.device.name,
            precision=self._options.precision,
            inputs=prepared.inputs,
            notes=gathered(notes),
            level=prepared.source.level,
            variant=prepared.source.variant,
            backends=languages.installed(),
            modules=dict(prepared.source.files.modules),
            workloads={name: each for name, each in inputs.items() if name},
        )

    def lint(self) -> LintReport:
        assert self._source is not None
        findings = []
        try:
            for each, linter in self._linters.items():
                with device_lock.hold(each.device), each.in_use():
                    found = [*linter.flaws(), *lint_sizes(each)]
                findings += [one.model_copy(update={"workload": each.workload}) for one in found]
        except StatusError as error:
            if error.status is not Status.BAD_PROBLEM:
                raise
            findings = [Finding(flaw=Flaw.DOES_NOT_RUN, message=str(error).rstrip("."))]
        return LintReport(problem=self._source.name, findings=findings)

    def check(self, candidate: Candidate, request: CheckRequest, options: JudgeOptions) -> Verdict:
        prepared = self._prepared
        self._builder.keep_only(prepared.source.text)
        # On the CPU target the compiler needs the cores, and the candidate may never run.
        meanwhile = (
            self._preparation(request.seed, request.profile)
            if prepared.target.asynchronous
            else iter(())
        )
        evaluation = Evaluation(
            self._workloads, self._factory(options), candidate, request, self._reference_profile
        )
        try:
            return evaluation.run(meanwhile, lambda each: self._linters[each].flaws())
        finally:
            prepared.keep_only(self._prepared_seed)

    def screen(
        self, candidate: Candidate, seed: int, slow_us: float | None, options: JudgeOptions
    ) -> Screening:
        self._builder.keep_only(self._prepared.source.text)
        return screen(self._workloads, self._factory(options), candidate, seed, slow_us)

    def staging(self, candidate: Candidate) -> Staging:
        prepared = self._prepared
        with device_lock.hold(prepared.device):
            return Staging(
                sizes_vary=prepared.sizes_vary,
                workloads=tuple(each.workload for each in self._workloads),
                training=prepared.reference.training,
                strategy=prepared.last_strategy,
                extensions=self._builder.of(candidate.code),
                problem_extensions=self._builder.of(prepared.source.text),
            )

    def peaks(self) -> Peaks:
        with device_lock.hold(self._target.facts(), alone=True):
            peaks = measure_peaks(self._target)
            self._target.settle()
        return peaks

    @functools.cached_property
    def _target(self) -> Target:
        return open_target(self._options.target, self._options.precision == "tf32")

    @functools.cached_property
    def _builder(self) -> RecordingBuilder:
        return RecordingBuilder(self._cache)

    def _factory(self, options: JudgeOptions) -> RunnerFactory:
        device = self._prepared.device
        return RunnerFactory(self._spawner, self._builder, options, device.target, _arch(device))

    @functools.cached_property
    def _reference_profile(self) -> ReferenceProfile:
        return ReferenceProfile(self._prepared, self._factory(self._options))

    @property
    def _prepared(self) -> PreparedProblem:
        """The first workload, whose trials are kept and which profiles show."""
        return self._workloads[0]

    @functools.cached_property
    def _linters(self) -> dict[PreparedProblem, Linter]:
        return {each: Linter(each) for each in self._workloads}

    @functools.cached_property
    def _workloads(self) -> list[PreparedProblem]:
        source, device = self._source, self._target.facts()
        assert source is not None
        arch = _arch(device)
        Extensions(lambda spec: self._builder.build(spec, source.text, arch), count_calls=False)
        if device.target == "cpu":
            vars(torch.cuda)["_lazy_init"] = _refuse_gpu

        def announce(risk: str | None) -> None:
            self._send(RefereeReply(final=False, risk=risk))

        return prepare_workloads(source, self._target, self._options, announce, self._fatal)

    def prepare(self, seed: int) -> None:
        if seed != self._prepared_seed:
            self._prepared_seed = seed
            self._spare_time = self._preparation(seed, reference_profile=True)

    def _preparation(self, seed: int, reference_profile: bool) -> Iterator[None]:
        first, *others = self._workloads
        for steps in (first.prepare(seed), self._linters[first].steps()):
            more = True
            while more:
                with device_lock.hold(first.device), first.in_use():
                    more = next(steps, False) is None
                    first.target.settle()
                yield
        for each in others:
            with device_lock.hold(each.device):
                with each.in_use():
                    self._linters[each].flaws()
                each.target.settle()
            yield
        if reference_profile and first.target.asynchronous:
            yield from self._reference_profile.steps()

    def _answer(self, call: RefereeCall) -> RefereeReply:
        try:
            result: BaseModel = getattr(self, call.command)(*call.args, **call.kwargs)
            passed = isinstance(result, Verdict) and result.status is Status.CORRECT
            reply = RefereeReply(
                result=result,
                lacked_memory=passed and any(each.too_large for each in self._workloads),
            )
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
            if "_workloads" in vars(self):
                self._prepared.check_device()
                self._prepared.target.settle()
        except DeviceLost:
            return reply.model_copy(update={"spent": True})
        return reply

    def _send(self, reply: RefereeReply) -> None:
        self._coordinator.send(reply.model_dump_json().encode())


def _arch(device: Device) -> str:
    return device.arch if device.target == "cuda" else DEFAULT_ARCH


def _refuse_gpu() -> NoReturn:
    raise StatusError(Status.NOT_JUDGED, "The problem asks for a GPU, and the target is the CPU.")


def serve(coordinator: Channel, zygote: Channel, _folder: str) -> None:
    # A problem that is too large then raises, instead of waking the kernel's OOM killer.
    limit_bytes = max(psutil.virtual_memory().total * 3 // 4, 16 << 30)
    with contextlib.suppress(ValueError):
        resource.setrlimit(
            resource.RLIMIT_DATA, (limit_bytes, resource.getrlimit(resource.RLIMIT_DATA)[1])
        )
    Referee(coordinator, Spawner(zygote)).serve()

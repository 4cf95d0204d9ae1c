"""The profiler at work on one problem, beside its judge."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from kettle.build.builder import Builder, BuildResult
from kettle.judge.candidate import Candidate
from kettle.judge.client import Judge
from kettle.judge.options import CheckRequest, JudgeOptions
from kettle.judge.standalone_job import BuiltExtension, StandaloneJob
from kettle.problems.sizes import Pick
from kettle.problems.source import ProblemSource
from kettle.profile import sanitizer, standalone
from kettle.profile.bounds import Unavailable
from kettle.profile.counters import measure_counters, weighted
from kettle.profile.hints import advise
from kettle.profile.machine_code import MachineCode, disassemble
from kettle.profile.roofline import datasheet_peaks, roofline
from kettle.profile.sanitizer import SanitizerRun
from kettle.profile.stored_peaks import measured_peaks, stored_peaks
from kettle.record.errors import StatusError
from kettle.record.profile import NOT_ASKED, KernelCounters, Previous, Roofline, Work
from kettle.record.verdict import Profile, Status, Times, Verdict
from kettle.settings import cache_folder

_SANITIZER_S = 30
_RAN = (Status.CORRECT, Status.INCORRECT, Status.RUNTIME_ERROR, Status.INVALID)
_BEATS_THE_ROOF = (
    "the call beats the peaks for the reference's work, so it does less, hits caches or has "
    "faster arithmetic than kettle knows of"
)


@dataclass(frozen=True)
class Profiler:
    judge: Judge
    problem: ProblemSource
    options: JudgeOptions
    seed: int
    previous: Previous | None = None
    """The last profile, which the next one is compared with."""

    def profile(
        self, candidate: Candidate, counters: bool, energy: bool, final: bool = False
    ) -> Verdict:
        request = CheckRequest(
            seed=self.seed, timing=True, profile=True, energy=energy, final=final
        )
        verdict = self.judge.check(candidate, request)
        if verdict.profile is None or verdict.timing is None:
            return verdict
        profile = self._completed(verdict.profile, candidate, verdict.timing.candidate, counters)
        return verdict.model_copy(update={"profile": profile})

    def sanitize(self, candidate: Candidate) -> tuple[Verdict, list[SanitizerRun]]:
        """Nothing is checked where the verdict shows that the candidate cannot be started."""
        self._require_sanitizer()
        verdict = self.judge.check(candidate, CheckRequest(seed=self.seed))
        if verdict.status not in _RAN:
            return verdict, []
        return verdict, self._sanitizer_runs(candidate, _SANITIZER_S, sanitizer.ALL_TOOLS)

    def sanitized(self, verdict: Verdict, candidate: Candidate) -> Verdict:
        """The verdict that the judge has just given, with the sanitizer's say if asked for."""
        if not (self.options.sanitize and verdict.status is Status.CORRECT):
            return verdict
        try:
            self._require_sanitizer()
            timeout_s = max(self.options.timeout_s, _SANITIZER_S)
            runs = self._sanitizer_runs(candidate, timeout_s, sanitizer.DECIDING_TOOLS)
            return sanitizer.with_findings(verdict, runs, candidate)
        except (Unavailable, StatusError) as reason:
            message = f"The trials passed, but the sanitizer cannot run: {str(reason).rstrip('.')}."
            return sanitizer.overruled(verdict, Status.NOT_JUDGED, message)

    def _require_sanitizer(self) -> None:
        if self.judge.device.target != "cuda":
            raise Unavailable("compute-sanitizer needs a GPU")
        standalone.require("compute-sanitizer")

    def _sanitizer_runs(
        self, candidate: Candidate, timeout_s: float, tools: Sequence[str]
    ) -> list[SanitizerRun]:
        job = self._job(candidate)
        if job.staging.sizes_vary:
            job = job.model_copy(update={"picks": (Pick.SMALLEST, Pick.LARGEST, Pick.ODD)})
        return sanitizer.sanitize(job, timeout_s, tools)

    def disassemble(self, candidate: Candidate, ptx: bool) -> tuple[Verdict, list[MachineCode]]:
        verdict, built = self.judge.build_extensions(candidate)
        if not verdict.status.passed:
            return verdict, []
        built = [each for each in built if each.spec.cuda_sources]
        results = [self._with_ptx(each, candidate) if ptx else each.result for each in built]
        paths = [Path(result.library) for result in results if result.library]
        kernels = disassemble(paths, ptx) if paths else []
        if "triton" in candidate.code and "jit" in candidate.code:
            if self.judge.device.target == "cuda":
                kernels += self._compiled_by_triton(candidate, ptx)
            elif not kernels:
                raise Unavailable("Triton compiles a kernel when it is launched, which needs a GPU")
        if not kernels:
            raise Unavailable("the candidate has no CUDA kernel from load_inline or Triton")
        return verdict, kernels

    def _with_ptx(self, built: BuiltExtension, candidate: Candidate) -> BuildResult:
        """An ordinary build keeps machine code only. A candidate's own targets are left alone."""
        flags, arch = built.spec.extra_cuda_cflags, self.judge.build_target()[1]
        if any("arch" in flag for flag in flags):
            return built.result
        virtual = arch.replace("sm", "compute")
        targets = [f"-gencode=arch={virtual},code={code}" for code in (arch, virtual)]
        spec = built.spec.model_copy(update={"extra_cuda_cflags": [*flags, *targets]})
        result = Builder(cache_folder()).build(spec, candidate.code, arch)
        return result if result.library else built.result

    def _compiled_by_triton(self, candidate: Candidate, ptx: bool) -> list[MachineCode]:
        self.judge.check(candidate, CheckRequest(seed=self.seed))
        job = self._job(candidate)
        with standalone.scratch() as folder:
            done = standalone.run_standalone(job, [], folder, self.options.timeout_s)
            cubins = sorted(folder.rglob("*.cubin"))
            if done.returncode and not cubins:
                raise Unavailable(f"the call failed: {standalone.cause_of(done)}")
            return disassemble(cubins, ptx) if cubins else []

    def _completed(
        self, profile: Profile, candidate: Candidate, times: Times, counters: bool
    ) -> Profile:
        absent, roof, kernels = dict(profile.absent), None, []
        try:
            roof = self._roofline(profile.work, times) if profile.work else None
        except (Unavailable, StatusError) as reason:
            absent["roofline"] = str(reason).rstrip(".")
        if roof and roof.sol_pct is None:
            absent["sol"] = _BEATS_THE_ROOF
        try:
            kernels = self._counters(candidate, profile, counters)
        except (Unavailable, StatusError) as reason:
            absent["counters"] = str(reason).rstrip(".")
        parts = {"roofline": roof, "kernels": kernels, "absent": absent, "previous": self.previous}
        profile = profile.model_copy(update=parts)
        hints = advise(profile, times, self.judge.device, candidate.code)
        totals = weighted(kernels) if kernels else None
        return profile.model_copy(update={"hints": hints, "totals": totals})

    def _roofline(self, work: Work, times: Times) -> Roofline:
        device = self.judge.device
        datasheet = datasheet_peaks(device, times.precision or "fp32")
        measured = stored_peaks(device) if datasheet else measured_peaks(self.judge)
        return roofline(work, times, datasheet, measured)

    def _counters(
        self, candidate: Candidate, profile: Profile, asked: bool
    ) -> list[KernelCounters]:
        if self.judge.device.target != "cuda":
            raise Unavailable("the cpu target has none")
        if not asked:
            raise Unavailable(NOT_ASKED)
        job = self._job(candidate)
        first = job.staging.model_copy(update={"workloads": job.staging.workloads[:1]})
        job = job.model_copy(update={"warm_up": True, "staging": first})
        return measure_counters(job, profile.launches, self.judge.device, self.options.timeout_s)

    def _job(self, candidate: Candidate) -> StandaloneJob:
        return StandaloneJob(
            problem=self.problem,
            candidate=candidate,
            staging=self.judge.staging(candidate),
            target=self.judge.device.target,
            gpu=self.judge.gpu,
            precision=self.options.precision,
            seed=self.seed,
            memory_bytes=self.options.memory_bytes,
        )


def as_previous(verdict: Verdict) -> Previous | None:
    """What the next profile is compared with."""
    if (profile := verdict.profile) is None or verdict.timing is None:
        return None
    return Previous(
        median_us=verdict.timing.candidate.median_us,
        device_us=profile.device_us,
        launch_count=profile.launch_count,
        sol_pct=profile.roofline.sol_pct if profile.roofline else None,
    )

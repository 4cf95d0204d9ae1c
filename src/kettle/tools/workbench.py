"""The tools at work on one problem."""

import contextlib
import threading
from collections.abc import Iterator, Mapping

from kettle.judge.candidate import NO_MODEL, Candidate
from kettle.judge.client import Judge, secret_seed
from kettle.judge.options import CheckRequest, JudgeOptions
from kettle.judge.pool import JudgePool
from kettle.problems.sizes import derive_seed
from kettle.problems.source import ProblemSource
from kettle.profile.bounds import Unavailable
from kettle.profile.profiler import Profiler, as_previous
from kettle.profile.stored_peaks import measured_peaks
from kettle.record.bench import Task, ToolResult
from kettle.record.errors import StatusError, verdict_of
from kettle.record.profile import Previous, function_name
from kettle.record.verdict import Status, Verdict
from kettle.sandbox.stopping import stoppable
from kettle.tools.inspection_replies import describe_checks, describe_machine_code, describe_peaks
from kettle.tools.registry import TOOLS
from kettle.tools.replies import describe_device, describe_verdict, diagnostic_lines
from kettle.tools.static_check import advise


class Workbench(contextlib.AbstractContextManager["Workbench"]):
    """Every practice run has the same inputs. The submission has ones that were never shown."""

    def __init__(
        self, problem: ProblemSource, options: JudgeOptions, pool: JudgePool | None = None
    ) -> None:
        """With a pool, a judge is borrowed for each call."""
        self.previous: Previous | None = None
        """The last profile, which the next one is compared with."""
        self._problem = problem
        self._options = options
        self._pool = pool or JudgePool(1)
        self._owns_pool = pool is None
        self._stops: list[threading.Event] = []
        seed = self._lone_seed()
        self._practice_seed = derive_seed(seed, "practice")
        self._final_seed = derive_seed(seed, "submission")

    def __exit__(self, *_details: object) -> None:
        if self._owns_pool:
            self._pool.close()

    def interrupt(self) -> None:
        """From any thread: the calls in flight raise Interrupted. Later ones are not affected."""
        for stop in list(self._stops):
            stop.set()

    def task(self) -> Task:
        with self._judge() as judge:
            task = judge.task()
            if task.target == "cuda":
                judge.prepare(self._practice_seed)
            return task

    def check(self, candidate: Candidate, timing: bool = True) -> Verdict:
        """As `kettle check`: on the options' own seed, or else a new one."""
        with self._judge() as judge:
            return self._final(judge, candidate, self._lone_seed(), timing)

    def profile(self, candidate: Candidate, counters: bool, energy: bool) -> Verdict:
        """As `kettle profile`."""
        with self._judge() as judge:
            return self._profiler(judge, self._lone_seed()).profile(candidate, counters, energy)

    def call(self, name: str, arguments: Mapping[str, object]) -> ToolResult:
        if name not in TOOLS:
            return ToolResult.of(
                name, False, f"There is no such tool. The tools are {', '.join(TOOLS)}."
            )
        code = arguments.get("kernel_code")
        if TOOLS[name].takes_code and not (isinstance(code, str) and code.strip()):
            return ToolResult.of(
                name, False, "kernel_code must be a string with the whole Python file."
            )
        try:
            options = {option.name: option.read(arguments) for option in TOOLS[name].options}
        except ValueError as error:
            return ToolResult.of(name, False, str(error))
        try:
            return self._run(name, Candidate.from_text(str(code)), options)
        except Unavailable as reason:
            return ToolResult.of(name, False, f"It cannot be done here: {reason}.")
        except StatusError as refusal:
            return ToolResult.of(name, False, describe_verdict(verdict_of(refusal)))

    @contextlib.contextmanager
    def _judge(self) -> Iterator[Judge]:
        self._stops.append(stop := threading.Event())
        try:
            with stoppable(stop), self._pool.lend(self._problem, self._options) as judge:
                yield judge
        finally:
            self._stops.remove(stop)

    def _lone_seed(self) -> int:
        return secret_seed() if self._options.seed is None else self._options.seed

    def _profiler(self, judge: Judge, seed: int) -> Profiler:
        return Profiler(judge, self._problem, self._options, seed, self.previous)

    def _run(self, name: str, candidate: Candidate, options: dict[str, bool | str]) -> ToolResult:
        if name == "static_check":
            return _static_check(candidate)
        with self._judge() as judge:
            profiler = self._profiler(judge, self._practice_seed)
            match name:
                case "get_gpu_specs":
                    return ToolResult.of(name, True, describe_device(judge.device))
                case "measure_roofline":
                    return ToolResult.of(
                        name, True, describe_peaks(measured_peaks(judge), judge.device)
                    )
                case "disassemble_kernel":
                    listing, wanted = str(options["listing"]), str(options["kernel"])
                    return _disassemble(profiler, candidate, listing, wanted)
                case "sanitize_kernel":
                    return _sanitize(profiler, candidate)
                case "compile_kernel":
                    verdict = judge.build(candidate)
                case "submit_kernel":
                    verdict = self._final(judge, candidate, self._final_seed, timing=True)
                case "profile_kernel":
                    judge.prepare(self._practice_seed)
                    counters, energy = bool(options["counters"]), bool(options["energy"])
                    verdict = profiler.profile(candidate, counters, energy)
                    self.previous = as_previous(verdict) or self.previous
                case _:
                    judge.prepare(self._practice_seed)
                    verdict = judge.check(candidate, CheckRequest(seed=self._practice_seed))
        return _judged(name, candidate, verdict)

    def _final(self, judge: Judge, candidate: Candidate, seed: int, timing: bool) -> Verdict:
        if timing and (measure := self._options.measure):
            profiler = Profiler(judge, self._problem, self._options, seed)
            return profiler.profile(candidate, False, "energy" in measure, final=True)
        return judge.check(candidate, CheckRequest(seed=seed, timing=timing, final=True))


def _disassemble(profiler: Profiler, candidate: Candidate, listing: str, wanted: str) -> ToolResult:
    name = "disassemble_kernel"
    verdict, kernels = profiler.disassemble(candidate, ptx=listing == "ptx")
    if not kernels:
        return _judged(name, candidate, verdict)
    if chosen := [kernel for kernel in kernels if wanted in kernel.name]:
        return ToolResult.of(name, True, describe_machine_code(chosen, listing), candidate.code)
    names = ", ".join(sorted({function_name(kernel.name) for kernel in kernels}))
    return ToolResult.of(
        name, False, f"No kernel has that name. There are: {names}.", candidate.code
    )


def _sanitize(profiler: Profiler, candidate: Candidate) -> ToolResult:
    name = "sanitize_kernel"
    verdict, checks = profiler.sanitize(candidate)
    if not checks:
        return _judged(name, candidate, verdict)
    trials = f"The trials say {verdict.status}: {verdict.message}"
    passed = all(check.is_clean for check in checks)
    text = f"{describe_checks(checks, candidate)}\n{trials}"
    return ToolResult.of(name, passed, text, candidate.code)


def _judged(name: str, candidate: Candidate, verdict: Verdict) -> ToolResult:
    result = ToolResult.of(name, verdict.status.passed, describe_verdict(verdict), candidate.code)
    return result.model_copy(update={"verdict": verdict, "submitted": name == "submit_kernel"})


def _static_check(candidate: Candidate) -> ToolResult:
    lines = [line for each in advise(candidate) for line in diagnostic_lines(each)]
    has_model = candidate.defines_model()
    if not has_model:
        lines.insert(0, f"{Status.NO_MODEL}: {NO_MODEL}")
    lines = lines or ["Nothing stands out. Only run_correctness shows that the kernel is right."]
    lines += [f"Note: {candidate.note}"] if candidate.note else []
    return ToolResult.of("static_check", has_model, "\n".join(lines), candidate.code)

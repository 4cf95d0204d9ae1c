"""What each tool does, on the machine that has the judge."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Literal

from kettle.judge.candidate import NO_MODEL, Candidate
from kettle.judge.options import CheckRequest, JudgeOptions
from kettle.problems.sizes import derive_seed
from kettle.profile.bounds import Unavailable
from kettle.profile.profiler import Profiler
from kettle.profile.stored_peaks import measured_peaks
from kettle.record.bench import ToolResult
from kettle.record.errors import StatusError, verdict_of
from kettle.record.profile import function_name
from kettle.record.verdict import Status, Verdict
from kettle.tools.inspection_replies import describe_checks, describe_machine_code, describe_peaks
from kettle.tools.registry import EDIT, TOOLS, TUNE
from kettle.tools.replies import describe_device, describe_verdict, diagnostic_lines
from kettle.tools.static_check import advise


def answer_without_judge(
    name: str, arguments: Mapping[str, object], options: JudgeOptions
) -> ToolResult | None:
    """The reply to a call that is wrong, or to a tool that only reads the text."""
    if name not in TOOLS:
        return ToolResult.of(
            name, False, f"There is no such tool. The tools are {', '.join(TOOLS)}."
        )
    if name == EDIT:
        return ToolResult.of(name, False, "Only an episode has earlier candidates to edit.")
    code = arguments.get("kernel_code")
    if TOOLS[name].takes_code and not (isinstance(code, str) and code.strip()):
        return ToolResult.of(
            name, False, "kernel_code must be a string with the whole Python file."
        )
    try:
        for option in TOOLS[name].options:
            option.read(arguments)
    except ValueError as error:
        return ToolResult.of(name, False, str(error))
    return _static_check(str(code), options) if name == "static_check" else None


def for_purpose(profiler: Profiler, purpose: Literal["practice", "submission"]) -> Profiler:
    return replace(profiler, seed=derive_seed(profiler.seed, purpose))


def run_tool(profiler: Profiler, name: str, arguments: Mapping[str, object]) -> ToolResult:
    """For a call that `answer_without_judge` has let through."""
    if name == TUNE:
        return ToolResult.of(name, False, "Tuning is many requests, which kettle's client makes.")
    options = {option.name: option.read(arguments) for option in TOOLS[name].options}
    candidate = Candidate.from_text(str(arguments.get("kernel_code")))
    judge, practice = profiler.judge, for_purpose(profiler, "practice")
    try:
        match name:
            case "get_gpu_specs":
                return ToolResult.of(name, True, describe_device(judge.device))
            case "measure_roofline":
                peaks = measured_peaks(judge)
                return ToolResult.of(name, True, describe_peaks(peaks, judge.device))
            case "disassemble_kernel":
                listing, wanted = str(options["listing"]), str(options["kernel"])
                return _disassemble(practice, candidate, listing, wanted)
            case "sanitize_kernel":
                return _sanitize(practice, candidate)
            case "compile_kernel":
                verdict = judge.build(candidate)
            case "submit_kernel":
                verdict = final_verdict(for_purpose(profiler, "submission"), candidate, True)
            case "profile_kernel":
                judge.prepare(practice.seed)
                counters, energy = bool(options["counters"]), bool(options["energy"])
                verdict = practice.profile(candidate, counters, energy)
            case _:
                judge.prepare(practice.seed)
                verdict = judge.check(candidate, CheckRequest(seed=practice.seed))
    except Unavailable as reason:
        return ToolResult.of(name, False, f"It cannot be done here: {reason}.")
    except StatusError as error:
        return ToolResult.of(name, False, describe_verdict(verdict_of(error)))
    return result_with(name, candidate.code, verdict)


def final_verdict(profiler: Profiler, candidate: Candidate, timing: bool) -> Verdict:
    if timing and (measure := profiler.options.measure):
        alone = replace(profiler, previous=None)
        verdict = alone.profile(candidate, False, "energy" in measure, final=True)
    else:
        request = CheckRequest(seed=profiler.seed, timing=timing, final=True)
        verdict = profiler.judge.check(candidate, request)
    return profiler.sanitized(verdict, candidate)


def _disassemble(profiler: Profiler, candidate: Candidate, listing: str, wanted: str) -> ToolResult:
    name = "disassemble_kernel"
    verdict, kernels = profiler.disassemble(candidate, ptx=listing == "ptx")
    if not kernels:
        return result_with(name, candidate.code, verdict)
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
        return result_with(name, candidate.code, verdict)
    trials = f"The trials say {verdict.status}: {verdict.message}"
    passed = all(check.is_clean for check in checks)
    text = f"{describe_checks(checks, candidate)}\n{trials}"
    return ToolResult.of(name, passed, text, candidate.code)


def result_with(name: str, code: str | None, verdict: Verdict) -> ToolResult:
    result = ToolResult.of(name, verdict.status.passed, describe_verdict(verdict), code)
    submitted = name == "submit_kernel" and code is not None
    return result.model_copy(update={"verdict": verdict, "submitted": submitted})


def _static_check(code: str, options: JudgeOptions) -> ToolResult:
    candidate = Candidate.from_text(code)
    try:
        lines = [line for each in advise(candidate) for line in diagnostic_lines(each)]
    except StatusError as error:
        return ToolResult.of("static_check", False, describe_verdict(verdict_of(error)))
    has_model = candidate.defines_model(options.allow_model_class)
    if not has_model:
        lines.insert(0, f"{Status.NO_MODEL}: {NO_MODEL}")
    lines = lines or ["Nothing stands out. Only run_correctness shows that the kernel is right."]
    lines += [f"Note: {candidate.note}"] if candidate.note else []
    return ToolResult.of("static_check", has_model, "\n".join(lines), candidate.code)

"""compute-sanitizer's memcheck, racecheck and initcheck, on the candidate's own kernels."""

import ast
import re
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from kettle.judge.candidate import Candidate
from kettle.judge.standalone_job import StandaloneJob
from kettle.profile import standalone
from kettle.profile.bounds import Unavailable
from kettle.profile.machine_code import disassemble
from kettle.profile.ncu_pages import Locate
from kettle.profile.places import line_of
from kettle.record.profile import function_name
from kettle.record.verdict import Status, Verdict
from kettle.sandbox.command import Finished

_OPTIONS = {
    # Without padding, an overrun could land in the next tensor unseen.
    "memcheck": ("--padding", "256", "--report-api-errors", "no"),
    "racecheck": (),
    # What PyTorch's kernels write must be seen too, or every input would read as unset.
    "initcheck": ("--check-api-memory-access", "no"),
}
ALL_TOOLS = tuple(_OPTIONS)
# initcheck can report reads that are no fault, so it decides no verdict.
DECIDING_TOOLS = ("memcheck", "racecheck")
_MAX_DIAGNOSTICS = 4
_PREFIX = "========="
_COPY_ENGINE_STORE = r"UTMA(STG|REDG)|UBLK(CP|RED)\.G"
_LOST_IN_A_KERNEL = "failed to handle a hardware exception"
_PLACE = re.compile(r"at (?P<kernel>.+?)(?:\+0x\w+)? in (?P<file>\S+):(?P<line>\d+)")
_KERNEL = re.compile(r"\bat (?P<kernel>.+?)\+0x\w+")
_ACCESS = re.compile(r"\b(Read|Write) access at ")
_FAULT = re.compile(
    r"Invalid|Uninitialized|(Error|Warning): .*Race|.*([Mm]isaligned|[Oo]ut-of-range|Illegal)"
)
_DETAILS = ("by thread", "Access", "and is", "Address")
_CUDA_KERNEL = re.compile(
    r"__global__\b((?:__launch_bounds__\s*\([^{;]*?\)|[^({;])*?)\b(?!__)(\w+)\s*\("
)


@dataclass(frozen=True)
class SanitizerFault:
    kernel: str
    line: int | None
    message: str

    def __str__(self) -> str:
        return (f"{self.message}, in {self.kernel}" if self.kernel else self.message)[:400]


@dataclass(frozen=True)
class SanitizerRun:
    tool: str
    faults: list[SanitizerFault]
    sizes: list[str]
    """Those at which the call ran to its end."""
    stopped: str | None
    """Why the others did not."""
    timed_out: bool = False
    unseen_writers: Sequence[str] = ()
    """Kernels whose stores the tool misses, so that its faults may be none."""

    @property
    def is_clean(self) -> bool:
        """Running out of time after some sizes is no fault. A crash is one."""
        faultless = not self.faults or bool(self.unseen_writers)
        return faultless and bool(self.sizes) and (self.timed_out or not self.stopped)


def sanitize(job: StandaloneJob, timeout_s: float, tools: Sequence[str]) -> list[SanitizerRun]:
    program = standalone.require("compute-sanitizer")
    with ThreadPoolExecutor(len(tools)) as pool:
        check = partial(_check, program, job, own_kernels(job), timeout_s)
        # The context holds what cancels the call.
        runs = [pool.submit(copy_context().run, check, tool) for tool in tools]
        return [run.result() for run in runs]


def with_findings(verdict: Verdict, runs: Sequence[SanitizerRun], candidate: Candidate) -> Verdict:
    """What is left of a correct verdict. Raises Unavailable where the runs cannot tell."""
    if found := [(run.tool, fault) for run in runs for fault in run.faults]:
        tool, first = found[0]
        where = f" at line {first.line}" if first.line else ""
        shown = [candidate.diagnostic(f.line, str(f)) for _, f in found[:_MAX_DIAGNOSTICS]]
        failed = overruled(verdict, Status.INCORRECT, f"{tool} found a fault{where}: {first}.")
        return failed.model_copy(update={"diagnostics": shown})
    if broken := next((run for run in runs if not run.is_clean), None):
        raise Unavailable(f"{broken.tool} stopped: {broken.stopped}")
    notes = [
        f"{run.tool} ran out of time, and covered only the {', '.join(run.sizes)} sizes."
        for run in runs
        if run.stopped
    ]
    message = f"{verdict.message} {' and '.join(run.tool for run in runs)} found no fault."
    return verdict.model_copy(update={"message": message, "warnings": [*verdict.warnings, *notes]})


def overruled(verdict: Verdict, status: Status, message: str) -> Verdict:
    """A kernel that is not known to be correct has no figures."""
    figures = dict.fromkeys(("timing", "geomean", "memory", "profile"))
    return verdict.model_copy(
        update={"status": status, "message": message, "workloads": [], **figures}
    )


def sanitizer_command(program: str, tool: str, kernels: Sequence[str]) -> list[str]:
    command = [program, "--tool", tool, "--target-processes", "application-only"]
    command += ["--show-backtrace", "device", "--print-limit", "200", *_OPTIONS[tool]]
    if tool != "initcheck":
        command += [word for name in kernels for word in ("--kernel-name", f"kns={name}")]
    return command


def _check(
    program: str, job: StandaloneJob, kernels: Sequence[str], timeout_s: float, tool: str
) -> SanitizerRun:
    job = job.model_copy(update={"rewrite_products": tool == "initcheck"})
    done = _run(job, sanitizer_command(program, tool, kernels), timeout_s)
    if tool == "racecheck" and kernels and _LOST_IN_A_KERNEL in done.output:
        # It crashes cuBLAS's Hopper kernels when told to pass over them. Checking all is slower.
        done = _run(job, sanitizer_command(program, tool, ()), timeout_s)
    sizes = standalone.said(done.output, "ran")
    faults = [
        fault
        for fault in read_faults(done.output, partial(line_of, job))
        if fault.line or fault.kernel in kernels or not (kernels and fault.kernel)
    ]
    stopped = None if len(sizes) >= len(job.picks) else standalone.cause_of(done)
    unseen_writers: Sequence[str] = ()
    if tool == "initcheck" and faults:
        results = [each.result for each in job.staging.extensions if each.spec.cuda_sources]
        libraries = [Path(result.library) for result in results if result.library]
        unseen_writers = copy_engine_writers(libraries)
    return SanitizerRun(tool, faults, sizes, stopped, done.timed_out, unseen_writers)


def copy_engine_writers(libraries: Sequence[Path]) -> list[str]:
    """initcheck does not see what Hopper's copy engine stores."""
    try:
        kernels = disassemble(libraries, with_ptx=False)
    except Unavailable:
        return []
    return sorted({function_name(each.name) for each in kernels if each.count(_COPY_ENGINE_STORE)})


def _run(job: StandaloneJob, command: Sequence[str], timeout_s: float) -> Finished:
    # In PyTorch's pool, an overrun or a stale read is within one large valid allocation.
    settings = {"PYTORCH_NO_CUDA_MEMORY_CACHING": "1"}
    with standalone.scratch() as folder:
        return standalone.run_standalone(job, command, folder, timeout_s, settings)


def own_kernels(job: StandaloneJob) -> list[str]:
    """Empty where they cannot all be named, so that every kernel is checked."""
    names = {
        node.name
        for node in ast.walk(job.candidate.tree())
        if isinstance(node, ast.FunctionDef)
        and any("jit" in ast.unparse(each) for each in node.decorator_list)
    }
    for extension in job.staging.extensions:
        source = "\n".join(extension.spec.cuda_sources)
        found = [match[2] for match in _CUDA_KERNEL.finditer(source)]
        binary = Path(extension.result.library).read_bytes() if extension.result.library else None
        # A macro may make a kernel's name, and then the name found here is not in the library.
        if "##" in source or (binary and not all(name.encode() in binary for name in found)):
            return []
        names.update(found)
    return sorted(names)


def read_faults(output: str, locate: Locate) -> list[SanitizerFault]:
    """One for each kind of error and place, however many threads made it."""
    reports: list[list[str]] = []
    for line in output.splitlines():
        _, prefix, text = line.partition(_PREFIX)
        if prefix and text.startswith("  ") and reports:
            reports[-1].append(text.strip())
        elif prefix and text.strip():
            reports.append([text.strip()])
    faults: dict[object, SanitizerFault] = {}
    for head, *body in reports:
        if _FAULT.match(head) and not head.startswith("Program hit"):
            fault = _fault(head, body, locate)
            faults.setdefault((head.partition(" at ")[0], fault.kernel, fault.line), fault)
    return list(faults.values())


def _fault(head: str, body: Sequence[str], locate: Locate) -> SanitizerFault:
    def line_in(text: str) -> int | None:
        found = _PLACE.search(text)
        return locate(found["kernel"], found["file"], int(found["line"])) if found else None

    frames = [text.replace("Device Frame: ", "at ") for text in (head, *body)]
    kernels = [found["kernel"] for found in map(_KERNEL.search, frames) if found]
    kernel = function_name(kernels[-1]) if kernels else ""
    line = next(filter(None, map(line_in, frames)), None)
    if _ACCESS.search(head):
        accesses = {
            f"a {found[1].lower()}" + (f" at line {at}" if (at := line_in(text)) else ""): None
            for text in frames[:4]
            if (found := _ACCESS.search(text))
        }
        return SanitizerFault(kernel, line, f"Race in shared memory: {' and '.join(accesses)}")
    details = " ".join(text for text in body if text.startswith(_DETAILS))
    details = re.sub(r"(Access (to|at)|Address) 0x\w+ is", "that is", details)
    details = re.sub(r" ?(Address|at) 0x\w+", "", details)
    return SanitizerFault(kernel, line, f"{head} {details}".strip())

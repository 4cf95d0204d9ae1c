"""One candidate as a package."""

from pathlib import Path

from kettle.judge.candidate import Candidate
from kettle.judge.client import Judge
from kettle.judge.options import JudgeOptions
from kettle.package import writing
from kettle.package.packing import identifier, judge_candidate, pack_kernel
from kettle.problems.source import ProblemSource
from kettle.profile.standalone import scratch
from kettle.record.capture import MANIFEST, Capture, CapturedProblem
from kettle.record.verdict import Status, Verdict


def package_candidate(
    problem: ProblemSource,
    candidate: Candidate,
    options: JudgeOptions,
    out: Path,
    name: str | None = None,
    timing: bool = True,
) -> Verdict:
    """Nothing is written unless the candidate is correct, and the package passes its own test."""
    kernel = identifier(problem.name)
    name = writing.check_name(name or f"fast_{kernel}")
    writing.check_place(out)
    with scratch() as work:
        with Judge(problem, options) as judge:
            judged = judge_candidate(judge, problem, candidate, options, timing)
            if (verdict := judged.verdict).status is not Status.CORRECT:
                return verdict
            notes = pack_kernel(judge, judged, work / "kernels" / kernel, captured_part(problem))
        writing.write_package(work / "package", name, [work / "kernels" / kernel])
        writing.run_tests(work / "package", name, verdict.target == "cuda", options.memory_bytes)
        writing.put_in_place(work / "package", out)
    message = f"{verdict.message} Wrote the package {name} to {out}."
    return verdict.model_copy(update={"message": message, "warnings": verdict.warnings + notes})


def captured_part(problem: ProblemSource) -> CapturedProblem | None:
    """What the problem stands for in a model, if it lies in a capture's folder."""
    if problem.path and (folder := Path(problem.path).parent).joinpath(MANIFEST).is_file():
        return next((p for p in Capture.read(folder).problems if p.problem == problem.name), None)
    return None

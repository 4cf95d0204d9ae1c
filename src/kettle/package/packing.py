"""Judging a candidate, and making the folder that stands for it in a package."""

import json
import keyword
import re
import shutil
from dataclasses import dataclass
from pathlib import Path

from kettle.judge.candidate import Candidate
from kettle.judge.client import Judge, secret_seed
from kettle.judge.languages import imported_by
from kettle.judge.options import CheckRequest, JudgeOptions
from kettle.judge.standalone_job import Staging
from kettle.package import job as files
from kettle.problems.source import ProblemSource
from kettle.profile.standalone import cause_of, run_standalone, said, scratch
from kettle.record.capture import ModelPart
from kettle.record.errors import StatusError
from kettle.record.verdict import Status, Verdict

SPEC_FILE, VERDICT_FILE, FURTHER_VERDICT_FILE = (
    "kernel.json",
    "verdict.json",
    "verdict-between.json",
)
_SURVEY_TIMEOUT_S = 1800
_RESIZING = """
from kettle.package.resizing import resizing
get_inputs = resizing(get_inputs, WORKLOADS)
WORKLOADS = {!r}
"""


def identifier(text: str) -> str:
    name = re.sub(r"[^a-z0-9]+", "_", text.lower()).strip("_")
    return (
        name if name.isidentifier() and not keyword.iskeyword(name) else f"kernel_{name}".strip("_")
    )


@dataclass(frozen=True)
class JudgedCandidate:
    problem: ProblemSource
    candidate: Candidate
    options: JudgeOptions
    verdict: Verdict
    staging: Staging | None
    """None unless it is correct."""


def judge_candidate(
    judge: Judge, problem: ProblemSource, candidate: Candidate, options: JudgeOptions, timing: bool
) -> JudgedCandidate:
    judge.take_up(problem, options)
    seed = secret_seed() if options.seed is None else options.seed
    verdict = judge.check(candidate, CheckRequest(seed=seed, timing=timing, final=True))
    staging = judge.staging(candidate) if verdict.status is Status.CORRECT else None
    return JudgedCandidate(problem, candidate, options, verdict, staging)


def pack_kernel(
    judge: Judge,
    judged: JudgedCandidate,
    folder: Path,
    part: ModelPart | None = None,
    is_tried_in_model: bool = False,
) -> list[str]:
    """The folder's name is the kernel's. It returns notes for the user, or raises StatusError."""
    verdict, options = judged.verdict, judged.options
    assert judged.staging and verdict.target and verdict.seed is not None
    job = files.SurveyJob(
        problem=judged.problem,
        candidate=judged.candidate,
        staging=judged.staging,
        target=verdict.target,
        gpu=judge.gpu,
        precision=options.precision,
        seed=verdict.seed,
        memory_bytes=options.memory_bytes,
        name=folder.name,
        class_name=part.name if part and part.kind == "module" else None,
        functions=tuple(part.places) if part and part.kind == "function" else (),
        languages=tuple(imported_by(judged.candidate)),
        backward=options.backward,
        is_tried_in_model=is_tried_in_model,
        error_seen=(verdict.correctness and verdict.correctness.max_rel_error) or 0,
    )
    with scratch() as work:
        done = run_standalone(job, [], work, _SURVEY_TIMEOUT_S, script="kettle.package.survey")
        if refusals := said(done.output, "refused"):
            raise StatusError(Status.INVALID, refusals[0])
        if not said(done.output, "wrote"):
            raise StatusError(Status.NOT_JUDGED, f"It could not be packaged: {cause_of(done)}.")
        # Links are copied as links, so the candidate cannot have a file of the user's put in.
        shutil.copytree(work / files.KERNEL_FOLDER, folder, symlinks=True)
        further = json.loads((work / files.FURTHER_FILE).read_bytes())
        notes = (work / files.NOTES_FILE).read_text(encoding="utf-8").splitlines()
    if any(each.is_symlink() for each in folder.rglob("*")):
        raise StatusError(Status.INVALID, "It cannot be packaged: it made a link among its files.")
    (folder / VERDICT_FILE).write_text(verdict.model_dump_json(indent=2), encoding="utf-8")
    notes += _widen(judge, judged, folder, further)
    if not json.loads((folder / SPEC_FILE).read_text(encoding="utf-8"))["any_stream"]:
        notes.append(
            "It waits for the GPU or does not launch on the current stream, so CUDA graphs and "
            "side streams get the original. Launch on at::cuda::getCurrentCUDAStream()."
        )
    return notes


def _widen(judge: Judge, judged: JudgedCandidate, folder: Path, further: object) -> list[str]:
    """Serve the sizes between the workloads, if the judge passes some of those too."""
    wide = folder / files.WIDE_SPEC_FILE
    if further:
        problem = judged.problem.model_copy(
            update={"text": judged.problem.text + _RESIZING.format(further)}
        )
        # It may leave sizes to PyTorch that are none of its workloads.
        options = judged.options.model_copy(update={"workloads": (), "allow_pytorch": True})
        verdict = judge_candidate(judge, problem, judged.candidate, options, timing=False).verdict
        (folder / FURTHER_VERDICT_FILE).write_text(
            verdict.model_dump_json(indent=2), encoding="utf-8"
        )
        if verdict.status is not Status.CORRECT:
            wide.unlink()
            found = f"{verdict.status}: {verdict.message}"
            return [f"It serves only its workloads' sizes. At others it is {found}"]
    wide.replace(folder / SPEC_FILE)
    return []

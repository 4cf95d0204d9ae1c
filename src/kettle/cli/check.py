"""`kettle check`."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from kettle.cli import options as shared
from kettle.cli.output import conclude, show
from kettle.judge.options import JudgeOptions
from kettle.record.verdict import Verdict


class BaselineFlag(StrEnum):
    COMPILE = "compile"
    TF32 = "tf32"


@shared.judge_flags(*shared.ALL_FLAGS)
def check(
    options: JudgeOptions,
    problem: shared.ProblemArgument,
    candidate: shared.CandidateArgument,
    no_timing: Annotated[bool, typer.Option("--no-timing", help="Check correctness only.")] = False,
    baseline: Annotated[
        list[BaselineFlag] | None,
        typer.Option(
            case_sensitive=False, help="Also time this form of the reference. Repeatable."
        ),
    ] = None,
    traces: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Add the verdict to this FlashInfer dataset's traces."),
    ] = None,
    remote: shared.RemoteOption = None,
    as_json: shared.JsonOption = False,
) -> None:
    """Judge a candidate: is it right, and how fast is it?"""
    from kettle.api.files import open_files
    from kettle.compat.traces import trace_writer

    baselines = tuple(each.value for each in dict.fromkeys(baseline or ()))
    options = options.model_copy(update={"baselines": baselines})

    def checked() -> Verdict:
        write = trace_writer(traces.expanduser(), problem, candidate) if traces else None
        with open_files(problem, candidate, options, remote) as (bench, code):
            verdict = bench.check(code, timing=not no_timing)
        if write:
            show(write(verdict), err=True)
        return verdict

    conclude(checked, as_json)

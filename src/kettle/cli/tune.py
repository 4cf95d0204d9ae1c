"""`kettle tune`."""

import functools
from pathlib import Path
from typing import Annotated

import typer

from kettle.cli import options as shared
from kettle.cli.output import show
from kettle.cli.precompiling import notice_of_precompiling
from kettle.judge.options import JudgeOptions
from kettle.record.errors import StatusError
from kettle.record.verdict import Clock, Status
from kettle.tools.replies import describe_verdict


@shared.judge_flags(*shared.ALL_FLAGS)
def tune(
    options: JudgeOptions,
    problem: shared.ProblemArgument,
    candidate: shared.CandidateArgument,
    out: Annotated[Path, typer.Option(metavar="FILE", help="Where to write the tuned candidate.")],
    budget: Annotated[
        int | None,
        typer.Option(min=1, max=2000, help="The most settings to try; 16 to 100 unless given."),
    ] = None,
    jobs: Annotated[
        int | None, typer.Option(min=1, max=256, help="Settings to build and check at once.")
    ] = None,
    clock: Annotated[
        Clock | None,
        typer.Option(help="What to make short. By default, device on a GPU."),
    ] = None,
    remote: shared.RemoteOption = None,
    as_json: shared.JsonOption = False,
) -> None:
    """Find the fastest values for the constants that a candidate lists in TUNE. It resumes."""
    from kettle.api.tuning import tune_file
    from kettle.formats.solutions import is_solution_file
    from kettle.problems.source import find_problem
    from kettle.tune.result import describe_tuning
    from kettle.tune.tuner import TuningOptions

    choices = TuningOptions(budget, clock=clock, on_step=functools.partial(show, err=True))
    source, candidate, out = find_problem(problem), candidate.expanduser(), out.expanduser()
    try:
        if out.is_dir() or (source.path and out.exists() and out.samefile(source.path)):
            what = "a folder" if out.is_dir() else "the problem"
            raise StatusError(
                Status.BAD_PROBLEM, f"--out must name a file of its own: it is {what}."
            )
        if is_solution_file(out):
            raise StatusError(
                Status.BAD_PROBLEM, f"The tuned file is Python, so --out cannot be {out.name}."
            )
        with notice_of_precompiling():
            tuning = tune_file(source, candidate, out, options, choices, jobs, remote)
    except OSError as error:
        message = f"Cannot use {error.filename or out}: {error.strerror}."
        raise StatusError(Status.BAD_PROBLEM, message) from error
    if as_json:
        typer.echo(tuning.model_dump_json(indent=2))
    else:
        show(f"{describe_tuning(tuning)}\n{describe_verdict(tuning.verdict)}")
        show(f"Wrote {out}." if tuning.status.passed else "Nothing was written.")
    raise typer.Exit(tuning.status.exit_code)

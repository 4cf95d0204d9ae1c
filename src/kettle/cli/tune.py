"""`kettle tune`."""

import functools
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from kettle.cli import options as shared
from kettle.cli.output import show
from kettle.cli.precompiling import notice_of_precompiling
from kettle.judge.options import JudgeOptions
from kettle.record.errors import StatusError
from kettle.record.verdict import Clock, Status
from kettle.tools.replies import describe_verdict

if TYPE_CHECKING:
    from kettle.problems.source import ProblemSource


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
        if what := _other_use(out, source, candidate):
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


def _other_use(out: Path, source: "ProblemSource", candidate: Path) -> str | None:
    """What would be lost if the tuned file took this place."""
    from kettle.problems.own_files import locate

    if not out.exists():
        return None
    if not out.is_file():
        return "a folder" if out.is_dir() else "a device or a pipe"
    if source.path and out.samefile(source.path):
        return "the problem"
    names = [*dict(source.files.modules), *(each.name for each in source.files.data)]
    read = filter(None, (locate(name, source.import_folders) for name in names))
    is_read = any(map(out.samefile, read)) and not out.samefile(candidate)
    return "a file that the problem reads" if is_read else None

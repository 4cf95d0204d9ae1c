"""`kettle compare`."""

from pathlib import Path
from typing import Annotated

import typer

from kettle.cli import options as shared
from kettle.cli.output import show
from kettle.cli.precompiling import notice_of_precompiling
from kettle.judge.options import JudgeOptions
from kettle.record.verdict import Clock


@shared.judge_flags(*(name for name in shared.ALL_FLAGS if name != "allow_pytorch"))
def compare(
    options: JudgeOptions,
    problem: shared.ProblemArgument,
    a: Annotated[Path, typer.Argument(metavar="A", help="A Python file that defines ModelNew.")],
    b: Annotated[Path, typer.Argument(metavar="B", help="Another one.")],
    clock: Annotated[
        Clock | None,
        typer.Option(case_sensitive=False, help="Which decides. On a GPU the default is device."),
    ] = None,
    remote: shared.RemoteOption = None,
    as_json: shared.JsonOption = False,
) -> None:
    """Time two candidates in turns, and say which is faster."""
    from kettle.api.inputs import resolve_candidate
    from kettle.executor.choice import open_executor
    from kettle.problems.source import find_problem
    from kettle.tools.comparing import compare_candidates

    source = find_problem(problem)
    first, second = (resolve_candidate(path, travels=remote is not None) for path in (a, b))
    with notice_of_precompiling(), open_executor(1, remote) as executor:
        result = compare_candidates(source, first, second, options, executor, clock)
    if as_json:
        typer.echo(result.model_dump_json(indent=2))
    else:
        show(str(result))
    raise typer.Exit(result.status.exit_code)

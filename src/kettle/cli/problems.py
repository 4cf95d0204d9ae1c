"""`kettle problems`."""

import json
from typing import Annotated

import typer

from kettle.cli import options as shared
from kettle.cli.output import show
from kettle.judge.options import JudgeOptions

app = typer.Typer(help="List, read and lint problems.", no_args_is_help=True)

Problems = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="[PROBLEM]...",
        help="Files, folders, checkouts, names or globs. By default, the library.",
    ),
]
Levels = Annotated[list[int] | None, typer.Option("--level", help="Only this level. Repeatable.")]
Variants = Annotated[
    list[str] | None,
    typer.Option("--variant", help="Such as production or popcorn2. Repeatable."),
]
Ids = Annotated[
    list[str] | None, typer.Option("--id", help="A checkout's ids, such as 7 or 1-10,15.")
]
Jobs = Annotated[int, typer.Option(min=1, max=256, help="How many problems to lint at once.")]


@app.command("list")
def list_problems(
    problems: Problems = None,
    levels: Levels = None,
    variants: Variants = None,
    ids: Ids = None,
    as_json: shared.JsonOption = False,
) -> None:
    """Give each problem's name, level and variants, and what it computes."""
    from kettle.problems.listing import list_lines, list_row
    from kettle.problems.source import find_problems

    found = find_problems(problems or (), levels or (), variants or (), ids or ())
    if as_json:
        show(json.dumps([list_row(each) for each in found], indent=2))
    else:
        show("\n".join(list_lines(found)))


@app.command("show")
def show_problems(
    problems: Problems = None,
    levels: Levels = None,
    variants: Variants = None,
    ids: Ids = None,
    as_json: shared.JsonOption = False,
) -> None:
    """Print each problem's source."""
    from kettle.problems.listing import list_row
    from kettle.problems.source import find_problems

    found = find_problems(problems or (), levels or (), variants or (), ids or ())
    rows = [list_row(each) | {"source": each.text} for each in found]
    show(json.dumps(rows, indent=2) if as_json else "\n".join(each.text for each in found).rstrip())


@app.command()
@shared.judge_flags("target", "precision")
def lint(
    options: JudgeOptions,
    problems: Problems = None,
    levels: Levels = None,
    variants: Variants = None,
    ids: Ids = None,
    jobs: Jobs = 1,
    as_json: shared.JsonOption = False,
) -> None:
    """Find problems that cannot tell a right kernel from a wrong one."""
    from kettle.executor.local import LocalExecutor
    from kettle.problems.listing import lint_lines, lint_row
    from kettle.problems.source import find_problems
    from kettle.record.lint import lint_exit_code
    from kettle.tools.workbench import Workbench

    found = find_problems(problems or (), levels or (), variants or (), ids or ())
    done = []
    with LocalExecutor(jobs) as executor:
        reports = executor.map(lambda each: Workbench(each, options, executor).lint(), found)
        for source, report in zip(found, reports, strict=True):
            done.append((source, report))
            if not as_json:
                show("\n".join(lint_lines(source, report)))
    if as_json:
        show(json.dumps([lint_row(*each) for each in done], indent=2))
    raise typer.Exit(lint_exit_code([report for _, report in done]))

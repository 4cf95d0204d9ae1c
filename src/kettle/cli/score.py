"""`kettle score`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from kettle.cli.options import AgainstOption, ClockOption, JsonOption
from kettle.record.speedup import EAGER, read_basis

RunsArgument = Annotated[
    list[Path],
    typer.Argument(metavar="DIR...", help="A run's folder, or several to compare with the first."),
]
By = Annotated[
    list[str] | None,
    typer.Option(
        metavar="PARTS", help="Split each model's scores by level, variant, problem or workload."
    ),
]


def score(
    folders: RunsArgument,
    by: By = None,
    clock: ClockOption = "latency",
    baseline: AgainstOption = EAGER,
    json: JsonOption = False,
    csv: Annotated[bool, typer.Option("--csv", help="Print CSV and nothing else.")] = False,
) -> None:
    """Score runs: correctness, fast_p, speedup, pass@k and cost, and how the runs differ."""
    from json import dumps

    from kettle.record.errors import usage_error
    from kettle.record.escaping import showable
    from kettle.record.folder import RunFolder
    from kettle.score.run import read_runs
    from kettle.score.scores import read_parts, score_run
    from kettle.score.tables import as_csv, as_table

    if json and csv:
        raise usage_error("--json and --csv exclude each other; give one.")
    parts = read_parts(by or [])
    run = read_runs([RunFolder(each) for each in folders], basis=read_basis(clock, baseline))
    scores = score_run(run, parts)
    if json:
        typer.echo(dumps(scores.model_dump(), indent=2))
    elif csv:
        # The rows keep their CRLF, and a name's control codes still cannot steer a terminal.
        sys.stdout.buffer.write(as_csv(scores, showable).encode())
        for note in (*scores.notes, *(f"Left out {n}: {r}." for n, r in scores.unreadable.items())):
            typer.echo(showable(note), err=True)
    else:
        typer.echo(showable(as_table(scores)))
    raise typer.Exit(0 if scores.groups else 2)

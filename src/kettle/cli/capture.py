"""`kettle capture`."""

from pathlib import Path
from typing import Annotated

import typer

from kettle.capture.folder import DEFAULT_TOP
from kettle.cli import options as shared
from kettle.cli.output import show


def capture(
    script: Annotated[
        Path, typer.Argument(metavar="SCRIPT", help="A Python file that runs your model.")
    ],
    out: Annotated[Path, typer.Option(metavar="DIR", help="A new folder for the problems.")],
    arguments: Annotated[
        list[str] | None,
        typer.Argument(metavar="[-- ARGUMENT...]", help="The script's own arguments."),
    ] = None,
    top: Annotated[int, typer.Option(min=1, help="The most problems to write.")] = DEFAULT_TOP,
    model: Annotated[
        str | None,
        typer.Option(metavar="CLASS", help="Which of several models; by default the largest."),
    ] = None,
    as_json: shared.JsonOption = False,
) -> None:
    """Find where a model's time can be won, and write a problem for each of those parts."""
    from kettle.capture.script import capture_script
    from kettle.capture.summary import describe_capture, next_steps

    found = capture_script(script.expanduser(), arguments or (), out.expanduser(), top, model)
    if as_json:
        typer.echo(found.model_dump_json(indent=2))
    else:
        show("\n".join([describe_capture(found), "", f"Wrote {out}.", *next_steps(found, out)]))

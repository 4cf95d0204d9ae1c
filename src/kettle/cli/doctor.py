"""`kettle doctor`."""

import json
from typing import Annotated

import typer

from kettle.cli import options as shared
from kettle.cli.output import show
from kettle.cli.precompiling import NOTICE
from kettle.judge.doctor import examine, warm_up


def doctor(
    warm: Annotated[
        bool, typer.Option("--warm", help="Also precompile the headers that builds share.")
    ] = False,
    as_json: shared.JsonOption = False,
) -> None:
    """Say what is installed, what is missing, and how to get it."""
    parts = examine()
    if warm and not any(part.required and not part.found for part in parts):
        show(NOTICE, err=True)
        parts.append(warm_up())
    if as_json:
        show(json.dumps([part.model_dump() for part in parts], indent=2))
    else:
        for part in parts:
            show(f"{'ok' if part.found else 'missing':<8} {part.name:<16} {part.detail}")
    raise typer.Exit(3 if any(part.required and not part.found for part in parts) else 0)

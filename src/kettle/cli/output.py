"""Printing a command's result, and leaving with its exit code."""

from collections.abc import Callable
from typing import NoReturn

import typer

from kettle.record.errors import StatusError, verdict_of
from kettle.record.verdict import Verdict, printable
from kettle.tools.replies import describe_verdict


def show(text: str, err: bool = False) -> None:
    typer.echo(printable(text), err=err)


def conclude(judge: Callable[[], Verdict], as_json: bool) -> NoReturn:
    try:
        verdict = judge()
    except StatusError as refusal:
        verdict = verdict_of(refusal)
    if as_json:
        typer.echo(verdict.model_dump_json(indent=2))
    else:
        show(describe_verdict(verdict))
    raise typer.Exit(verdict.status.exit_code)

"""Printing a command's result, and leaving with its exit code."""

from collections.abc import Callable
from typing import NoReturn

import typer

from kettle.cli.precompiling import notice_of_precompiling
from kettle.record.errors import StatusError, verdict_of
from kettle.record.escaping import showable
from kettle.record.verdict import Verdict
from kettle.tools.replies import describe_verdict


def show(text: str, err: bool = False) -> None:
    typer.echo(showable(text), err=err)


def conclude(judge: Callable[[], Verdict], as_json: bool) -> NoReturn:
    try:
        with notice_of_precompiling():
            verdict = judge()
    except StatusError as error:
        verdict = verdict_of(error)
    if as_json:
        typer.echo(verdict.model_dump_json(indent=2))
    else:
        show(describe_verdict(verdict, most_workloads=None))
    raise typer.Exit(verdict.status.exit_code)

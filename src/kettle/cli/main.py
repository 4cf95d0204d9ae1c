"""The `kettle` command."""

import json
import sys
from typing import Annotated

import typer

import kettle
from kettle.cli import problems
from kettle.cli.audit import audit
from kettle.cli.build import build
from kettle.cli.capture import capture
from kettle.cli.check import check
from kettle.cli.compare import compare
from kettle.cli.doctor import doctor
from kettle.cli.export import export
from kettle.cli.mcp import mcp
from kettle.cli.optimize import optimize
from kettle.cli.output import show
from kettle.cli.package import package
from kettle.cli.profile import profile
from kettle.cli.rejudge import rejudge
from kettle.cli.report import report
from kettle.cli.run import run
from kettle.cli.score import score
from kettle.cli.serve import serve
from kettle.cli.sweep import sweep
from kettle.cli.tune import tune
from kettle.record.errors import StatusError

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
for command in (
    capture,
    check,
    compare,
    build,
    profile,
    tune,
    optimize,
    package,
    run,
    sweep,
    score,
    report,
    rejudge,
    export,
    audit,
    mcp,
    serve,
    doctor,
):
    app.command()(command)
app.add_typer(problems.app, name="problems")


def _print_version(asked: bool) -> None:
    if asked:
        show(f"kettle {kettle.__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """The workbench and judge for AI-written GPU kernels."""


def main() -> None:
    try:
        app(prog_name="kettle")
    except StatusError as error:
        if "--json" in sys.argv:
            show(json.dumps({"format": 1, "status": error.status, "message": str(error)}))
        else:
            show(f"{error.status}: {error}", err=True)
        sys.exit(error.status.exit_code)

"""`kettle report`."""

import gc
import threading
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from kettle.cli.options import AgainstOption, ClockOption
from kettle.cli.score import RunsArgument
from kettle.record.speedup import EAGER, read_basis


def report(
    folders: RunsArgument,
    out: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR",
            help="Write DIR/report. By default DIR is the run, or `comparison` for several.",
        ),
    ] = None,
    clock: ClockOption = "latency",
    baseline: AgainstOption = EAGER,
    serve: Annotated[
        bool, typer.Option("--serve", help="Serve the report, and update it as the run grows.")
    ] = False,
    host: Annotated[str, typer.Option(help="The address that --serve listens on.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes a free one.")] = 8340,
) -> None:
    """Write the report of one run or several: a leaderboard, charts and each episode's trace."""
    # A large run is a great many small objects that all stay alive: collecting often is in vain.
    gc.set_threshold(100_000)
    from kettle.record.escaping import showable
    from kettle.record.folder import RunFolder
    from kettle.report.pages import write_report

    def warn(text: str) -> None:
        typer.echo(showable(text), err=True)

    runs = [RunFolder(each) for each in folders]
    home = RunFolder(out or (folders[0] if len(runs) == 1 else Path("comparison")))
    basis = read_basis(clock, baseline)
    written = write_report(*runs, out=home, basis=basis)
    for reason in written.unreadable:
        warn(f"Left out {reason}")
    typer.echo(written.index)
    if not serve:
        raise typer.Exit(0 if written.episodes else 2)
    from kettle.report.server import ReportServer

    with ReportServer(home, host, port, runs, basis) as server, suppress(KeyboardInterrupt):
        if not server.local:
            warn("Anyone who can reach this address can read the report.")
        typer.echo(server.url)
        server.follow(warn, threading.Event())

"""`kettle report`."""

import gc
import threading
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer


def report(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A run's folder.")],
    serve: Annotated[
        bool, typer.Option("--serve", help="Serve the report, and update it as the run grows.")
    ] = False,
    host: Annotated[str, typer.Option(help="The address that --serve listens on.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes a free one.")] = 8340,
) -> None:
    """Write a run's report: a leaderboard, charts, and every episode's trace."""
    # A large run is a great many small objects that all stay alive: collecting often is in vain.
    gc.set_threshold(100_000)
    from kettle.record.escaping import showable
    from kettle.record.folder import RunFolder
    from kettle.report.pages import write_report

    def warn(text: str) -> None:
        typer.echo(showable(text), err=True)

    written = write_report(RunFolder(folder))
    for reason in written.unreadable:
        warn(f"Left out {reason}")
    typer.echo(written.index)
    if not serve:
        raise typer.Exit(0 if written.episodes else 2)
    from kettle.report.server import ReportServer

    with ReportServer(RunFolder(folder), host, port) as server, suppress(KeyboardInterrupt):
        if not server.local:
            warn("Anyone who can reach this address can read the report.")
        typer.echo(server.url)
        server.follow(warn, threading.Event())

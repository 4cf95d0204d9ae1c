"""`kettle sweep`."""

import signal
from pathlib import Path
from typing import Annotated

import typer

from kettle.cli.output import show

_GO_ON = "The same command goes on from here."


def sweep(
    config: Annotated[Path, typer.Argument(metavar="CONFIG.toml", help="What to run.")],
    out: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="The run's folder; runs/CONFIG unless given."),
    ] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Show the plan, and run and write nothing.")
    ] = False,
) -> None:
    """Run many models on many problems. The same command resumes."""
    from rich.console import Console

    from kettle.record.folder import RunFolder
    from kettle.report.pages import write_report
    from kettle.sweep.launch import preview, run_sweep
    from kettle.sweep.progress import SweepProgress

    folder = RunFolder(out or Path("runs", config.stem))
    if dry_run:
        show("\n".join(preview(config, folder)))
        return
    # A batch system ends a job with SIGTERM.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with SweepProgress(Console(stderr=True)) as progress:
            tally = run_sweep(config, folder, progress)
    except KeyboardInterrupt:
        show(f"Stopped. {_GO_ON}", err=True)
        raise typer.Exit(130) from None
    show(f"{tally}. {_GO_ON}" if tally.exit_code else f"{tally}.")
    try:
        show(str(write_report(folder).index))
    except Exception as error:
        # The exit code speaks of the episodes, and `kettle report` can be run again.
        show(f"The report was not written: {type(error).__name__}: {error}", err=True)
    raise typer.Exit(tally.exit_code)

"""`kettle export`."""

import sys
from pathlib import Path
from typing import Annotated, Literal

import typer

from kettle.cli.options import AgainstOption, ClockOption, positive
from kettle.cli.output import show
from kettle.record.speedup import EAGER, read_basis


def export(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A run's folder.")],
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Where to write. By default, stdout.")
    ] = None,
    kernels: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR", help="Write the submitted kernels there, as .py files, instead."
        ),
    ] = None,
    traces: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR", help="Add solutions and traces to this FlashInfer dataset instead."
        ),
    ] = None,
    correct: Annotated[
        bool, typer.Option("--correct", help="Only episodes whose submission is correct.")
    ] = False,
    min_speedup: Annotated[
        float | None,
        typer.Option(metavar="X", callback=positive, help="Only those with at least this speedup."),
    ] = None,
    clock: ClockOption = "latency",
    baseline: AgainstOption = EAGER,
    model: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Only this model, or glob of models. May be repeated."),
    ] = None,
    replays: Annotated[bool, typer.Option("--replays", help="Include replays.")] = False,
    arguments: Annotated[
        Literal["object", "string"],
        typer.Option(
            case_sensitive=False,
            help="A call's arguments: an object for chat templates, a string for OpenAI's API.",
        ),
    ] = "object",
) -> None:
    """Write a run's episodes as chat-format JSONL, for fine-tuning, or its kernels as files."""
    from kettle.compat.traces import export_traces
    from kettle.record.folder import RunFolder
    from kettle.serve.rl.export import Export, Selection, save

    selection = Selection(correct, min_speedup, model or (), replays, read_basis(clock, baseline))
    job = Export(RunFolder(folder), selection, arguments)
    if kernels and out:
        raise typer.BadParameter("--kernels and --out exclude each other; give one")
    if traces and (kernels or out):
        raise typer.BadParameter("--traces excludes --kernels and --out; give one")
    if traces:
        show(export_traces(job.episodes(submitted=True), traces.expanduser()), err=True)
    elif kernels:
        job.save_kernels(kernels)
    elif out is None or str(out) == "-":
        sys.stdout.writelines(job.lines())
    else:
        save(job.lines(), out)
    show(job.summary, err=True)

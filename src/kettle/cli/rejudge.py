"""`kettle rejudge`."""

import shlex
from pathlib import Path
from typing import Annotated, Literal

import typer

from kettle.cli import options as shared
from kettle.cli.output import show
from kettle.record.verdict import Precision


def rejudge(
    run: Annotated[Path, typer.Argument(metavar="RUN", help="A run's folder. It is only read.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder of the new run.")],
    variant: Annotated[
        str | None, typer.Option(metavar="NAME", help="Judge at this variant's sizes.")
    ] = None,
    problems: Annotated[
        list[str] | None,
        typer.Option(metavar="PATH", help="Take the problems from here, by name. May be repeated."),
    ] = None,
    target: Annotated[Literal["cuda", "cpu"] | None, typer.Option(case_sensitive=False)] = None,
    precision: Annotated[Precision | None, typer.Option(case_sensitive=False)] = None,
    allow_pytorch: bool | None = None,
    allow_output_reuse: bool | None = None,
    allow_model_class: bool | None = None,
    sanitize: bool | None = None,
    timeout_s: Annotated[
        float | None, typer.Option("--timeout", metavar="SECONDS", callback=shared.positive)
    ] = None,
    seed: Annotated[int | None, typer.Option(help="Use other inputs than the run had.")] = None,
    baselines: shared.BaselinesOption = None,
    workloads: Annotated[
        list[str] | None,
        typer.Option("--workload", metavar="NAME", help="Judge only this workload. Repeatable."),
    ] = None,
    jobs: Annotated[
        int | None,
        typer.Option(min=1, max=256, help="Submissions at once; by default up to 8 for each GPU."),
    ] = None,
    remote: shared.RemoteOption = None,
    as_json: shared.JsonOption = False,
) -> None:
    """Judge a run's submissions again, and list what changed. It resumes.

    The judge's options are those of `kettle check`. Each that is not given stays as the run had it.
    """
    from json import dumps

    from kettle.executor.choice import open_executor
    from kettle.judge.files import resolve_baselines
    from kettle.record.folder import RunFolder
    from kettle.rejudge.changes import describe_outcome, describe_report
    from kettle.rejudge.judging import rejudge_run
    from kettle.rejudge.plan import NewTerms

    options = {
        "target": target,
        "precision": precision,
        "allow_pytorch": allow_pytorch,
        "allow_output_reuse": allow_output_reuse,
        "allow_model_class": allow_model_class,
        "sanitize": sanitize,
        "timeout_s": timeout_s,
        "seed": seed,
        "workloads": workloads or None,
    }
    given = {name: value for name, value in options.items() if value is not None}
    given |= resolve_baselines(baselines, recorded=True) if baselines else {}
    with open_executor(jobs, remote) as executor:
        report = rejudge_run(
            RunFolder(run),
            RunFolder(out),
            NewTerms(given, variant, problems or ()),
            executor,
            lambda each: show(f"{each.episode}: {describe_outcome(each.after)}", err=True),
        )
    if as_json:
        typer.echo(dumps(report.model_dump(), indent=2))
    else:
        command = shlex.join(["kettle", "score", str(run), str(out)])
        show(f"{describe_report(report)}\n\nTo compare the scores: {command}")
    raise typer.Exit(report.exit_code)

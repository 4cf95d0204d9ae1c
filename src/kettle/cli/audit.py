"""`kettle audit`."""

import os
from pathlib import Path
from typing import Annotated

import typer

from kettle.cli import options as shared
from kettle.cli.output import show
from kettle.judge.options import JudgeOptions

_DEFAULT_JOBS = 4

Run = Annotated[Path, typer.Argument(metavar="RUN_FOLDER", help="KernelBench's runs/NAME.")]
Problems = Annotated[str, typer.Option(metavar="CHECKOUT", help="A checkout of KernelBench.")]
Level = Annotated[int | None, typer.Option(help="Needed if the folder has several levels.")]
Out = Annotated[
    Path | None,
    typer.Option(metavar="DIR", help="Where to write; RUN_FOLDER/kettle_level_L unless given."),
]
Jobs = Annotated[
    int | None,
    typer.Option(min=1, max=256, help="Candidates at once; 4, or one for each GPU, unless given."),
]


@shared.judge_flags(*shared.USUAL_FLAGS)
def audit(
    options: JudgeOptions,
    run: Run,
    problems: Problems,
    level: Level = None,
    out: Out = None,
    jobs: Jobs = None,
    remote: shared.RemoteOption = None,
    as_json: shared.JsonOption = False,
) -> None:
    """Judge a KernelBench run, and list where the plain rule disagrees. It resumes."""
    from kettle.compat.audit import audit_run
    from kettle.compat.table import describe_audit
    from kettle.executor.choice import open_executor
    from kettle.targets.devices import visible_gpus

    if jobs is None and remote is None:
        jobs = max(len(visible_gpus()), min(len(os.sched_getaffinity(0)), _DEFAULT_JOBS))
    with open_executor(jobs, remote) as executor:
        found = audit_run(
            run,
            problems,
            level,
            out,
            options,
            executor,
            lambda sample, verdict: show(f"{sample.path.name}: {verdict.status}", err=True),
        )
    if as_json:
        typer.echo(found.model_dump_json(indent=2))
    else:
        show(describe_audit(found))
    raise typer.Exit(found.exit_code)

"""`kettle audit`."""

import os
from pathlib import Path
from typing import Annotated

import typer

from kettle.cli import options as shared
from kettle.cli.output import show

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


def audit(
    run: Run,
    problems: Problems,
    level: Level = None,
    out: Out = None,
    jobs: Jobs = None,
    target: shared.TargetOption = "auto",
    precision: shared.PrecisionOption = "fp32",
    allow_pytorch: shared.AllowPytorchOption = False,
    allow_output_reuse: shared.AllowOutputReuseOption = False,
    allow_model_class: shared.AllowModelClassOption = False,
    sanitize: shared.SanitizeOption = False,
    timeout_s: shared.TimeoutOption = 120,
    seed: shared.SeedOption = None,
    remote: shared.RemoteOption = None,
    as_json: shared.JsonOption = False,
) -> None:
    """Judge a KernelBench run, and list where the plain rule disagrees. It resumes."""
    from kettle.compat.audit import audit_run
    from kettle.compat.table import describe_audit
    from kettle.executor.choice import open_executor
    from kettle.judge.options import JudgeOptions
    from kettle.targets.devices import visible_gpus

    options = JudgeOptions(
        target=target,
        precision=precision,
        allow_pytorch=allow_pytorch,
        allow_output_reuse=allow_output_reuse,
        allow_model_class=allow_model_class,
        sanitize=sanitize,
        timeout_s=timeout_s,
        seed=seed,
    )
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

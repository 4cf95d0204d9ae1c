"""`kettle check`."""

from pathlib import Path
from typing import Annotated

import typer

from kettle.cli import options as shared
from kettle.cli.output import conclude, show
from kettle.judge.options import JudgeOptions
from kettle.record.verdict import Verdict


@shared.judge_flags(*shared.ALL_FLAGS)
def check(
    options: JudgeOptions,
    problem: shared.ProblemArgument,
    candidate: shared.CandidateArgument,
    no_timing: Annotated[bool, typer.Option("--no-timing", help="Check correctness only.")] = False,
    baselines: shared.BaselinesOption = None,
    reuse_verdict: Annotated[
        bool,
        typer.Option("--reuse-verdict", help="Take the stored verdict of the same check, if any."),
    ] = False,
    traces: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Add the verdict to this FlashInfer dataset's traces."),
    ] = None,
    remote: shared.RemoteOption = None,
    as_json: shared.JsonOption = False,
) -> None:
    """Judge a candidate: is it right, and how fast is it?"""
    from kettle.api.files import open_files
    from kettle.compat.traces import trace_writer
    from kettle.judge.files import resolve_baselines

    options = options.model_copy(update={"reuse_verdict": reuse_verdict})

    def checked() -> Verdict:
        chosen = options.model_copy(update=resolve_baselines(baselines or ()))
        write = traces and trace_writer(traces.expanduser(), problem, candidate, chosen.workloads)
        with open_files(problem, candidate, chosen, remote) as (bench, code):
            verdict = bench.check(code, timing=not no_timing)
        if write:
            show(write(verdict), err=True)
        return verdict

    conclude(checked, as_json)

"""`kettle profile`."""

from typing import Annotated

import typer

from kettle.cli import options as shared
from kettle.cli.output import conclude, show
from kettle.record.verdict import Verdict


def profile(
    problem: shared.ProblemArgument,
    candidate: shared.CandidateArgument,
    target: shared.TargetOption = "auto",
    precision: shared.PrecisionOption = "fp32",
    allow_pytorch: shared.AllowPytorchOption = False,
    allow_output_reuse: shared.AllowOutputReuseOption = False,
    allow_model_class: shared.AllowModelClassOption = False,
    sanitize: shared.SanitizeOption = False,
    timeout_s: shared.TimeoutOption = 120,
    seed: shared.SeedOption = None,
    counters: Annotated[
        bool, typer.Option(help="Read hardware counters with Nsight Compute, on a GPU.")
    ] = True,
    energy: Annotated[bool, typer.Option("--energy", help="Measure each side's energy.")] = False,
    remote: shared.RemoteOption = None,
    as_json: shared.JsonOption = False,
) -> None:
    """Check a candidate, and show its launches, counters, roofline and what to try next."""
    from kettle.api.files import open_files
    from kettle.judge.options import JudgeOptions
    from kettle.report.profile_table import render_profile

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

    def profiled() -> Verdict:
        with open_files(problem, candidate, options, remote) as (bench, code):
            verdict = bench.profile(code, counters, energy)
        if not as_json:
            show(render_profile(verdict))
            raise typer.Exit(verdict.status.exit_code)
        return verdict

    conclude(profiled, as_json)

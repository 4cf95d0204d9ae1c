"""`kettle profile`."""

from typing import Annotated

import typer

from kettle.cli import options as shared
from kettle.cli.output import conclude, show
from kettle.judge.options import JudgeOptions
from kettle.record.verdict import Verdict


@shared.judge_flags(*shared.USUAL_FLAGS, "workloads")
def profile(
    options: JudgeOptions,
    problem: shared.ProblemArgument,
    candidate: shared.CandidateArgument,
    counters: Annotated[
        bool, typer.Option(help="Read hardware counters with Nsight Compute, on a GPU.")
    ] = True,
    energy: Annotated[
        bool, typer.Option("--energy", help="Also measure the energy of one call.")
    ] = False,
    remote: shared.RemoteOption = None,
    as_json: shared.JsonOption = False,
) -> None:
    """Check a candidate, and show its launches, counters, roofline and what to try next."""
    from kettle.api.files import open_files
    from kettle.report.profile_table import render_profile

    def profiled() -> Verdict:
        with open_files(problem, candidate, options, remote) as (bench, code):
            verdict = bench.profile(code, counters, energy)
        if not as_json:
            show(render_profile(verdict))
            raise typer.Exit(verdict.status.exit_code)
        return verdict

    conclude(profiled, as_json)

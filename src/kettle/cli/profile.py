"""`kettle profile`."""

from pathlib import Path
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
    candidate: Annotated[
        Path | None,
        typer.Argument(
            metavar="[CANDIDATE]", help="A file that defines ModelNew. With none, the reference."
        ),
    ] = None,
    counters: Annotated[
        bool, typer.Option(help="Read hardware counters with Nsight Compute, on a GPU.")
    ] = True,
    energy: Annotated[
        bool, typer.Option("--energy", help="Also measure the energy of one call.")
    ] = False,
    remote: shared.RemoteOption = None,
    as_json: shared.JsonOption = False,
) -> None:
    """Show a candidate's or the reference's launches, counters, roofline and what to try next."""
    from kettle.api.files import open_files, profile_reference
    from kettle.report.profile_table import render_profile

    def profiled() -> Verdict:
        if candidate is None:
            verdict = profile_reference(problem, options, remote, counters, energy)
        else:
            with open_files(problem, candidate, options, remote) as (bench, code):
                verdict = bench.profile(code, counters, energy)
        if not as_json:
            show(render_profile(verdict, of_reference=candidate is None))
            raise typer.Exit(verdict.status.exit_code)
        return verdict

    conclude(profiled, as_json)

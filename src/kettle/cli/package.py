"""`kettle package`."""

from pathlib import Path
from typing import Annotated

import typer

from kettle.cli import options as shared
from kettle.cli.output import conclude
from kettle.judge.files import read_candidate
from kettle.judge.options import JudgeOptions
from kettle.problems.source import find_problem
from kettle.record.verdict import Verdict

NameOption = Annotated[
    str | None, typer.Option("--name", metavar="NAME", help="What the package is imported as.")
]


@shared.judge_flags(
    "target", "precision", "allow_pytorch", "backward", "timeout_s", "memory_gb", "seed"
)
def package(
    options: JudgeOptions,
    problem: shared.ProblemArgument,
    candidate: shared.CandidateArgument,
    out: Annotated[Path, typer.Option(metavar="DIR", help="The package's folder.")],
    name: NameOption = None,
    no_timing: Annotated[bool, typer.Option("--no-timing", help="Check correctness only.")] = False,
    as_json: shared.JsonOption = False,
) -> None:
    """Judge a candidate, and write it as a package that pip installs and that needs no kettle."""
    from kettle.package.single import package_candidate

    def packaged() -> Verdict:
        source, code = find_problem(problem), read_candidate(candidate.expanduser())
        return package_candidate(source, code, options, out.expanduser(), name, not no_timing)

    conclude(packaged, as_json)

"""`kettle check`."""

from enum import StrEnum
from typing import Annotated

import typer

from kettle.cli import options as shared
from kettle.cli.output import conclude
from kettle.record.verdict import Verdict


class BaselineFlag(StrEnum):
    COMPILE = "compile"
    TF32 = "tf32"


def check(
    problem: shared.ProblemArgument,
    candidate: shared.CandidateArgument,
    target: shared.TargetOption = "auto",
    precision: shared.PrecisionOption = "fp32",
    no_timing: Annotated[bool, typer.Option("--no-timing", help="Check correctness only.")] = False,
    allow_pytorch: shared.AllowPytorchOption = False,
    allow_output_reuse: shared.AllowOutputReuseOption = False,
    allow_model_class: shared.AllowModelClassOption = False,
    sanitize: shared.SanitizeOption = False,
    backward: Annotated[
        bool, typer.Option("--backward", help="Also compare and time the gradients.")
    ] = False,
    baseline: Annotated[
        list[BaselineFlag] | None,
        typer.Option(
            case_sensitive=False, help="Also time this form of the reference. Repeatable."
        ),
    ] = None,
    timeout_s: shared.TimeoutOption = 120,
    memory_gb: shared.MemoryOption = None,
    seed: shared.SeedOption = None,
    remote: shared.RemoteOption = None,
    as_json: shared.JsonOption = False,
) -> None:
    """Judge a candidate: is it right, and how fast is it?"""
    from kettle.api.files import open_files
    from kettle.judge.options import JudgeOptions

    options = JudgeOptions(
        target=target,
        precision=precision,
        allow_pytorch=allow_pytorch,
        allow_output_reuse=allow_output_reuse,
        allow_model_class=allow_model_class,
        sanitize=sanitize,
        backward=backward,
        baselines=tuple(each.value for each in dict.fromkeys(baseline or ())),
        timeout_s=timeout_s,
        memory_gb=memory_gb,
        seed=seed,
    )

    def checked() -> Verdict:
        with open_files(problem, candidate, options, remote) as (bench, code):
            return bench.check(code, timing=not no_timing)

    conclude(checked, as_json)

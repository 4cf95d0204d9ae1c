"""Arguments and options that several commands share."""

import math
from pathlib import Path
from typing import Annotated, Literal

import typer

from kettle.record.verdict import Precision


def positive(value: float | None) -> float | None:
    if value is not None and not (value > 0 and math.isfinite(value)):
        raise typer.BadParameter("it must be a number above 0")
    return value


ProblemArgument = Annotated[
    str, typer.Argument(metavar="PROBLEM", help="A problem's file, or its name in the library.")
]
CandidateArgument = Annotated[
    Path, typer.Argument(metavar="CANDIDATE", help="A Python file that defines ModelNew.")
]
TargetOption = Annotated[
    Literal["auto", "cuda", "cpu"],
    typer.Option(
        case_sensitive=False, help="Where kernels run. auto takes the GPU if there is one."
    ),
]
PrecisionOption = Annotated[
    Precision,
    typer.Option(
        case_sensitive=False,
        help="The type of float inputs and weights. tf32 is fp32 with TF32 products allowed.",
    ),
]
AllowPytorchOption = Annotated[
    bool, typer.Option("--allow-pytorch", help="Accept a candidate with no kernel of its own.")
]
AllowOutputReuseOption = Annotated[
    bool,
    typer.Option(
        "--allow-output-reuse", help="Accept a candidate whose next call overwrites its output."
    ),
]
AllowModelClassOption = Annotated[
    bool, typer.Option("--allow-model-class", help="Take Model where the file has no ModelNew.")
]
SanitizeOption = Annotated[
    bool, typer.Option("--sanitize", help="Make memcheck and racecheck part of the verdict.")
]
TimeoutOption = Annotated[
    float,
    typer.Option(
        "--timeout",
        metavar="SECONDS",
        callback=positive,
        help="How long the candidate's own code may run, builds aside.",
    ),
]
MemoryOption = Annotated[
    float | None,
    typer.Option(
        callback=positive, help="The candidate's host memory. By default, half of the machine's."
    ),
]
SeedOption = Annotated[
    int | None, typer.Option(help="Repeat the sizes and values of a run. By default it is random.")
]
RemoteOption = Annotated[
    list[str] | None,
    typer.Option(
        metavar="URL", help="Judge on `kettle serve`, with the token in KETTLE_TOKEN. Repeatable."
    ),
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print one JSON value and nothing else.")]

"""Arguments and options that several commands share."""

import functools
import inspect
import math
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

from kettle.judge.options import JudgeOptions, TargetChoice
from kettle.record.verdict import Clock, Precision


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
RemoteOption = Annotated[
    list[str] | None,
    typer.Option(
        metavar="URL", help="Judge on `kettle serve`, with the token in KETTLE_TOKEN. Repeatable."
    ),
]
ClockOption = Annotated[
    Clock,
    typer.Option(
        case_sensitive=False, help="Take speedups of the whole call, or of its time on the GPU."
    ),
]
BaselinesOption = Annotated[
    list[str] | None,
    typer.Option(
        "--baseline",
        metavar="NAME|FILE",
        help="Also time compile, tf32, cuda_graph, or another candidate's file. Repeatable.",
    ),
]
AgainstOption = Annotated[
    str,
    typer.Option(
        "--baseline",
        metavar="NAME",
        help="Take speedups against this timed baseline, or against the `fastest` of all.",
    ),
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print one JSON value and nothing else.")]


def _flag(kind: object, text: str, *names: str, **rules: Any) -> object:
    return Annotated[kind, typer.Option(*names, help=text, case_sensitive=False, **rules)]


_JUDGE_FLAGS = {
    "target": _flag(TargetChoice, "Where kernels run. auto takes the GPU if there is one."),
    "precision": _flag(Precision, "The type of float inputs and weights. tf32 is fp32 with TF32."),
    "allow_pytorch": _flag(bool, "Accept a candidate with no kernel.", "--allow-pytorch"),
    "allow_output_reuse": _flag(
        bool, "Let a call overwrite the last output.", "--allow-output-reuse"
    ),
    "allow_model_class": _flag(bool, "Take Model if there is no ModelNew.", "--allow-model-class"),
    "sanitize": _flag(bool, "Make memcheck and racecheck part of the verdict.", "--sanitize"),
    "backward": _flag(bool, "Also compare and time the gradients.", "--backward"),
    "workloads": _flag(
        list[str], "Judge only this workload. Repeatable.", "--workload", metavar="NAME"
    ),
    "timeout_s": _flag(
        float,
        "How long the candidate's own code may run, builds aside.",
        "--timeout",
        metavar="SECONDS",
        callback=positive,
    ),
    "memory_gb": _flag(
        float | None, "The candidate's host memory; by default half of all.", callback=positive
    ),
    "seed": _flag(int | None, "Repeat the sizes and values of a run. By default it is random."),
}
ALL_FLAGS = tuple(_JUDGE_FLAGS)
USUAL_FLAGS = tuple(n for n in ALL_FLAGS if n not in ("backward", "memory_gb", "workloads"))

Command = Callable[..., None]


def judge_flags(*names: str) -> Callable[[Command], Command]:
    """Gives a command these fields of JudgeOptions as flags, and passes them on as `options`."""

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def run(**given: Any) -> None:
            command(options=JudgeOptions(**{name: given.pop(name) for name in names}), **given)

        own = inspect.signature(command).parameters
        flags = [
            own["options"].replace(name=name, default=default, annotation=_JUDGE_FLAGS[name])
            for name, default in JudgeOptions()
            if name in names
        ]
        kept = [each for name, each in own.items() if name != "options"]
        vars(run)["__signature__"] = inspect.Signature([*kept, *flags])
        return run

    return decorate

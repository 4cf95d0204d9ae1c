"""`kettle optimize`."""

import contextlib
import functools
import signal
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NoReturn

import typer

from kettle.cli import options as shared
from kettle.cli import run as episode
from kettle.cli.output import show
from kettle.cli.package import NameOption
from kettle.cli.precompiling import notice_of_precompiling
from kettle.judge.options import JudgeOptions
from kettle.record.capture import MANIFEST
from kettle.record.errors import usage_error
from kettle.record.folder import RunFolder, slug
from kettle.search.settings import DEFAULT_TOOLS, SearchSettings
from kettle.tools.replies import describe_verdict

if TYPE_CHECKING:
    from kettle.package.model.optimizing import ModelPlan

_USUAL = SearchSettings()


def _budget(metavar: str, text: str, **rules: Any) -> Any:
    return typer.Option(metavar=metavar, help=text, rich_help_panel="Budget", **rules)


Models = Annotated[
    list[str] | None, episode.model_option("PROVIDER/NAME", "As in `kettle run`. Repeatable.")
]
ModelsFile = Annotated[
    Path | None, episode.model_option("FILE.toml", "Models with their own settings, as in a sweep.")
]
Evaluations = Annotated[
    int | None, _budget("N", "Kernels judged; 100 with no other budget.", min=1)
]
Seconds = Annotated[float | None, _budget("S", "Wall clock.", callback=shared.positive)]
Cost = Annotated[float | None, _budget("USD", "For all model calls.", callback=shared.positive)]
Patience = Annotated[int, _budget("N", "Stop after N episodes with no gain.", min=1)]


@shared.judge_flags(*shared.ALL_FLAGS)
def optimize(
    options: JudgeOptions,
    problem: Annotated[
        str,
        typer.Argument(
            metavar="PROBLEM|DIR", help="A problem, or the folder that `kettle capture` wrote."
        ),
    ],
    model: Models = None,
    base_url: episode.BaseUrl = None,
    api_key_env: episode.KeyVariable = None,
    reasoning_effort: episode.Effort = None,
    max_output_tokens: episode.OutputTokens = None,
    models: ModelsFile = None,
    max_evaluations: Evaluations = None,
    max_seconds: Seconds = None,
    max_cost: Cost = None,
    patience: Patience = _USUAL.patience,
    start: Annotated[
        Path | None,
        typer.Option(
            metavar="PATH", help="A kernel to begin with; for a capture, a folder of them."
        ),
    ] = None,
    out: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="runs/optimize-PROBLEM, or the capture's own folder."),
    ] = None,
    name: NameOption = None,
    compiled: Annotated[
        bool, typer.Option("--compile", help="Time a captured model under torch.compile.")
    ] = False,
    parallel: Annotated[
        int, typer.Option(min=1, max=256, help="Episodes at once.")
    ] = _USUAL.parallel,
    turns: Annotated[int, typer.Option(min=1, help="Turns in each episode.")] = _USUAL.turns,
    jobs: Annotated[int | None, typer.Option(min=1, max=256, help="Judges at once.")] = None,
    clock: shared.ClockOption = _USUAL.clock,
    backend: episode.BackendOption = None,
    tools: episode.Tools = DEFAULT_TOOLS,
    remote: shared.RemoteOption = None,
    as_json: shared.JsonOption = False,
) -> None:
    """Make a captured model faster, or search for one problem's fastest kernel. It resumes."""
    from kettle.agent.providers.choice import split_model
    from kettle.api import optimizing
    from kettle.package.model.optimizing import ModelPlan
    from kettle.problems.source import find_problem
    from kettle.sweep.config import read_models

    alike = {"base_url": base_url, "api_key_env": api_key_env}
    more = {"reasoning_effort": reasoning_effort, "max_output_tokens": max_output_tokens}
    chosen = [episode.model_options(model=each, **alike, **more) for each in model or ()]
    chosen += read_models(models.expanduser()) if models else []
    settings = SearchSettings(
        evaluations=max_evaluations,
        seconds=max_seconds,
        cost_usd=max_cost,
        parallel=parallel,
        turns=turns,
        patience=patience,
        clock=clock,
        tools=episode.tool_set(tools),
    )
    out, start = (each and each.expanduser() for each in (out, start))
    search = functools.partial(
        optimizing.optimize, models=chosen, backend=backend, jobs=jobs, remote=remote, say=_say
    )
    if (folder := Path(problem).expanduser()).joinpath(MANIFEST).exists():
        narrowed = options.workloads or (options.target, options.precision) != ("auto", "fp32")
        if remote or narrowed or options.backward:
            raise usage_error(
                "A capture is judged here, for inference, and as it was captured: leave out "
                "--remote, --backward, --workload, --target and --precision."
            )
        for each in chosen:
            split_model(each.model)
        searches = chosen or max_evaluations or max_seconds
        plan = ModelPlan(
            capture=folder,
            out=out or folder,
            options=options,
            name=name,
            start=start,
            compiled=compiled,
            jobs=jobs,
            search=search,
            settings=settings if searches else None,
            has_model=bool(chosen),
        )
        _optimize_model(plan, as_json)
    if name or compiled or not (chosen or start):
        raise usage_error(
            f"{problem} is no folder that `kettle capture` wrote. For one problem, a search needs "
            "--model, or a kernel to tune as --start, and takes neither --name nor --compile."
        )
    source = find_problem(problem)
    out = out or Path("runs", f"optimize-{slug(source.label)}")
    with _resumable():
        result = search(source, out=out, options=options, settings=settings, start=start)
    if as_json:
        typer.echo(result.model_dump_json(indent=2))
    else:
        show(str(result))
        if result.verdict:
            show(f"{describe_verdict(result.verdict)}\nWrote {out / 'best.py'}.")
        show(str(RunFolder(out).search_page))
    raise typer.Exit(result.exit_code)


def _optimize_model(plan: "ModelPlan", as_json: bool) -> NoReturn:
    from kettle.package.model.optimizing import PACKAGE_FOLDER, PAGE_FILE, optimize_model
    from kettle.package.model.summary import describe_optimized

    with _resumable():
        result = optimize_model(plan, _say)
    if as_json:
        typer.echo(result.model_dump_json(indent=2))
    else:
        show(f"{describe_optimized(result, plan.out / PACKAGE_FOLDER)}\n{plan.out / PAGE_FILE}")
    raise typer.Exit(int(result.package is None))


def _say(line: str) -> None:
    show(line, err=True)


@contextlib.contextmanager
def _resumable() -> Iterator[None]:
    # A batch system ends a job with SIGTERM.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with notice_of_precompiling():
            yield
    except KeyboardInterrupt:
        _say("Stopped. The same command goes on from here.")
        raise typer.Exit(130) from None

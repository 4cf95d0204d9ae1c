"""`kettle optimize`."""

import functools
import signal
from pathlib import Path
from typing import Annotated, Any

import typer

from kettle.cli import options as shared
from kettle.cli import run as episode
from kettle.cli.output import show
from kettle.cli.precompiling import notice_of_precompiling
from kettle.judge.options import JudgeOptions
from kettle.record.folder import RunFolder, slug
from kettle.search.settings import DEFAULT_TOOLS, SearchSettings
from kettle.tools.replies import describe_verdict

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
    problem: shared.ProblemArgument,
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
        Path | None, typer.Option(metavar="FILE", help="A kernel to begin with.")
    ] = None,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="runs/optimize-PROBLEM unless given.")
    ] = None,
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
    """Search for a problem's fastest kernel, with many short episodes. The same command resumes."""
    from kettle.api import optimizing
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
    say = functools.partial(show, err=True)
    # A batch system ends a job with SIGTERM.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    source = find_problem(problem)
    out = out.expanduser() if out else Path("runs", f"optimize-{slug(source.label)}")
    try:
        with notice_of_precompiling():
            result = optimizing.optimize(
                source, chosen, out, options, settings, start, backend, jobs, remote, say
            )
    except KeyboardInterrupt:
        say("Stopped. The same command goes on from here.")
        raise typer.Exit(130) from None
    if as_json:
        typer.echo(result.model_dump_json(indent=2))
    else:
        show(str(result))
        if result.verdict:
            show(f"{describe_verdict(result.verdict)}\nWrote {out / 'best.py'}.")
        show(str(RunFolder(out).search_page))
    raise typer.Exit(result.exit_code)

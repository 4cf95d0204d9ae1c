"""`kettle run`."""

from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from kettle.cli.options import (
    AllowModelClassOption,
    AllowOutputReuseOption,
    AllowPytorchOption,
    JsonOption,
    PrecisionOption,
    ProblemArgument,
    RemoteOption,
    SanitizeOption,
    SeedOption,
    TargetOption,
    TimeoutOption,
    positive,
)
from kettle.record.bench import Backend


def _model_option(metavar: str, text: str, **rules: Any) -> Any:
    return typer.Option(metavar=metavar, help=text, rich_help_panel="Model", **rules)


def _limit_option(text: str) -> Any:
    return typer.Option(metavar="N", min=1, help=text, rich_help_panel="Limits")


Model = Annotated[
    str, _model_option("PROVIDER/NAME", "The providers are openai, anthropic, chat and replay.")
]
BaseUrl = Annotated[str | None, _model_option("URL", "Another server for the provider's protocol.")]
KeyVariable = Annotated[str | None, _model_option("NAME", "The variable that holds the API key.")]
Effort = Annotated[str | None, _model_option("LEVEL", "Such as low, medium or high.")]
OutputTokens = Annotated[int | None, _model_option("N", "The longest single reply.", min=1)]
Turns = Annotated[int | None, _limit_option("Model replies; 10 unless given.")]
ToolCalls = Annotated[int | None, _limit_option("Tool calls; submitting is always allowed.")]
Tokens = Annotated[int | None, _limit_option("Input and output tokens over all turns.")]
Seconds = Annotated[
    float | None,
    typer.Option(
        metavar="S", help="Model time plus tool time.", callback=positive, rich_help_panel="Limits"
    ),
]
BackendOption = Annotated[
    Backend | None,
    typer.Option(help="The kernels' language; cuda on a GPU and cpp without one, unless given."),
]
Tools = Annotated[
    Literal["default", "all", "single-turn"], typer.Option(help="The tools that the model gets.")
]
Out = Annotated[Path, typer.Option(metavar="DIR", help="The run's folder.")]


def run(
    problem: ProblemArgument,
    model: Model,
    base_url: BaseUrl = None,
    api_key_env: KeyVariable = None,
    reasoning_effort: Effort = None,
    max_output_tokens: OutputTokens = None,
    max_turns: Turns = None,
    max_tool_calls: ToolCalls = None,
    max_tokens: Tokens = None,
    max_seconds: Seconds = None,
    out: Out = Path("runs"),
    backend: BackendOption = None,
    tools: Tools = "default",
    target: TargetOption = "auto",
    precision: PrecisionOption = "fp32",
    allow_pytorch: AllowPytorchOption = False,
    allow_output_reuse: AllowOutputReuseOption = False,
    allow_model_class: AllowModelClassOption = False,
    sanitize: SanitizeOption = False,
    timeout: TimeoutOption = 120,
    seed: SeedOption = None,
    remote: RemoteOption = None,
    json: JsonOption = False,
) -> None:
    """Have a model write a kernel for a problem, and record the episode."""
    from rich.console import Console

    from kettle.agent.launch import Plan, run_episode
    from kettle.agent.providers.choice import ModelOptions
    from kettle.executor.choice import open_executor
    from kettle.judge.options import JudgeOptions
    from kettle.record.events import Limits
    from kettle.record.folder import RunFolder
    from kettle.report.pages import write_trace
    from kettle.report.progress import EpisodeProgress, print_closing

    plan = Plan(
        problem=problem,
        model=ModelOptions(
            model=model,
            base_url=base_url,
            api_key_env=api_key_env,
            reasoning_effort=reasoning_effort,
            max_output_tokens=max_output_tokens,
        ),
        judge=JudgeOptions(
            target=target,
            precision=precision,
            allow_pytorch=allow_pytorch,
            allow_output_reuse=allow_output_reuse,
            allow_model_class=allow_model_class,
            sanitize=sanitize,
            timeout_s=timeout,
            seed=seed,
        ),
        backend=backend,
        tool_set=tools,
        limits=Limits(
            turns=max_turns, tool_calls=max_tool_calls, tokens=max_tokens, seconds=max_seconds
        ),
    )
    folder = RunFolder(out)
    with open_executor(1, remote) as executor, EpisodeProgress(Console(stderr=True)) as progress:
        episode = run_episode(plan, folder, progress, executor)
    print_closing(write_trace(folder, episode.name), folder, as_json=json)
    raise typer.Exit(episode.exit_code)

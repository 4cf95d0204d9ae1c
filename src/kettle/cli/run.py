"""`kettle run`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from kettle.cli.options import (
    USUAL_FLAGS,
    BaselinesOption,
    JsonOption,
    ProblemArgument,
    RemoteOption,
    judge_flags,
    positive,
)
from kettle.judge.options import JudgeOptions
from kettle.record.bench import Backend

if TYPE_CHECKING:
    from kettle.agent.providers.choice import ModelOptions


def model_option(metavar: str, text: str, **rules: Any) -> Any:
    return typer.Option(metavar=metavar, help=text, rich_help_panel="Model", **rules)


def _prompt_option(metavar: str, text: str) -> Any:
    return typer.Option(metavar=metavar, help=text, rich_help_panel="Prompt")


def _limit_option(text: str) -> Any:
    return typer.Option(metavar="N", min=1, help=text, rich_help_panel="Limits")


Model = Annotated[
    str, model_option("PROVIDER/NAME", "The providers are openai, anthropic, chat and replay.")
]
BaseUrl = Annotated[str | None, model_option("URL", "Another server for the provider's protocol.")]
KeyVariable = Annotated[str | None, model_option("NAME", "The variable that holds the API key.")]
Effort = Annotated[str | None, model_option("LEVEL", "Such as low, medium or high.")]
OutputTokens = Annotated[int | None, model_option("N", "The longest single reply.", min=1)]
Temperature = Annotated[float | None, model_option("T", "The server's own, unless given.")]
TopP = Annotated[float | None, model_option("P", "The server's own, unless given.")]
ExtraBody = Annotated[str | None, model_option("JSON", "More fields for each request's body.")]
Headers = Annotated[
    list[str] | None, model_option("'NAME: VALUE'", "An HTTP header for each request. Repeatable.")
]
RequestTimeout = Annotated[
    float | None, model_option("S", "For one whole reply; 3,600 unless given.", callback=positive)
]
KeepTurns = Annotated[
    int | None, model_option("N", "Show the model only its last N turns, or fewer to fit.", min=1)
]
SystemPrompt = Annotated[
    str | None, _prompt_option("TEXT|@FILE", "A Jinja template for the system message.")
]
TaskTemplate = Annotated[
    str | None, _prompt_option("TEXT|@FILE", "A Jinja template for the first user message.")
]
Examples = Annotated[
    list[str] | None, _prompt_option("PROBLEM,ANSWER", "A few-shot example's files. Repeatable.")
]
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
    str,
    typer.Option(
        metavar="SET", help="default, all, single-turn, text, or tools with commas between."
    ),
]
Out = Annotated[Path, typer.Option(metavar="DIR", help="The run's folder.")]


@judge_flags(*USUAL_FLAGS, "workloads")
def run(
    options: JudgeOptions,
    problem: ProblemArgument,
    model: Model,
    base_url: BaseUrl = None,
    api_key_env: KeyVariable = None,
    reasoning_effort: Effort = None,
    max_output_tokens: OutputTokens = None,
    temperature: Temperature = None,
    top_p: TopP = None,
    extra_body: ExtraBody = None,
    header: Headers = None,
    request_timeout: RequestTimeout = None,
    keep_turns: KeepTurns = None,
    system_prompt: SystemPrompt = None,
    task_template: TaskTemplate = None,
    example: Examples = None,
    max_turns: Turns = None,
    max_tool_calls: ToolCalls = None,
    max_tokens: Tokens = None,
    max_seconds: Seconds = None,
    out: Out = Path("runs"),
    backend: BackendOption = None,
    tools: Tools = "default",
    baselines: BaselinesOption = None,
    remote: RemoteOption = None,
    json: JsonOption = False,
) -> None:
    """Have a model write a kernel for a problem, and record the episode."""
    from rich.console import Console

    from kettle.agent.launch import Plan, run_episode
    from kettle.agent.prompt_options import read_prompt
    from kettle.executor.choice import open_executor
    from kettle.judge.files import resolve_baselines
    from kettle.record.events import Limits
    from kettle.record.folder import RunFolder
    from kettle.report.pages import write_trace
    from kettle.report.progress import EpisodeProgress, print_closing

    examples = [_split(each, ",", "--example") for each in example or ()]
    plan = Plan(
        problem=problem,
        model=model_options(
            model=model,
            base_url=base_url,
            api_key_env=api_key_env,
            reasoning_effort=reasoning_effort,
            max_output_tokens=max_output_tokens,
            temperature=temperature,
            top_p=top_p,
            extra_body=_json_object(extra_body),
            headers=dict(_split(each, ":", "--header") for each in header or ()),
            request_timeout_s=request_timeout,
            keep_turns=keep_turns,
        ),
        judge=options.model_copy(update=resolve_baselines(baselines or (), recorded=True)),
        backend=backend,
        tool_set=tool_set(tools),
        prompt=read_prompt(system_prompt, task_template, examples),
        limits=Limits(
            turns=max_turns, tool_calls=max_tool_calls, tokens=max_tokens, seconds=max_seconds
        ),
    )
    folder = RunFolder(out)
    with open_executor(1, remote) as executor, EpisodeProgress(Console(stderr=True)) as progress:
        episode = run_episode(plan, folder, progress, executor)
    print_closing(write_trace(folder, episode.name), folder, as_json=json)
    raise typer.Exit(episode.exit_code)


def model_options(**fields: object) -> "ModelOptions":
    from pydantic import ValidationError

    from kettle.agent.providers.choice import ModelOptions

    try:
        return ModelOptions.model_validate(fields)
    except ValidationError as error:
        first = error.errors()[0]
        flag = f"--{str(first['loc'][0]).replace('_', '-')}"
        cause = first["msg"].removeprefix("Value error, ").removeprefix("Input ")
        raise typer.BadParameter(cause, param_hint=flag) from None


def tool_set(given: str) -> str:
    from kettle.agent.tool_sets import name_tool_set

    try:
        return name_tool_set(given)
    except ValueError as error:
        raise typer.BadParameter(f"it {error}", param_hint="--tools") from None


def _json_object(text: str | None) -> dict[str, Any] | None:
    from kettle.agent.json_values import parse_object

    try:
        return None if text is None else parse_object(text)
    except ValueError as error:
        message = f"it must be a JSON object ({error})"
        raise typer.BadParameter(message, param_hint="--extra-body") from None


def _split(text: str, mark: str, flag: str) -> tuple[str, str]:
    """The text is not quoted, since a header's may be a secret."""
    first, _, second = (part.strip() for part in text.partition(mark))
    if not (first and second):
        raise typer.BadParameter(f"it must have two parts, with {mark!r} between", param_hint=flag)
    return first, second

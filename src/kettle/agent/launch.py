"""Sets one episode up from a user's choices, and plays it."""

import os
from contextlib import closing
from pathlib import Path

from kettle import __version__
from kettle.agent.loop import Loop, Watcher
from kettle.agent.prompt_options import PromptOptions
from kettle.agent.prompts import build_prompt
from kettle.agent.providers.base import Provider
from kettle.agent.providers.choice import ModelOptions, open_provider
from kettle.agent.providers.replay import ReplayProvider
from kettle.agent.tool_sets import SINGLE_TURN, ToolChoice, tool_specs
from kettle.executor.base import Executor
from kettle.judge.languages import LANGUAGES, require
from kettle.judge.options import JudgeOptions
from kettle.problems.source import ProblemSource, find_problem
from kettle.record.base import Record
from kettle.record.bench import UNKNOWN_DEVICE, Backend, Task
from kettle.record.episode import Episode
from kettle.record.errors import StatusError, usage_error, writing
from kettle.record.events import Header, Limits, format_for
from kettle.record.folder import RunFolder
from kettle.record.log import EpisodeLog
from kettle.record.verdict import Status, TargetName
from kettle.tools.workbench import Workbench

_DEFAULT_TURNS = 10
DEFAULT_BACKEND: dict[TargetName, Backend] = {"cuda": "cuda", "cpu": "cpp"}


class Plan(Record):
    problem: str
    model: ModelOptions
    judge: JudgeOptions = JudgeOptions()
    backend: Backend | None = None
    tool_set: ToolChoice = "default"
    prompt: PromptOptions = PromptOptions()
    limits: Limits = Limits()
    """With no turn limit here, the episode gets the default one."""


def run_episode(
    plan: Plan, folder: RunFolder, watch: Watcher | None = None, executor: Executor | None = None
) -> Episode:
    """Raises StatusError, before any model call, for wrong usage, a bad problem or no device."""
    if plan.tool_set == SINGLE_TURN and plan.limits.turns not in (None, 1):
        raise usage_error("single-turn has one turn; leave out --max-turns.")
    problem, judge = find_problem(plan.problem), judge_options(plan)
    with (
        closing(open_provider(plan.model, os.environ)) as provider,
        Workbench(problem, judge, executor) as bench,
    ):
        header = build_header(plan, bench.task(), provider)
        bench.expect(header.backend)
        with start_log(folder, header) as log:
            if watch:
                watch(log.episode, header)
            with writing(log.path, "its steps so far are kept"):
                return Loop(log, provider, bench, watch).play()


def build_header(plan: Plan, task: Task, provider: Provider) -> Header:
    backend = plan.backend or DEFAULT_BACKEND[task.target]
    if task.backends is not None:
        require(backend, task.backends)
    limits = plan.limits.model_copy(update={"turns": _turn_limit(plan, task, provider)})
    judge = judge_options(plan).model_dump(mode="json", exclude={"language"})
    tools = tool_specs(plan.tool_set)
    header = Header(
        format=format_for(plan.tool_set),
        kettle=__version__,
        agent=provider.agent,
        backend=backend,
        tool_set=plan.tool_set,
        limits=limits,
        judge=judge,
        task=task,
        prompt=build_prompt(
            task, backend, plan.tool_set, tools, limits, judge=judge, own=plan.prompt
        ),
        prompt_name=plan.prompt.name,
    )
    return provider.secrets.hide_in_record(header)


def unset_task(problem: ProblemSource, options: JudgeOptions) -> Task:
    """A problem that cannot be set gets a log too, so that the record says why."""
    known = problem.model_dump(include={"level", "variant"})
    known |= options.model_dump(include={"target", "precision"})
    known |= {"problem": problem.name, "source": problem.text}
    return Task(device=UNKNOWN_DEVICE, inputs=[], notes=[], **known)


def judge_options(plan: Plan) -> JudgeOptions:
    target = LANGUAGES[plan.backend].target if plan.backend else None
    if target is None:
        return plan.judge
    if plan.judge.target not in ("auto", target):
        message = f"The {plan.backend} back end runs on the {target} target; change one of them."
        raise usage_error(message)
    return plan.judge.model_copy(update={"target": target})


def _turn_limit(plan: Plan, task: Task, provider: Provider) -> int:
    replayed = 0
    if isinstance(provider, ReplayProvider):
        replayed = len(provider.turns(task.target, task.problem))
    if plan.tool_set == SINGLE_TURN:
        return 1
    return plan.limits.turns or max(_DEFAULT_TURNS, replayed)


def start_log(folder: RunFolder, header: Header) -> EpisodeLog:
    model = header.agent.model
    if header.agent.replay:
        model = f"replay-{Path(model).stem}"
    try:
        return EpisodeLog.create(folder.claim(header.task.problem, model), header)
    except OSError as error:
        # A full disk is the machine's fault; a folder that cannot be one is the user's choice.
        chosen = isinstance(error, FileExistsError | NotADirectoryError | PermissionError)
        message = f"No episode can be written in {folder.root} ({error.strerror}); change --out."
        raise StatusError(Status.BAD_PROBLEM if chosen else Status.NOT_JUDGED, message) from None

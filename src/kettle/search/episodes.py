"""Starts and plays the episodes of a search: a model's, and those that kettle plays itself."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field

from kettle.agent.calls import Bench
from kettle.agent.launch import Plan, build_header
from kettle.agent.loop import Loop, Watcher
from kettle.agent.prompts import build_prompt
from kettle.agent.providers.base import Halt, ModelCall, Provider
from kettle.agent.replies import implied_call
from kettle.agent.retries import RetryPolicy
from kettle.agent.secrets import Secrets
from kettle.agent.tool_sets import SUBMIT, tool_specs
from kettle.judge.options import JudgeOptions
from kettle.problems.sizes import derive_seed
from kettle.record.bench import Backend, Task
from kettle.record.episode import Episode
from kettle.record.events import (
    FORMAT,
    TEXT,
    Agent,
    Ending,
    Header,
    Limits,
    ModelReply,
    SearchStep,
    StepKind,
)
from kettle.record.folder import RunFolder
from kettle.record.log import EpisodeLog
from kettle.search import briefs
from kettle.tools.registry import TUNE

_OWN_CALLS: dict[StepKind, tuple[str, str]] = {
    "start": ("profile_kernel", "The kernel that the search starts from."),
    "tune": (TUNE, "Its constants are tuned."),
    "final": (SUBMIT, "A last verdict, on a seed that the search never used."),
}

OpenBench = Callable[[JudgeOptions, Backend], Bench]


@dataclass(frozen=True)
class Proposer:
    """A model that takes part in a search."""

    provider: Provider
    retry_policy: RetryPolicy = field(default_factory=RetryPolicy)
    stop_reason: Callable[[], str | None] = lambda: None


class _OwnProvider(Provider):
    agent, secrets = Agent(model="kettle", replay=True), Secrets()

    def reply(self, episode: Episode, call: ModelCall) -> ModelReply:
        step = episode.header.step
        assert step and step.parent_code is not None
        tool, text = _OWN_CALLS[step.kind]
        return ModelReply(text=text, calls=[implied_call(tool, step.parent_code)])


KETTLE = Proposer(_OwnProvider())


@dataclass
class _UntilStopped(Provider):
    inner: Provider
    is_stopped: Callable[[], bool]

    def __post_init__(self) -> None:
        self.agent, self.secrets = self.inner.agent, self.inner.secrets

    def reply(self, episode: Episode, call: ModelCall) -> ModelReply:
        if self.is_stopped() and self.inner is not KETTLE.provider:
            raise Halt(Ending.INTERRUPTED, "The search was stopped.")
        return self.inner.reply(episode, call)


@dataclass(frozen=True)
class SearchEpisodes:
    folder: RunFolder
    plan: Plan
    """Its judge has the search's seed."""
    task: Task
    open_bench: OpenBench

    def start(
        self, step: SearchStep, proposer: Proposer, tools: str, limits: Limits, brief: str
    ) -> Episode:
        plan = self.plan
        if step.kind == "final":
            seed = derive_seed(plan.judge.seed or 0, "final", step.number)
            plan = plan.model_copy(update={"judge": plan.judge.model_copy(update={"seed": seed})})
        header = build_header(plan, self.task, proposer.provider)
        specs = [each for each in tool_specs(tools) if each.name != SUBMIT]
        tools = tools if specs else TEXT
        prompt = build_prompt(
            *(self.task, header.backend, tools, specs, limits),
            judge=header.judge,
            own=plan.prompt,
            procedure=briefs.AS_TEXT if tools == TEXT else briefs.WITH_TOOLS,
        )
        prompt = prompt.model_copy(update={"user": f"{prompt.user}\n\n{brief}"})
        tool_set = ",".join(each.name for each in specs) or TEXT
        changes = {"prompt": prompt, "tool_set": tool_set, "limits": limits, "format": FORMAT}
        if step.kind in _OWN_CALLS:
            changes |= {"prompt": None, "tool_set": _OWN_CALLS[step.kind][0]}
        header = Header.model_validate({**dict(header), **changes, "step": step})
        path = self.folder.log(f"{step.number:04}--{step.kind}")
        os.makedirs(path.parent, exist_ok=True)
        with EpisodeLog.create(path, proposer.provider.secrets.hide_in_record(header)) as log:
            return log.episode

    def play(
        self,
        name: str,
        proposer: Proposer,
        watch: Watcher,
        is_stopped: Callable[[], bool],
        is_new: bool,
    ) -> Episode:
        with EpisodeLog.reopen(self.folder.log(name)) as log:
            header = log.episode.header
            bench = self.open_bench(JudgeOptions.model_validate(header.judge), header.backend)
            provider = _UntilStopped(proposer.provider, is_stopped)
            loop = Loop(log, provider, bench, watch, proposer.retry_policy)
            return loop.play() if is_new else loop.resume()

"""Episodes whose replies come from outside kettle: from a trainer, or from a coding agent."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NoReturn

from pydantic import ValidationError

from kettle.agent.launch import Plan, build_header, judge_options
from kettle.agent.prompts import build_prompt
from kettle.agent.providers.base import ModelCall, Provider
from kettle.agent.secrets import Secrets
from kettle.agent.tool_sets import tool_specs
from kettle.judge.options import JudgeOptions
from kettle.problems.source import ProblemSource
from kettle.record.bench import Task
from kettle.record.episode import Episode
from kettle.record.errors import StatusError, describe_errors
from kettle.record.events import Agent, Header, Prompt


class AwaitingReply(BaseException):
    """Leaves the loop where it would call a model. An Exception would end the episode."""


@dataclass
class OutsideProvider(Provider):
    agent: Agent
    secrets: Secrets = field(default_factory=Secrets)

    def reply(self, episode: Episode, call: ModelCall) -> NoReturn:
        raise AwaitingReply


def outside_plan(
    model: str, judge: JudgeOptions, sampling: Mapping[str, object] | None = None, **choices: object
) -> Plan:
    """A plan for any problem, on its back end's target. Raises ValueError for a wrong choice."""
    fields = {
        "problem": "",
        "model": {"model": model, **(sampling or {})},
        "judge": judge,
        **choices,
    }
    try:
        plan = Plan.model_validate(fields)
        return plan.model_copy(update={"judge": judge_options(plan)})
    except ValidationError as error:
        raise ValueError(describe_errors(error, "option")) from None
    except StatusError as error:
        raise ValueError(str(error)) from None


def outside_name(source: ProblemSource) -> str:
    """One name for a problem, however it was spelt, by which it can be found again."""
    return os.path.abspath(source.path) if source.path else source.label


def outside_header(plan: Plan, task: Task) -> Header:
    return build_header(plan, task, OutsideProvider(plan.model.agent()))


def prompt_of(header: Header) -> Prompt:
    """The recorded prompt, or else the one that kettle gives for this task."""
    if header.prompt:
        return header.prompt
    tools = tool_specs(header.tool_set)
    return build_prompt(
        header.task, header.backend, header.tool_set, tools, header.limits, judge=header.judge
    )

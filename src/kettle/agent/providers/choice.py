"""Turns `PROVIDER/NAME` and its options into a provider."""

from collections.abc import Mapping

from pydantic import Field, PositiveInt

from kettle.agent.providers.base import Provider
from kettle.agent.providers.endpoint import ANTHROPIC, OPENAI, find_endpoint
from kettle.agent.providers.replay import ReplayProvider
from kettle.record.base import Record
from kettle.record.errors import StatusError
from kettle.record.events import Agent
from kettle.record.verdict import Status

_VENDORS = {"openai": OPENAI, "anthropic": ANTHROPIC, "chat": OPENAI}


class ModelOptions(Record):
    model: str
    base_url: str | None = Field(default=None, repr=False)
    api_key_env: str | None = None
    reasoning_effort: str | None = None
    max_output_tokens: PositiveInt | None = None


def split_model(model: str) -> tuple[str, str]:
    prefix, _, name = model.partition("/")
    if not name or prefix not in (*_VENDORS, "replay"):
        raise StatusError(
            Status.BAD_PROBLEM,
            f"The model {model!r} is not PROVIDER/NAME; "
            "the providers are openai/, anthropic/, chat/ and replay/.",
        )
    return prefix, name


def open_provider(options: ModelOptions, environment: Mapping[str, str]) -> Provider:
    """Raises StatusError for wrong usage. It makes no request."""
    prefix, name = split_model(options.model)
    if prefix == "replay":
        return ReplayProvider(name)
    endpoint = find_endpoint(_VENDORS[prefix], options.base_url, options.api_key_env, environment)
    agent = Agent(
        model=options.model,
        base_url=endpoint.url,
        reasoning_effort=options.reasoning_effort,
        max_output_tokens=options.max_output_tokens,
    )
    # Each SDK takes a second or two to import.
    if prefix == "anthropic":
        from kettle.agent.providers.messages import MessagesProvider

        return MessagesProvider(agent, endpoint)
    from kettle.agent.providers.chat import ChatProvider
    from kettle.agent.providers.responses import ResponsesProvider

    return (ChatProvider if prefix == "chat" else ResponsesProvider)(agent, endpoint)

"""Turns `PROVIDER/NAME` and its options into a provider."""

import json
from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import AfterValidator, Field, NonNegativeFloat, PositiveFloat, PositiveInt

from kettle.agent.json_values import parse_object
from kettle.agent.providers.base import Provider
from kettle.agent.providers.chat import ChatProvider
from kettle.agent.providers.endpoint import ANTHROPIC, OPENAI, Vendor, find_endpoint
from kettle.agent.providers.http_provider import HttpProvider
from kettle.agent.providers.messages import MessagesProvider
from kettle.agent.providers.replay import ReplayProvider
from kettle.agent.providers.responses import ResponsesProvider
from kettle.record.base import Record
from kettle.record.errors import usage_error
from kettle.record.events import Agent

_PROVIDERS: dict[str, tuple[Vendor, type[HttpProvider]]] = {
    "openai": (OPENAI, ResponsesProvider),
    "anthropic": (ANTHROPIC, MessagesProvider),
    "chat": (OPENAI, ChatProvider),
}
# With one of these replaced, the record would no longer say what the model was asked.
_OWN_FIELDS = (
    *("model", "messages", "input", "system", "instructions", "tools"),
    *("temperature", "top_p", "max_tokens", "max_output_tokens"),
)


def _usable_body(body: dict[str, Any]) -> dict[str, Any]:
    if own := [key for key in body if key in _OWN_FIELDS]:
        raise ValueError(f"kettle sets {own[0]!r} itself, from its own options")
    try:
        return parse_object(json.dumps(body, allow_nan=False))
    except (TypeError, ValueError, RecursionError):
        raise ValueError("should hold only what JSON can") from None


class ModelOptions(Record):
    """Those that `Agent` has too are recorded there."""

    model: str
    base_url: str | None = Field(default=None, repr=False)
    api_key_env: str | None = None
    reasoning_effort: str | None = None
    max_output_tokens: PositiveInt | None = None
    temperature: NonNegativeFloat | None = None
    top_p: Annotated[float, Field(gt=0, le=1)] | None = None
    extra_body: Annotated[dict[str, Any], AfterValidator(_usable_body)] | None = None
    keep_turns: PositiveInt | None = None
    headers: dict[str, str] | None = Field(default=None, repr=False)
    request_timeout_s: PositiveFloat | None = None

    def agent(self, base_url: str | None = None) -> Agent:
        """As it is recorded. `base_url` must be free of credentials."""
        recorded = self.model_dump(include=Agent.model_fields.keys() - {"base_url"})
        names = sorted(name.lower() for name in self.headers or ())
        return Agent(**recorded, base_url=base_url, header_names=names or None)


def split_model(model: str) -> tuple[str, str]:
    prefix, _, name = model.partition("/")
    if not name or prefix not in (*_PROVIDERS, "replay"):
        raise usage_error(
            f"The model {model!r} is not PROVIDER/NAME; "
            "the providers are openai/, anthropic/, chat/ and replay/."
        )
    return prefix, name


def open_provider(options: ModelOptions, environment: Mapping[str, str]) -> Provider:
    """Raises StatusError for wrong usage. It makes no request."""
    prefix, name = split_model(options.model)
    if prefix == "replay":
        return ReplayProvider(name)
    vendor, provider = _PROVIDERS[prefix]
    endpoint = find_endpoint(
        vendor, options.base_url, options.api_key_env, environment, options.headers
    )
    return provider(options.agent(endpoint.url), endpoint)

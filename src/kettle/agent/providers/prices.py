"""What a model call cost, by the price list that ships in genai-prices."""

import ipaddress
from contextlib import suppress
from urllib.parse import urlsplit

from genai_prices import Usage, calc_price

from kettle.record.events import Agent, Tokens


def list_price_usd(agent: Agent, tokens: Tokens | None) -> float | None:
    """The server's host sets the price. Another host is taken as a gateway to the model's vendor.

    A server on this machine may run anything under a vendor's name, so it has no price.
    """
    prefix, _, model = agent.model.partition("/")
    if tokens is None or agent.base_url is None or _is_loopback(agent.base_url):
        return None
    usage = Usage(
        input_tokens=tokens.input + tokens.cached,
        cache_read_tokens=tokens.cached,
        cache_write_tokens=tokens.cache_write,
        output_tokens=tokens.output + tokens.reasoning,
    )
    # The list has models with no price, and those come out as 0.
    with suppress(LookupError, ValueError):
        return float(calc_price(usage, model, provider_api_url=agent.base_url).total_price) or None
    if prefix != "chat":
        with suppress(LookupError, ValueError):
            return float(calc_price(usage, model, provider_id=prefix).total_price) or None
    return None


def is_listed(agent: Agent) -> bool:
    """Whether the agent's replies will come with a price."""
    return list_price_usd(agent, Tokens(input=1, output=1)) is not None


def _is_loopback(url: str) -> bool:
    host = urlsplit(url).hostname or ""
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host.rstrip(".").rpartition(".")[2] == "localhost"
    return address.is_loopback or address.is_unspecified

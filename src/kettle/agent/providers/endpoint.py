"""Where a model is served, and the credentials for it."""

import base64
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from urllib.parse import SplitResult, parse_qsl, unquote, urlsplit

from kettle.agent.secrets import Secrets
from kettle.record.errors import StatusError
from kettle.record.verdict import Status

# The SDKs insist on a key, and a server that needs none ignores it.
_NO_KEY = "none"


@dataclass(frozen=True)
class Vendor:
    url: str
    url_variable: str
    key_variable: str


OPENAI = Vendor("https://api.openai.com/v1", "OPENAI_BASE_URL", "OPENAI_API_KEY")
ANTHROPIC = Vendor("https://api.anthropic.com", "ANTHROPIC_BASE_URL", "ANTHROPIC_API_KEY")


@dataclass(frozen=True)
class Endpoint:
    url: str
    """Without credentials or a query, so it may be stored."""
    key: str = field(repr=False)
    headers: dict[str, str] = field(repr=False)
    query: dict[str, str] = field(repr=False)
    secrets: Secrets = field(repr=False)


def find_endpoint(
    vendor: Vendor, base_url: str | None, key_variable: str | None, environment: Mapping[str, str]
) -> Endpoint:
    chosen_url = base_url or environment.get(vendor.url_variable)
    parts = _split(chosen_url or vendor.url)
    key = _key(vendor, key_variable, environment, needed=not chosen_url)
    query = dict(parse_qsl(parts.query))
    user, password = unquote(parts.username or ""), unquote(parts.password or "")
    login = f"{user}:{password}".encode(errors="surrogateescape")
    basic = base64.b64encode(login).decode() if user or password else ""
    return Endpoint(
        url=f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}",
        key=key or _NO_KEY,
        headers={"Authorization": f"Basic {basic}"} if basic else {},
        query=query,
        secrets=Secrets([key, password or user, basic, *query.values()]),
    )


def _split(url: str) -> SplitResult:
    try:
        parts = urlsplit(url.strip())
        plain = url.strip().isprintable() and " " not in parts.netloc
        if plain and parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
            return parts
    except ValueError:
        pass
    # The URL is not quoted, since it may hold a password.
    raise StatusError(
        Status.BAD_PROBLEM, "The base URL is not valid; write it like http://127.0.0.1:8000/v1."
    )


def _key(vendor: Vendor, variable: str | None, environment: Mapping[str, str], needed: bool) -> str:
    name = variable or vendor.key_variable
    key = environment.get(name, "").strip()
    if key and not re.fullmatch(r"[ -~]+", key):
        message = f"{name} holds a line break or a character that no key has; set it again."
    elif key or not (needed or variable):
        return key
    elif re.fullmatch(r"[A-Z][A-Z0-9_]*", name):
        message = f"{name} is not set; export your API key in it."
    else:
        # What was given for a name may be the key itself.
        message = "The variable that --api-key-env names is not set; give its name, not the key."
    raise StatusError(Status.BAD_PROBLEM, message)

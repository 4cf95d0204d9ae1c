"""Where a model is served, and the credentials for it."""

import base64
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from urllib.parse import SplitResult, parse_qsl, unquote, urlsplit

from kettle.agent.secrets import Secrets
from kettle.record.errors import usage_error

# The SDKs insist on a key, and a server that needs none ignores it.
_NO_KEY = "none"
_VARIABLE = re.compile(r"\$\{(\w+)\}")


@dataclass(frozen=True)
class Vendor:
    url: str
    url_variable: str
    key_variable: str
    sdk_path: str = ""
    """What the SDK adds to a URL itself, and a user may have written as for other protocols."""


OPENAI = Vendor("https://api.openai.com/v1", "OPENAI_BASE_URL", "OPENAI_API_KEY")
ANTHROPIC = Vendor("https://api.anthropic.com", "ANTHROPIC_BASE_URL", "ANTHROPIC_API_KEY", "/v1")


@dataclass(frozen=True)
class Endpoint:
    url: str
    """Without credentials or a query, so it may be stored."""
    sdk_url: str
    key: str = field(repr=False)
    headers: dict[str, str] = field(repr=False)
    query: dict[str, str] = field(repr=False)
    secrets: Secrets = field(repr=False)


def find_endpoint(
    vendor: Vendor,
    base_url: str | None,
    key_variable: str | None,
    environment: Mapping[str, str],
    headers: Mapping[str, str] | None = None,
) -> Endpoint:
    chosen_url = base_url or environment.get(vendor.url_variable)
    parts = _split(chosen_url or vendor.url)
    key = _key(vendor, key_variable, environment, needed=not chosen_url)
    query = dict(parse_qsl(parts.query))
    user, password = unquote(parts.username or ""), unquote(parts.password or "")
    login = f"{user}:{password}".encode(errors="surrogateescape")
    basic = base64.b64encode(login).decode() if user or password else ""
    extra, hidden = _extra_headers(headers or {}, environment)
    url = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"
    return Endpoint(
        url=url,
        sdk_url=url.rstrip("/").removesuffix(vendor.sdk_path),
        key=key or _NO_KEY,
        headers=({"Authorization": f"Basic {basic}"} if basic else {}) | extra,
        query=query,
        secrets=Secrets([key, password or user, basic, *query.values(), *hidden]),
    )


def _extra_headers(
    given: Mapping[str, str], environment: Mapping[str, str]
) -> tuple[dict[str, str], list[str]]:
    """The headers with each `${VARIABLE}` filled in, and all in them that may be a secret."""
    headers, hidden = {}, []
    for name, written in given.items():
        # Nothing of a value is quoted, nor a faulty name, which may have its value in it.
        if not re.fullmatch(r"[\w!#$%&'*+.^`|~-]+", name, re.ASCII):
            message = "A header's name is not valid; write it like X-Team."
            raise usage_error(message)
        variables = {each: environment.get(each, "").strip() for each in _VARIABLE.findall(written)}
        if unset := [variable for variable, value in variables.items() if not value]:
            message = f"{unset[0]} is not set, and the header {name} needs it."
            raise usage_error(message)
        value = _VARIABLE.sub(lambda found: environment[found[1]].strip(), written).strip()
        if not re.fullmatch(r"[ -~]+", value):
            message = f"The header {name} is empty, or holds a character that no header has."
            raise usage_error(message)
        # In the SDKs' own spelling, so that it replaces theirs.
        headers[name.title()] = value
        hidden += [value, re.sub(r"(?i)^(bearer|basic|token) +", "", value), *variables.values()]
    return headers, hidden


def _split(url: str) -> SplitResult:
    try:
        parts = urlsplit(url.strip())
        plain = url.strip().isprintable() and " " not in parts.netloc
        if plain and parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
            return parts
    except ValueError:
        pass
    # The URL is not quoted, since it may hold a password.
    raise usage_error("The base URL is not valid; write it like http://127.0.0.1:8000/v1.")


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
    raise usage_error(message)

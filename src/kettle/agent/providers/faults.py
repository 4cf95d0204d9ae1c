"""Sorts the errors of all three protocols into kinds of fault."""

import re
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from email.utils import parsedate_to_datetime

from kettle.agent.providers.base import ProviderFault
from kettle.record.events import FaultKind

_BY_CODE = {
    "context_length_exceeded": FaultKind.CONTEXT_FULL,
    "exceed_context_size_error": FaultKind.CONTEXT_FULL,
    "insufficient_quota": FaultKind.QUOTA,
    "credit_balance_exhausted": FaultKind.QUOTA,
    "billing_error": FaultKind.QUOTA,
    "rate_limit_exceeded": FaultKind.RATE_LIMIT,
    "rate_limit_error": FaultKind.RATE_LIMIT,
}
_BY_STATUS = {
    401: FaultKind.AUTH,
    402: FaultKind.QUOTA,
    403: FaultKind.AUTH,
    404: FaultKind.NOT_FOUND,
    408: FaultKind.CONNECTION,
    409: FaultKind.SERVER,
    429: FaultKind.RATE_LIMIT,
}
# Most servers answer a full context with a plain 400, so only the text tells.
_CONTEXT_FULL = re.compile(
    r"prompt is too long|context (length|limit|window|size)|maximum model length"
    r"|exceeds the maximum number of tokens allowed"  # Gemini
    r"|maximum prompt length is"  # xAI
    r"|exceeds the maximum allowed length",  # SGLang
    re.IGNORECASE,
)
# Anthropic gives these the status and the type of a bad request or a rate limit.
_NO_CREDIT = re.compile(r"credit balance is too low|reached your (\w+ ){0,2}API usage limits")


def http_fault(status: int, body: object, headers: Mapping[str, str]) -> ProviderFault:
    """An error that the server reported. With status 200, it came inside a reply or a stream."""
    if isinstance(body, list) and body:  # Gemini wraps its error in a list.
        body = body[0]
    if isinstance(body, dict) and body.get("error"):
        body = body["error"]
    fields = body if isinstance(body, dict) else {}
    message = str(fields.get("message") or body or "no reason given")
    code = fields.get("code")
    # Once a stream has begun, the status that its error would have had comes as the code.
    meant = code if status == 200 and isinstance(code, int) and 400 <= code < 600 else status
    kind = _kind(meant, [str(code), str(fields.get("type"))], message)
    source = "The reply failed" if status == 200 else f"HTTP {status}"
    return ProviderFault(kind, f"{source}: {message}", _retry_after_s(headers))


def connection_fault(error: Exception, url: str) -> ProviderFault:
    cause = str(error.__cause__ or "") or str(error) or type(error).__name__
    return ProviderFault(FaultKind.CONNECTION, f"The connection to {url} failed: {cause}")


@contextmanager
def reading_reply(protocol: str) -> Iterator[None]:
    """A body of the wrong shape is the server's fault, wherever reading it stumbles."""
    try:
        yield
    except (ValueError, LookupError, TypeError, AttributeError, ArithmeticError) as error:
        # A validation error quotes a cut piece of its input, in which a key could not be found.
        cause = str(error).partition("\n")[0]
        message = f"The answer is not a {protocol} reply ({type(error).__name__}: {cause})"
        raise ProviderFault(FaultKind.BAD_REPLY, message) from None


def _kind(status: int, codes: list[str], message: str) -> FaultKind:
    if _NO_CREDIT.search(message):
        return FaultKind.QUOTA
    for code in codes:
        if code in _BY_CODE:
            return _BY_CODE[code]
    if status in _BY_STATUS:
        return _BY_STATUS[status]
    if status < 500 and _CONTEXT_FULL.search(message):
        return FaultKind.CONTEXT_FULL
    return FaultKind.SERVER if status == 200 or status >= 500 else FaultKind.BAD_REQUEST


def _retry_after_s(headers: Mapping[str, str]) -> float | None:
    value = headers.get("retry-after", "").strip()
    if re.fullmatch(r"[0-9]+(\.[0-9]+)?", value):
        return float(value)
    try:
        return max(0.0, parsedate_to_datetime(value).timestamp() - time.time())
    except ValueError:
        return None

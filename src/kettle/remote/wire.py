"""What a client and a server say to each other. Text travels, and never a path.

The server keeps nothing between requests: a bench's seed and last profile live with its client.
"""

import re
from typing import TypeVar

from pydantic import ConfigDict, Field, JsonValue, ValidationError

from kettle.judge.options import JudgeOptions
from kettle.record.base import Record
from kettle.record.bench import ToolResult
from kettle.record.errors import StatusError
from kettle.record.profile import Previous
from kettle.record.text import MAX_SOURCE_BYTES
from kettle.record.verdict import Status

R = TypeVar("R", bound=Record)

PROTOCOL = 1
PREFIX = f"/v{PROTOCOL}"
VERSION_HEADER = "Kettle-Version"
TOKEN_VARIABLE = "KETTLE_TOKEN"
# Two sources at their limit, of characters that take six bytes each in JSON.
MAX_BODY_BYTES = 16 * MAX_SOURCE_BYTES


class _Exact(Record):
    """A field that this version does not know is refused, since it might change the verdict."""

    model_config = ConfigDict(extra="forbid")


class Options(JudgeOptions, _Exact):
    pass


class TaskRequest(_Exact):
    problem: str = Field(max_length=MAX_SOURCE_BYTES)
    name: str = Field(default="problem", max_length=1000)
    level: int | None = None
    variant: str | None = Field(default=None, max_length=1000)
    options: Options = Options()


class CallRequest(TaskRequest):
    tool: str
    arguments: dict[str, JsonValue]
    previous: Previous | None = None


class CandidateRequest(TaskRequest):
    candidate: str
    note: str | None = Field(default=None, max_length=1000)
    """What the client stripped from the text. With it, nothing more is stripped."""


class CheckRequest(CandidateRequest):
    timing: bool = True


class ProfileRequest(CandidateRequest):
    counters: bool
    energy: bool


class CallReply(Record):
    result: ToolResult
    previous: Previous | None = None
    """The profile that the next one is to be compared with."""


class Health(Record):
    kettle: str
    protocol: int
    judges: int
    busy: int
    queue: int
    waiting: int
    max_timeout_s: float
    max_memory_gb: float


class Fault(Record):
    """The body of every answer but 200."""

    status: Status = Status.NOT_JUDGED
    message: str


def describe_errors(error: ValidationError, whole: str) -> str:
    """The values are not quoted, since they may be long or secret."""
    found = [
        f"{'.'.join(map(str, each['loc']))[:80] or whole}: {each['msg']}"
        for each in error.errors()[:3]
    ]
    return f"{'; '.join(found)}."


def read_token(text: str, origin: str) -> str:
    token = text.removeprefix("\ufeff").strip()
    if not re.fullmatch(r"[!-~]{1,1000}", token):
        message = f"{origin} must hold the server's token: one word of printable ASCII."
        raise StatusError(Status.BAD_PROBLEM, message)
    return token

"""What `kettle serve` and its client agree on, beside the requests themselves."""

import re

from pydantic import PositiveInt

from kettle.record.base import Record
from kettle.record.errors import usage_error
from kettle.record.text import MAX_SOURCE_BYTES
from kettle.record.verdict import Status

PROTOCOL = 1
PREFIX = f"/v{PROTOCOL}"
VERSION_HEADER = "Kettle-Version"
# An older server refuses an option that it does not know, but it can judge without this one.
LANGUAGE_HEADER = "Kettle-Language"
# Three sources at their limit, of characters that take six bytes each in JSON, and a problem's data
# files at theirs, in base64.
MAX_BODY_BYTES = 64 * MAX_SOURCE_BYTES


class Health(Record):
    kettle: str
    protocol: int
    judges: PositiveInt
    busy: int
    queue: int
    waiting: int
    max_timeout_s: float
    max_memory_gb: float
    warm: tuple[str, ...] = ()
    """The `problem_key` of each problem that a judge has loaded."""
    stopping: bool = False


class ErrorBody(Record):
    """The body of every answer but 200."""

    status: Status = Status.NOT_JUDGED
    message: str


def read_token(text: str, origin: str) -> str:
    token = text.removeprefix("\ufeff").strip()
    if not re.fullmatch(r"[!-~]{1,1000}", token):
        message = f"{origin} must hold the server's token: one word of printable ASCII."
        raise usage_error(message)
    return token

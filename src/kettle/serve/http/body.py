"""A request's body, read within limits of size, time and work."""

import asyncio
import itertools
import json
import re

import fastapi
from fastapi import HTTPException
from pydantic import ValidationError
from starlette.requests import ClientDisconnect

from kettle.executor.protocol import LANGUAGE_HEADER, MAX_BODY_BYTES
from kettle.executor.request import R, Request
from kettle.judge.options import JudgeOptions
from kettle.record.errors import describe_errors
from kettle.record.text import MAX_SOURCE_BYTES
from kettle.serve.http.gate import HANG_UP, TOO_LARGE

_UPLOAD_S = 60
# A real request has under a hundred, and three for each of the problem's files. Each one that is
# wrong costs pydantic an error object.
_MAX_TOKENS = 2000
# A string, or a mark that a value follows. It never backtracks, even in a string with no end.
_TOKEN = re.compile(r'"[^"\\]*+(?:\\.[^"\\]*+)*+"?|[,\[{]', re.DOTALL)


async def read_request(incoming: fastapi.Request, kind: type[Request[R]]) -> Request[R]:
    """Raises HTTPException."""
    body = bytearray()
    try:
        async with asyncio.timeout(_UPLOAD_S):
            async for chunk in incoming.stream():
                body += chunk
                if len(body) > MAX_BODY_BYTES:
                    raise HTTPException(413, TOO_LARGE, HANG_UP)
    except (TimeoutError, ClientDisconnect):
        raise HTTPException(408, f"The request did not arrive in {_UPLOAD_S} s.", HANG_UP) from None
    try:
        # Windows saves JSON with a byte order mark, or as UTF-16.
        text = body.decode(json.detect_encoding(body))
        if any(itertools.islice(_TOKEN.finditer(text), _MAX_TOKENS, None)):
            raise HTTPException(422, "The request has far more keys and values than any route.")
        request = kind.model_validate_json(text)
        if language := incoming.headers.get(LANGUAGE_HEADER):
            options = JudgeOptions.model_validate(dict(request.options, language=language))
            request = request.model_copy(update={"options": options})
    except UnicodeDecodeError:
        raise HTTPException(422, "The request cannot be read: it is not UTF-8.") from None
    except ValidationError as error:
        found = describe_errors(error, "body")
        raise HTTPException(422, f"The request cannot be read. {found}") from None
    if len(request.problem) > MAX_SOURCE_BYTES:
        raise HTTPException(422, f"A problem may have {MAX_SOURCE_BYTES:,} characters.")
    return request

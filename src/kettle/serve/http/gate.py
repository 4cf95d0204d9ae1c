"""What every request passes before any of its body is read: the token, and the stated size."""

import asyncio
import contextlib
import hashlib
import hmac

from starlette.datastructures import Headers
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from kettle.executor.protocol import MAX_BODY_BYTES, ErrorBody
from kettle.record.base import Record
from kettle.record.units import format_bytes
from kettle.settings import TOKEN_VARIABLE

TOO_LARGE = f"The request is over the limit of {format_bytes(MAX_BODY_BYTES)}."
# Without this, a body that was refused would be read for as long as it keeps coming.
HANG_UP = {"Connection": "close"}
_DISCARD_S = 30


def respond(record: Record, code: int = 200, headers: dict[str, str] | None = None) -> Response:
    return Response(record.model_dump_json(), code, headers, media_type="application/json")


class Gate:
    def __init__(self, app: ASGIApp, token: str) -> None:
        self._app = app
        self._digest = _digest(token)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Many clients read nothing until they have sent all, and so would never see why they
        were cut off. So an early answer goes out at once, and ends only when the body has."""
        is_sending = True

        async def receive_and_note() -> Message:
            nonlocal is_sending
            is_sending = (message := await receive()).get("more_body", False)
            return message

        async def send_and_linger(message: Message) -> None:
            if message["type"] == "http.response.body" and is_sending:
                await send({**message, "more_body": True})
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(_DISCARD_S):
                        while is_sending:
                            await receive_and_note()
                message = {**message, "body": b""}
            await send(message)

        answer = self._rejection(Headers(scope=scope)) or self._app
        await answer(scope, receive_and_note, send_and_linger)

    def _rejection(self, headers: Headers) -> Response | None:
        too_large = int(headers.get("content-length", 0)) > MAX_BODY_BYTES
        scheme, _, token = headers.get("authorization", "").partition(" ")
        if scheme.lower() == "bearer" and hmac.compare_digest(_digest(token.strip()), self._digest):
            return respond(ErrorBody(message=TOO_LARGE), 413, HANG_UP) if too_large else None
        fault = ErrorBody(
            message=f"The token is missing or wrong: set {TOKEN_VARIABLE} to the server's."
        )
        return respond(fault, 401, {"WWW-Authenticate": "Bearer", **HANG_UP})


def _digest(token: str) -> bytes:
    """Digests are of one length, so the time of a comparison does not tell the token's."""
    return hashlib.sha256(token.encode()).digest()

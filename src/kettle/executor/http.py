"""One request to one `kettle serve`. Whatever goes wrong on the way is `not_judged`."""

import asyncio
import functools
import random
import socket
import ssl
from collections.abc import Awaitable, Callable
from typing import cast
from urllib.parse import urlsplit

import httpx2
from anyio.from_thread import start_blocking_portal
from pydantic import ValidationError

from kettle import __version__
from kettle.executor.protocol import (
    LANGUAGE_HEADER,
    PREFIX,
    VERSION_HEADER,
    ErrorBody,
    Health,
    read_token,
)
from kettle.executor.request import R, Request
from kettle.record.errors import StatusError, usage_error
from kettle.record.verdict import Status
from kettle.sandbox.stopping import result_of
from kettle.settings import TOKEN_VARIABLE, server_token

_LONGEST_PAUSE_S = 30
_ANSWER_S = 60.0
"""For connecting and sending, and for the health route, none of which waits for a judge."""
_WATCH_S = 30.0


class ServerDown(StatusError):
    """This server cannot take work now. Another may, or this one later."""

    def __init__(self, message: str, lost_the_request: bool = False) -> None:
        super().__init__(Status.NOT_JUDGED, message)
        self.lost_the_request = lost_the_request


class ServerBusy(StatusError):
    def __init__(self, message: str, pause_s: float) -> None:
        super().__init__(Status.NOT_JUDGED, message)
        self.pause_s = pause_s


class HttpClient:
    def __init__(self, url: str, token: str | None = None) -> None:
        self.url = read_url(url)
        origin = TOKEN_VARIABLE if token is None else "`token`"
        self._token = read_token(server_token() if token is None else token, origin)

    def post(self, request: Request[R]) -> R:
        """Stopping the wait closes the connection, which tells the server to stop."""
        packed = request.packed()
        response = self._ask(lambda http: _post_watched(http, packed))
        return self._read(response, cast(type[R], request.reply_type))

    def health(self) -> Health:
        response = self._ask(lambda http: http.get("health", timeout=_ANSWER_S))
        if (health := self._read(response, Health)).stopping:
            raise ServerDown(self._about("is stopping."))
        return health

    def _ask(
        self, send: Callable[[httpx2.AsyncClient], Awaitable[httpx2.Response]]
    ) -> httpx2.Response:
        async def connected() -> httpx2.Response:
            async with self._connect() as http:
                return await send(http)

        try:
            # On a loop of its own, since the caller's thread may be running one.
            with start_blocking_portal() as portal:
                return cast(httpx2.Response, result_of(portal.start_task_soon(connected)))
        except (httpx2.HTTPError, httpx2.InvalidURL, OSError) as error:
            cause = str(error).rstrip(".") or type(error).__name__
            message = self._about(f"cannot be reached, or stopped answering ({cause}).")
            raise ServerDown(message, not isinstance(error, httpx2.ConnectError)) from None

    def _connect(self) -> httpx2.AsyncClient:
        # A transport of our own also keeps the token away from the environment's proxies.
        transport = httpx2.AsyncHTTPTransport(
            verify=_certificates(), socket_options=[(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)]
        )
        return httpx2.AsyncClient(
            base_url=self.url + PREFIX,
            headers={"Authorization": f"Bearer {self._token}", "Content-Type": "application/json"},
            timeout=httpx2.Timeout(_ANSWER_S, read=None),
            transport=transport,
            trust_env=False,
        )

    def _read(self, response: httpx2.Response, kind: type[R]) -> R:
        code, headers = response.status_code, response.headers
        if (version := headers.get(VERSION_HEADER)) is None:
            raise ServerDown(self._about(f"does not answer as `kettle serve` (HTTP {code})."), True)
        versions = f" It runs kettle {version[:40]}, and this is {__version__}."
        try:
            if code == 200:
                return kind.model_validate_json(response.content)
            error = ErrorBody.model_validate_json(response.content)
        except ValidationError:
            message = self._about(f"gave an answer that cannot be read.{versions}")
            raise StatusError(Status.NOT_JUDGED, message) from None
        if error.status is Status.BAD_PROBLEM:
            raise StatusError(error.status, error.message)
        message = self._about(f"says: {error.message}{versions * (version != __version__)}")
        if code == 429:
            raise ServerBusy(message, _pause_s(headers.get("Retry-After", "")))
        if code == 401 or "Retry-After" in headers:
            raise ServerDown(message)
        raise StatusError(Status.NOT_JUDGED, message)

    def _about(self, what: str) -> str:
        return f"The server at {self.url} {what}"


async def _post_watched(http: httpx2.AsyncClient, request: Request[R]) -> httpx2.Response:
    """A verdict may take any time, so the health route tells a slow server from a dead one."""
    # With the defaults left out, an older server objects only to what it would get wrong.
    body = request.model_dump_json(exclude_defaults=True, exclude={"options": {"language"}})
    headers = {LANGUAGE_HEADER: language} if (language := request.options.language) else {}
    posted = asyncio.create_task(http.post(request.route, content=body, headers=headers))
    try:
        while not (await asyncio.wait([posted], timeout=_WATCH_S))[0]:
            try:
                await http.get("health", timeout=_ANSWER_S)
            except httpx2.HTTPError:
                if not posted.done():
                    raise
        return posted.result()
    finally:
        posted.cancel()


def _pause_s(retry_after: str) -> float:
    """Spread out, so that clients who were turned away together do not return together."""
    asked_s = int(retry_after[:9]) if retry_after.isdecimal() else 1
    return min(max(asked_s, 0.1), _LONGEST_PAUSE_S) * random.SystemRandom().uniform(1, 1.5)


@functools.cache
def _certificates() -> ssl.SSLContext:
    return httpx2.create_ssl_context()


def read_url(url: str) -> str:
    text = url.strip()
    try:
        parts = urlsplit(text if "://" in text else f"http://{text}")
        plain = text.isprintable() and not any(mark in text for mark in " @?#")
        if plain and parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
            path = parts.path.rstrip("/").removesuffix(PREFIX)
            return f"{parts.scheme}://{parts.netloc}{path}"
    except ValueError:
        pass
    # The URL is not quoted, since it may hold the token.
    message = (
        "The server's URL is not valid: write it like http://127.0.0.1:8765, "
        f"and put the token in {TOKEN_VARIABLE}."
    )
    raise usage_error(message)

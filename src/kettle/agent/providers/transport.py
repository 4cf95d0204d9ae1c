"""Makes an SDK's request under a deadline and a size limit, and reads what comes back."""

import concurrent.futures
import importlib
import threading
from collections.abc import AsyncGenerator, AsyncIterator, Mapping
from contextlib import ExitStack, aclosing
from dataclasses import dataclass
from functools import partial
from operator import attrgetter
from typing import Any, Protocol

from anyio.from_thread import start_blocking_portal

from kettle.agent.json_values import parse_object
from kettle.agent.providers.base import ProviderFault
from kettle.agent.providers.endpoint import Endpoint
from kettle.agent.providers.faults import connection_fault, http_fault
from kettle.record.events import FaultKind
from kettle.record.units import format_bytes
from kettle.sandbox.stopping import Interrupted

MAX_RESPONSE_BYTES = 128 << 20
"""A stream spends about 300 bytes on each token."""
DONE = {"type": "[DONE]"}
"""The event that stands for the last line of a Chat Completions stream."""
_CONNECT_S = 20.0


@dataclass(frozen=True)
class Api:
    """Where a protocol is in its SDK."""

    package: str
    client: str
    resource: str
    required: Mapping[str, Any]
    """Stand-ins for the arguments that `create` insists on. The real body replaces them."""


class StreamReader(Protocol):
    """Joins a stream's events into the body that a plain request would have had."""

    @property
    def ended(self) -> bool:
        """Whether the stream's last event has come."""

    def add(self, event: dict[str, Any]) -> None: ...

    def body(self) -> dict[str, Any] | None:
        """None if the reply is not whole."""


class Transport:
    """Runs requests on an event loop of its own, since only there can they be broken off.

    The SDKs' time-outs are for one read, so a server that sends pings would never meet them.
    """

    def __init__(self, api: Api, endpoint: Endpoint) -> None:
        sdk = importlib.import_module(api.package)  # It takes a second or two.
        self._client = getattr(sdk, api.client)(
            api_key=endpoint.key,
            base_url=endpoint.sdk_url,
            default_headers=endpoint.headers,
            default_query=endpoint.query,
            timeout=sdk.Timeout(None, connect=_CONNECT_S),
            max_retries=0,
        )
        create = attrgetter(f"{api.resource}.with_streaming_response.create")(self._client)
        self._create = partial(create, **api.required)
        self._sdk = sdk
        self._url = endpoint.url
        self._held = ExitStack()
        self._portal = self._held.enter_context(start_blocking_portal())
        self._calls: set[concurrent.futures.Future[dict[str, Any]]] = set()
        self._closed = False
        self._lock = threading.Lock()

    def close(self) -> None:
        """Calls in flight, and later ones, raise Interrupted."""
        with self._lock, self._held:
            if not self._closed:
                self._closed = True
                for call in list(self._calls):
                    call.cancel()
                self._portal.call(self._client.close)

    def request(
        self, body: dict[str, Any], reader: StreamReader, timeout_s: float
    ) -> dict[str, Any]:
        """The answer as the server wrote it, with the fields that the SDK's types do not know."""
        with self._lock:
            if self._closed:
                raise Interrupted("The provider is closed.")
            self._calls.add(call := self._portal.start_task_soon(self._exchange, body, reader))
        try:
            answer: dict[str, Any] = call.result(min(timeout_s, threading.TIMEOUT_MAX))
            return answer
        except TimeoutError:
            message = f"{self._url} did not finish its reply in {timeout_s:.4g} s"
            raise ProviderFault(FaultKind.CONNECTION, message) from None
        except concurrent.futures.CancelledError:
            raise Interrupted("The model call was cancelled.") from None
        finally:
            call.cancel()
            self._calls.discard(call)

    async def _exchange(self, body: dict[str, Any], reader: StreamReader) -> dict[str, Any]:
        # Every version of an SDK passes `extra_body` on as it is.
        request = self._create(model=body["model"], stream=body["stream"], extra_body=body)
        try:
            async with request as response, aclosing(self._chunks(response)) as chunks:
                # Some servers answer with one plain body, whatever was asked for.
                if "event-stream" not in response.headers.get("content-type", ""):
                    return _checked(parse_object(b"".join([chunk async for chunk in chunks])))
                return await _read_stream(chunks, reader)
        except self._sdk.APIStatusError as error:
            raise http_fault(error.status_code, error.body, error.response.headers) from None
        except self._sdk.APIConnectionError as error:
            raise connection_fault(error, self._url) from None

    async def _chunks(self, response: Any) -> AsyncGenerator[bytes, None]:
        size_bytes = 0
        try:
            async for chunk in response.iter_bytes():
                if (size_bytes := size_bytes + len(chunk)) > MAX_RESPONSE_BYTES:
                    break
                yield chunk
        except Exception as error:
            # These are the errors of httpx or of httpx2, by the SDK's version.
            raise connection_fault(error, self._url) from None
        if size_bytes > MAX_RESPONSE_BYTES:
            message = f"The response is over the limit of {format_bytes(MAX_RESPONSE_BYTES)}"
            raise ProviderFault(FaultKind.BAD_REPLY, message)


class EventParser:
    """Server-sent events, from bytes in any pieces. All three protocols need only their data."""

    def __init__(self) -> None:
        self._line: list[bytes] = []
        self._data: list[bytes] = []

    def feed(self, chunk: bytes) -> list[bytes]:
        events = []
        *ends, rest = chunk.split(b"\n")
        for end in ends:
            line, self._line = b"".join([*self._line, end]).removesuffix(b"\r"), []
            if line.startswith(b"data:"):
                self._data.append(line.removeprefix(b"data:").strip())
            elif not line and self._data:
                events.append(b"\n".join(self._data))
                self._data = []
        self._line.append(rest)
        return [event for event in events if event]


async def _read_stream(chunks: AsyncIterator[bytes], reader: StreamReader) -> dict[str, Any]:
    parser, closed = EventParser(), False
    while not (closed or reader.ended):
        chunk = await anext(chunks, None)
        closed = chunk is None
        for data in parser.feed(b"\n\n" if chunk is None else chunk):
            reader.add(DONE if data == b"[DONE]" else _checked(parse_object(data)))
    if (body := reader.body()) is None:
        raise ProviderFault(FaultKind.CONNECTION, "The stream ended before the reply did")
    return _checked(body)


def _checked(body: dict[str, Any]) -> dict[str, Any]:
    if body.get("error") or body.get("type") == "error":
        raise http_fault(200, body, {})
    return body

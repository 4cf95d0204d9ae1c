"""One request's way to a judge: a place in the queue, the limits, and an end when nobody waits."""

import asyncio
import contextlib
import functools
import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TypeVar

from fastapi import HTTPException, Request
from pydantic import ValidationError
from starlette.requests import ClientDisconnect

from kettle import __version__
from kettle.api.benches import Bench, Benches
from kettle.judge.options import JudgeOptions
from kettle.problems.source import ProblemSource
from kettle.record.text import normalise
from kettle.remote import wire
from kettle.remote.wire import R
from kettle.serve.http.gate import HANG_UP, TOO_LARGE

Q = TypeVar("Q", bound=wire.TaskRequest)

_UPLOAD_S = 60
_STOPPED = "It was stopped before the work was done."


@dataclass(frozen=True)
class Limits:
    queue: int
    """How many requests may wait for a judge."""
    timeout_s: float
    memory_gb: float


class Service:
    def __init__(self, benches: Benches, limits: Limits) -> None:
        self.stopping = asyncio.Event()
        self._benches = benches
        self._limits = limits
        self._admitted = 0

    def health(self) -> wire.Health:
        busy = min(self._admitted, self._benches.size)
        return wire.Health(
            kettle=__version__,
            protocol=wire.PROTOCOL,
            judges=self._benches.size,
            busy=busy,
            queue=self._limits.queue,
            waiting=self._admitted - busy,
            max_timeout_s=self._limits.timeout_s,
            max_memory_gb=self._limits.memory_gb,
        )

    async def serve(self, request: Request, kind: type[Q], work: Callable[[Bench, Q], R]) -> R:
        """Raises HTTPException, or the work's StatusError."""
        with self._place():
            asked = _parse(await _read_body(request), kind)
            problem = ProblemSource(
                name=asked.name,
                text=normalise(asked.problem),
                level=asked.level,
                variant=asked.variant,
            )
            bench = self._benches.open(problem, self._allowed(asked.options))
            return await self._while_wanted(request, bench, functools.partial(work, bench, asked))

    @contextlib.contextmanager
    def _place(self) -> Iterator[None]:
        """Taken before the body is read, which bounds the memory that requests hold."""
        if self._admitted >= self._benches.size + self._limits.queue:
            raise HTTPException(429, "Its queue is full.", {"Retry-After": "1"})
        self._admitted += 1
        try:
            yield
        finally:
            self._admitted -= 1

    def _allowed(self, asked: wire.Options) -> JudgeOptions:
        """A limit that was lowered in silence would fail a candidate for the server's reasons."""
        limits = self._limits
        memory_gb = asked.memory_gb or limits.memory_gb
        if asked.timeout_s > limits.timeout_s:
            message = (
                f"A timeout of {asked.timeout_s:g} s is over its limit of {limits.timeout_s:g} s."
            )
            raise HTTPException(422, message)
        if memory_gb > limits.memory_gb:
            message = f"{memory_gb:g} GB of memory is over its limit of {limits.memory_gb:g} GB."
            raise HTTPException(422, message)
        return JudgeOptions.model_validate({**asked.model_dump(), "memory_gb": memory_gb})

    async def _while_wanted(self, request: Request, bench: Bench, work: Callable[[], R]) -> R:
        working = asyncio.create_task(self._benches.run(bench, work))
        # Once the body has been read, the only message to come is the disconnect.
        ends = [asyncio.ensure_future(request.receive()), asyncio.create_task(self.stopping.wait())]
        try:
            await asyncio.wait([working, *ends], return_when=asyncio.FIRST_COMPLETED)
        finally:
            for task in (working, *ends):
                task.cancel()
            await asyncio.wait([working])
        if working.cancelled():
            raise HTTPException(503, _STOPPED)
        return working.result()


async def _read_body(request: Request) -> bytearray:
    body = bytearray()
    try:
        async with asyncio.timeout(_UPLOAD_S):
            async for chunk in request.stream():
                body += chunk
                if len(body) > wire.MAX_BODY_BYTES:
                    raise HTTPException(413, TOO_LARGE, HANG_UP)
    except (TimeoutError, ClientDisconnect):
        raise HTTPException(408, f"The request did not arrive in {_UPLOAD_S} s.", HANG_UP) from None
    return body


def _parse(body: bytearray, kind: type[Q]) -> Q:
    try:
        # Windows saves JSON with a byte order mark, or as UTF-16.
        return kind.model_validate_json(body.decode(json.detect_encoding(body)))
    except UnicodeDecodeError:
        raise HTTPException(422, "The request cannot be read: it is not UTF-8.") from None
    except ValidationError as error:
        found = wire.describe_errors(error, "body")
        raise HTTPException(422, f"The request cannot be read. {found}") from None

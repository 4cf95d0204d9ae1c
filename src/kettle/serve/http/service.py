"""One request's way to a judge: a place in the queue, the limits, and an end when nobody waits."""

import asyncio
import contextlib
import functools
import time
from collections.abc import Iterator
from dataclasses import dataclass

import fastapi
from fastapi import HTTPException

from kettle import __version__
from kettle.executor import protocol
from kettle.executor.local import LocalExecutor
from kettle.executor.request import R, Request
from kettle.judge.options import JudgeOptions
from kettle.serve.http.body import read_request

_STOPPED = "It was stopped before the work was done."
_TRY_AGAIN = {"Retry-After": "1"}


@dataclass(frozen=True)
class ServerLimits:
    queue: int
    """How many requests may wait for a judge."""
    timeout_s: float
    memory_gb: float
    drain_s: float
    """How long requests in flight may go on after SIGTERM."""


class Service:
    def __init__(self, executor: LocalExecutor, limits: ServerLimits) -> None:
        self.stopping = asyncio.Event()
        self.executor = executor
        self._limits = limits
        self._admitted = 0
        self._drain_until_s: float | None = None

    def drain(self) -> bool:
        """Take no new work. False where that was so already."""
        if is_new := self._drain_until_s is None:
            self._drain_until_s = time.monotonic() + self._limits.drain_s
        return is_new

    def is_drained(self) -> bool:
        until_s = self._drain_until_s
        return until_s is not None and (not self._admitted or time.monotonic() > until_s)

    def health(self) -> protocol.Health:
        busy = min(self._admitted, self.executor.size)
        return protocol.Health(
            kettle=__version__,
            protocol=protocol.PROTOCOL,
            judges=self.executor.size,
            busy=busy,
            queue=self._limits.queue,
            waiting=self._admitted - busy,
            max_timeout_s=self._limits.timeout_s,
            max_memory_gb=self._limits.memory_gb,
            warm=self.executor.warm_problems(),
            stopping=self._drain_until_s is not None,
        )

    async def serve(self, incoming: fastapi.Request, kind: type[Request[R]]) -> R:
        """Raises HTTPException, or the request's StatusError."""
        with self._place():
            request = await read_request(incoming, kind)
            request = request.model_copy(update={"options": self._allowed(request.options)})
            incoming.state.problem = request.name
            reply = await self._while_wanted(incoming, request)
            if verdict := request.verdict_in(reply):
                incoming.state.status = verdict.status
            return reply

    @contextlib.contextmanager
    def _place(self) -> Iterator[None]:
        """Taken before the body is read, which bounds the memory that requests hold."""
        if self._drain_until_s is not None:
            raise HTTPException(503, "It is stopping.", _TRY_AGAIN)
        if self._admitted >= self.executor.size + self._limits.queue:
            raise HTTPException(429, "Its queue is full.", _TRY_AGAIN)
        self._admitted += 1
        try:
            yield
        finally:
            self._admitted -= 1

    def _allowed(self, asked: JudgeOptions) -> JudgeOptions:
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
        return asked.model_copy(update={"memory_gb": memory_gb})

    async def _while_wanted(self, incoming: fastapi.Request, request: Request[R]) -> R:
        work = functools.partial(self.executor.execute, request)
        working = asyncio.create_task(self.executor.run(work))
        # Once the body has been read, the only message to come is the disconnect.
        ends = [
            asyncio.ensure_future(incoming.receive()),
            asyncio.create_task(self.stopping.wait()),
        ]
        try:
            await asyncio.wait([working, *ends], return_when=asyncio.FIRST_COMPLETED)
        finally:
            for task in (working, *ends):
                task.cancel()
            await asyncio.wait([working])
        if working.cancelled():
            raise HTTPException(503, _STOPPED, _TRY_AGAIN)
        return working.result()

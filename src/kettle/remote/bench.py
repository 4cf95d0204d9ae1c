"""A workbench whose judge is on a server."""

import contextlib
from collections.abc import Mapping
from concurrent.futures import CancelledError, Future
from typing import Any

from anyio.from_thread import start_blocking_portal

from kettle.judge.candidate import Candidate
from kettle.judge.client import secret_seed
from kettle.judge.options import JudgeOptions
from kettle.problems.source import ProblemSource
from kettle.record.bench import Task, ToolResult
from kettle.record.errors import StatusError, verdict_of
from kettle.record.profile import Previous
from kettle.record.text import MAX_SOURCE_BYTES, normalise
from kettle.record.verdict import Verdict
from kettle.remote import wire
from kettle.remote.client import Client
from kettle.sandbox.stopping import Interrupted
from kettle.tools.registry import TOOLS
from kettle.tools.replies import describe_verdict

_MAX_WORD_CHARS = 1000


class RemoteBench(contextlib.AbstractContextManager["RemoteBench"]):
    def __init__(self, problem: ProblemSource, options: JudgeOptions, client: Client) -> None:
        self._problem = problem
        self._options = options
        self._client = client
        self._seed = secret_seed() if options.seed is None else options.seed
        self._previous: Previous | None = None
        self._in_flight: set[Future[Any]] = set()

    def __exit__(self, *_details: object) -> None:
        self.interrupt()

    def interrupt(self) -> None:
        for future in list(self._in_flight):
            future.cancel()

    def task(self) -> Task:
        return self._post("task", wire.TaskRequest(**self._setting(self._seed)), Task)

    def call(self, name: str, arguments: Mapping[str, object]) -> ToolResult:
        name = _fit(name, _MAX_WORD_CHARS)
        request = wire.CallRequest(
            **self._setting(self._seed),
            tool=name,
            arguments=_sendable(name, arguments),
            previous=self._previous,
        )
        try:
            reply = self._post("call", request, wire.CallReply)
        except StatusError as refusal:
            return _not_served(request, verdict_of(refusal))
        self._previous = reply.previous
        return reply.result

    def check(self, candidate: Candidate, timing: bool = True) -> Verdict:
        request = wire.CheckRequest(**self._setting_with(candidate), timing=timing)
        return self._verdict("check", request)

    def profile(self, candidate: Candidate, counters: bool, energy: bool) -> Verdict:
        setting = self._setting_with(candidate)
        request = wire.ProfileRequest(**setting, counters=counters, energy=energy)
        return self._verdict("profile", request)

    def _setting(self, seed: int | None) -> dict[str, Any]:
        return {
            "problem": self._problem.text,
            "name": _fit(self._problem.name, _MAX_WORD_CHARS),
            "level": self._problem.level,
            "variant": self._problem.variant,
            "options": {**self._options.model_dump(), "seed": seed},
        }

    def _setting_with(self, candidate: Candidate) -> dict[str, Any]:
        code = _fit(candidate.code, MAX_SOURCE_BYTES)
        return {**self._setting(self._options.seed), "candidate": code, "note": candidate.note}

    def _verdict(self, route: str, request: wire.CandidateRequest) -> Verdict:
        try:
            return self._post(route, request, Verdict)
        except StatusError as refusal:
            return verdict_of(refusal)

    def _post(self, route: str, request: wire.TaskRequest, kind: type[wire.R]) -> wire.R:
        if self._client.is_closed:
            raise Interrupted
        # On a loop of its own, since the caller's thread may be running one.
        with start_blocking_portal() as portal:
            future = portal.start_task_soon(self._client.post, route, request, kind)
            self._in_flight.add(future)
            if self._client.is_closed:
                future.cancel()
            try:
                return future.result()
            except CancelledError:
                raise Interrupted from None
            finally:
                self._in_flight.discard(future)


def _not_served(request: wire.CallRequest, verdict: Verdict) -> ToolResult:
    given = request.arguments.get("kernel_code")
    code = given if isinstance(given, str) else None
    result = ToolResult.of(request.tool, False, describe_verdict(verdict), code)
    submitted = request.tool == "submit_kernel" and code is not None
    return result.model_copy(update={"verdict": verdict, "submitted": submitted})


def _fit(text: str, limit_chars: int) -> str:
    """Text over its limit stays over it, so it fails as the candidate's fault and not ours."""
    return normalise(text)[: limit_chars + 1]


def _sendable(tool: str, arguments: Mapping[str, object]) -> dict[str, Any]:
    """Nothing that a model sends may break the request. A value of a wrong type stays one."""
    options = TOOLS[tool].options if tool in TOOLS else ()
    limits = {"kernel_code": MAX_SOURCE_BYTES, **{each.name: _MAX_WORD_CHARS for each in options}}
    sent: dict[str, Any] = {}
    for name, limit_chars in limits.items():
        if isinstance(value := arguments.get(name), str):
            sent[name] = _fit(value, limit_chars)
        elif value is not None:
            sent[name] = value if isinstance(value, bool) else 0
    return sent

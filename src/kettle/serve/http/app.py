"""The routes."""

from collections.abc import Callable
from typing import cast

from fastapi import FastAPI, Request, Response
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp

from kettle.agent.secrets import Secrets
from kettle.api.benches import Bench
from kettle.judge.candidate import Candidate
from kettle.record.base import Record
from kettle.record.bench import Task
from kettle.record.errors import StatusError
from kettle.record.text import normalise
from kettle.record.verdict import Status, Verdict
from kettle.remote import wire
from kettle.serve.http.gate import Gate, respond
from kettle.serve.http.service import Q, Service
from kettle.tools.workbench import Workbench


def make_app(service: Service, token: str) -> ASGIApp:
    app = FastAPI(openapi_url=None, redirect_slashes=False)
    app.exception_handler(HTTPException)(_http_fault)
    app.exception_handler(Exception)(_own_fault)
    # A candidate can read the token's file, and print it.
    secrets = Secrets([token])

    def add_route(name: str, kind: type[Q], work: Callable[[Bench, Q], Record]) -> None:
        @app.post(f"{wire.PREFIX}/{name}")
        async def route(request: Request) -> Response:
            try:
                return respond(secrets.hide_in_record(await service.serve(request, kind, work)))
            except StatusError as refusal:
                fault = wire.Fault(status=refusal.status, message=str(refusal))
                code = 422 if refusal.status is Status.BAD_PROBLEM else 503
                return respond(secrets.hide_in_record(fault), code)

    add_route("task", wire.TaskRequest, _task)
    add_route("call", wire.CallRequest, _call)
    add_route("check", wire.CheckRequest, _check)
    add_route("profile", wire.ProfileRequest, _profile)

    @app.get(f"{wire.PREFIX}/health")
    async def health() -> Response:
        return respond(service.health())

    return Gate(app, token)


def _task(bench: Bench, _asked: wire.TaskRequest) -> Task:
    return bench.task()


def _call(bench: Bench, asked: wire.CallRequest) -> wire.CallReply:
    local = cast(Workbench, bench)
    local.previous = asked.previous
    return wire.CallReply(result=local.call(asked.tool, asked.arguments), previous=local.previous)


def _check(bench: Bench, asked: wire.CheckRequest) -> Verdict:
    return bench.check(_candidate(asked), asked.timing)


def _profile(bench: Bench, asked: wire.ProfileRequest) -> Verdict:
    return bench.profile(_candidate(asked), asked.counters, asked.energy)


def _candidate(asked: wire.CandidateRequest) -> Candidate:
    if asked.note:
        return Candidate(code=normalise(asked.candidate), note=asked.note)
    return Candidate.from_text(asked.candidate)


async def _http_fault(_request: Request, error: HTTPException) -> Response:
    message, headers = error.detail, dict(error.headers or {})
    if error.status_code == 405:
        message = f"This route takes {headers['Allow']}."
    if error.status_code == 404:
        message = (
            f"There is no such route. It speaks protocol {wire.PROTOCOL}, under {wire.PREFIX}: "
            "if the client speaks another, upgrade the older side."
        )
    return respond(wire.Fault(message=message), error.status_code, headers)


async def _own_fault(_request: Request, error: Exception) -> Response:
    message = f"A fault of kettle or the machine ({type(error).__name__}). Its log has the rest."
    return respond(wire.Fault(message=message), 500)

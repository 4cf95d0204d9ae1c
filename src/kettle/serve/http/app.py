"""The routes."""

import fastapi
from fastapi import FastAPI, Response
from fastapi.routing import APIRoute
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp

from kettle.agent.secrets import Secrets
from kettle.executor import protocol
from kettle.executor.request import R, Request
from kettle.record.errors import StatusError
from kettle.record.verdict import Status
from kettle.serve.http.gate import Gate, respond
from kettle.serve.http.monitoring import Monitor
from kettle.serve.http.service import Service
from kettle.tools import requests


def make_app(service: Service, token: str) -> ASGIApp:
    app = FastAPI(openapi_url=None, redirect_slashes=False)
    app.exception_handler(HTTPException)(_http_fault)
    app.exception_handler(Exception)(_own_fault)
    # A candidate can read the token's file, and print it.
    secrets = Secrets([token])

    def add_route(kind: type[Request[R]]) -> None:
        @app.post(f"{protocol.PREFIX}/{kind.route}")
        async def route(incoming: fastapi.Request) -> Response:
            try:
                return respond(secrets.hide_in_record(await service.serve(incoming, kind)))
            except StatusError as error:
                body = protocol.ErrorBody(status=error.status, message=str(error))
                code = 422 if error.status is Status.BAD_PROBLEM else 503
                return respond(secrets.hide_in_record(body), code)

    add_route(requests.TaskRequest)
    add_route(requests.CallRequest)
    add_route(requests.VerdictRequest)
    add_route(requests.ProfileRequest)
    add_route(requests.ScreenRequest)

    @app.get(f"{protocol.PREFIX}/health")
    async def health() -> Response:
        return respond(service.health())

    @app.get("/metrics")
    async def metrics() -> Response:
        return monitor.metrics()

    paths = {route.path for route in app.routes if isinstance(route, APIRoute)}
    monitor = Monitor(Gate(app, token), paths, service.health)
    return monitor


async def _http_fault(_request: fastapi.Request, error: HTTPException) -> Response:
    message, headers = error.detail, dict(error.headers or {})
    if error.status_code == 405:
        message = f"This route takes {headers['Allow']}."
    if error.status_code == 404:
        message = (
            f"There is no such route. It speaks protocol {protocol.PROTOCOL}, under "
            f"{protocol.PREFIX}: if the client speaks another, upgrade the older side."
        )
    return respond(protocol.ErrorBody(message=message), error.status_code, headers)


async def _own_fault(_request: fastapi.Request, error: Exception) -> Response:
    message = f"A fault of kettle or the machine ({type(error).__name__}). Its log has the rest."
    return respond(protocol.ErrorBody(message=message), 500)

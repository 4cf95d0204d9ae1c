"""One line of log for each request, and the figures behind `/metrics`."""

import json
import sys
import time
from collections.abc import Callable, Container
from contextlib import suppress
from datetime import UTC, datetime

import prometheus_client as prometheus
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from kettle.executor.protocol import Health
from kettle.record.verdict import Status

_BUCKETS_S = (0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300, 600)
_POLLED = ("/v1/health", "/metrics")


class Monitor:
    """Wraps the whole app. A route adds `problem` and `status` to its request's state."""

    def __init__(self, app: ASGIApp, routes: Container[str], health: Callable[[], Health]) -> None:
        self._app = app
        self._routes = routes
        self._registry = registry = prometheus.CollectorRegistry()
        prometheus.ProcessCollector(registry=registry)
        self._requests = prometheus.Counter(
            "kettle_requests", "Requests that were answered.", ["route", "code"], registry=registry
        )
        self._verdicts = prometheus.Counter(
            "kettle_verdicts", "Verdicts that were given.", ["status"], registry=registry
        )
        self._seconds = prometheus.Histogram(
            "kettle_request_seconds",
            "From a request's arrival to its answer, with its wait for a judge.",
            ["route"],
            buckets=_BUCKETS_S,
            registry=registry,
        )
        for status in Status:
            self._verdicts.labels(status)

        def gauge(name: str, text: str, read: Callable[[], float]) -> None:
            prometheus.Gauge(name, text, registry=registry).set_function(read)

        gauge("kettle_judges", "Candidates that it judges at once.", lambda: health().judges)
        gauge("kettle_judges_busy", "Judges at work.", lambda: health().busy)
        gauge("kettle_requests_waiting", "Requests in the queue.", lambda: health().waiting)

    def metrics(self) -> Response:
        text = prometheus.generate_latest(self._registry)
        return Response(text, media_type=prometheus.CONTENT_TYPE_LATEST)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        started_s = time.monotonic()
        scope["state"] = {}

        async def note_and_send(message: Message) -> None:
            if message["type"] == "http.response.start":
                self._note(scope, message["status"], time.monotonic() - started_s)
            await send(message)

        await self._app(scope, receive, note_and_send)

    def _note(self, scope: Scope, code: int, seconds: float) -> None:
        # Any other path is not repeated, since a client may put the token in a URL by mistake.
        route = scope["path"] if scope["path"] in self._routes else "other"
        if route in _POLLED and code == 200:
            return
        self._requests.labels(route, code).inc()
        self._seconds.labels(route).observe(seconds)
        if "status" in scope["state"]:
            self._verdicts.labels(scope["state"]["status"]).inc()
        line = {
            "time": datetime.now(UTC).isoformat(timespec="seconds"),
            "client": scope["client"] and scope["client"][0],
            "route": route,
            "code": code,
            "seconds": round(seconds, 3),
            **scope["state"],
        }
        # A log on a full disk must not cost a verdict.
        with suppress(OSError):
            print(json.dumps(line), file=sys.stderr, flush=True)

"""Listening, and stopping."""

import socket

import uvicorn

from kettle import __version__
from kettle.executor.base import Executor
from kettle.executor.local import LocalExecutor
from kettle.executor.protocol import VERSION_HEADER
from kettle.record.errors import StatusError
from kettle.record.verdict import Status
from kettle.serve.http.app import make_app
from kettle.serve.http.service import ServerLimits, Service

_GRACE_S = 5


class _Server(uvicorn.Server):
    """uvicorn waits for the requests in flight, and a verdict can take minutes."""

    def __init__(self, config: uvicorn.Config, service: Service, executor: Executor) -> None:
        super().__init__(config)
        self._service = service
        self._executor = executor

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self._service.stopping.set()
        await super().shutdown(sockets)
        # After SIGTERM, uvicorn ends the process without unwinding.
        self._executor.close()


def listen(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        return socket.create_server((host, port), family=family, backlog=2048)
    except (OSError, TypeError) as error:
        cause = str(getattr(error, "strerror", error)).partition(" (while")[0]
        message = f"Cannot listen on {host} at port {port} ({cause}); change --host or --port."
        raise StatusError(Status.BAD_PROBLEM, message) from None


def serve(listener: socket.socket, token: str, size: int | None, limits: ServerLimits) -> None:
    """Until SIGINT or SIGTERM."""
    with LocalExecutor(size) as executor:
        service = Service(executor, limits)
        config = uvicorn.Config(
            make_app(service, token),
            ws="none",
            lifespan="off",
            log_level="warning",
            # A client may put the token in a URL by mistake.
            access_log=False,
            server_header=False,
            headers=[(VERSION_HEADER, __version__)],
            timeout_graceful_shutdown=_GRACE_S,
        )
        _Server(config, service, executor).run([listener])

"""Listening, and stopping."""

import signal
import socket
from types import FrameType

import uvicorn

from kettle import __version__
from kettle.executor.local import LocalExecutor
from kettle.executor.protocol import VERSION_HEADER
from kettle.record.errors import usage_error
from kettle.serve.http.app import make_app
from kettle.serve.http.service import ServerLimits, Service

_GRACE_S = 5


class _Server(uvicorn.Server):
    """SIGTERM lets the requests in flight finish. Ctrl-C, or a second SIGTERM, ends them."""

    service: Service

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        # It goes on listening meanwhile, since clients ask for its health while they wait.
        if sig != signal.SIGTERM or not self.service.drain():
            super().handle_exit(sig, frame)

    async def on_tick(self, counter: int) -> bool:
        if self.service.is_drained() and not self.should_exit:
            super().handle_exit(signal.SIGTERM, None)
        return await super().on_tick(counter)

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self.service.stopping.set()
        await super().shutdown(sockets)
        # After SIGTERM, uvicorn ends the process without unwinding.
        self.service.executor.close()


def listen(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        return socket.create_server((host, port), family=family, backlog=2048)
    except (OSError, TypeError) as error:
        cause = str(getattr(error, "strerror", error)).partition(" (while")[0]
        message = f"Cannot listen on {host} at port {port} ({cause}); change --host or --port."
        raise usage_error(message) from None


def serve(listener: socket.socket, token: str, size: int | None, limits: ServerLimits) -> None:
    """Until SIGINT or SIGTERM."""
    with LocalExecutor(size) as executor:
        service = Service(executor, limits)
        config = uvicorn.Config(
            make_app(service, token),
            ws="none",
            lifespan="off",
            log_level="warning",
            access_log=False,
            server_header=False,
            headers=[(VERSION_HEADER, __version__)],
            timeout_graceful_shutdown=_GRACE_S,
        )
        server = _Server(config)
        server.service = service
        server.run([listener])

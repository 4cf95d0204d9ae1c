"""`kettle serve`."""

import importlib.util
import ipaddress
import secrets
from pathlib import Path
from typing import Annotated

import typer

from kettle.cli.options import positive
from kettle.cli.output import show
from kettle.record.errors import missing_extra
from kettle.record.text import read_source

Host = Annotated[str, typer.Option(metavar="ADDRESS", help="There is no TLS: prefer a tunnel.")]
Port = Annotated[int, typer.Option(metavar="N", min=0, max=65535, help="0 takes a free one.")]
TokenFile = Annotated[
    Path | None,
    typer.Option(metavar="FILE", help="Without it, the token is KETTLE_TOKEN, or else a new one."),
]
Judges = Annotated[
    int | None,
    typer.Option(metavar="N", min=1, help="Candidates at once. By default, up to 8 a GPU."),
]
Queue = Annotated[int, typer.Option(metavar="N", min=0, help="Requests that may wait for a judge.")]
MaxTimeout = Annotated[
    float,
    typer.Option(
        "--max-timeout",
        metavar="SECONDS",
        callback=positive,
        help="The most that a client may ask.",
    ),
]
MaxMemory = Annotated[
    float | None,
    typer.Option(
        metavar="GB",
        callback=positive,
        help="A candidate's host memory, at most. By default, half of the machine's.",
    ),
]
Drain = Annotated[
    float,
    typer.Option(
        "--drain-timeout",
        metavar="SECONDS",
        callback=positive,
        help="How long requests in flight may go on after SIGTERM.",
    ),
]


def serve(
    host: Host = "127.0.0.1",
    port: Port = 8765,
    token_file: TokenFile = None,
    judges: Judges = None,
    queue: Queue = 64,
    max_timeout_s: MaxTimeout = 600,
    max_memory_gb: MaxMemory = None,
    drain_s: Drain = 600,
) -> None:
    """Lend this machine's judge over HTTP, for --remote."""
    for module in ("fastapi", "uvicorn", "prometheus_client"):
        if importlib.util.find_spec(module) is None:
            raise missing_extra(module, "serve")
    from kettle.judge.options import JudgeOptions
    from kettle.serve.http import server
    from kettle.serve.http.service import ServerLimits

    chosen = _chosen_token(token_file)
    token = chosen or secrets.token_hex(24)
    half_gb = round(JudgeOptions().memory_bytes / 2**30, 1)
    with server.listen(host, port) as listener:
        address, port = listener.getsockname()[:2]
        _announce(address, port, None if chosen else token)
        server.serve(
            listener,
            token,
            judges,
            ServerLimits(queue, max_timeout_s, max_memory_gb or half_gb, drain_s),
        )


def _chosen_token(file: Path | None) -> str | None:
    from kettle.executor.protocol import read_token
    from kettle.settings import TOKEN_VARIABLE, server_token

    if file:
        return read_token(read_source(file, "token file"), str(file))
    given = server_token()
    return read_token(given, TOKEN_VARIABLE) if given else None


def _announce(address: str, port: int, new_token: str | None) -> None:
    if new_token:
        show(
            f"The token is shown only now. On each client:\nexport KETTLE_TOKEN={new_token}",
            err=True,
        )
    if not ipaddress.ip_address(address).is_loopback:
        show("There is no TLS: whoever sees this traffic can run code as you.", err=True)
    show(f"Serving on http://{f'[{address}]' if ':' in address else address}:{port}")

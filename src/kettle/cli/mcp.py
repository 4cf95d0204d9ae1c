"""`kettle mcp`."""

import importlib.util
from pathlib import Path
from typing import Annotated

import typer

from kettle.cli import options as shared
from kettle.record.errors import missing_extra


def mcp(
    out: Annotated[
        Path, typer.Option(metavar="DIR", help="The folder for episodes and their pages.")
    ] = Path("runs"),
    remote: shared.RemoteOption = None,
    target: shared.TargetOption = "auto",
    precision: shared.PrecisionOption = "fp32",
    allow_pytorch: shared.AllowPytorchOption = False,
    allow_output_reuse: shared.AllowOutputReuseOption = False,
    allow_model_class: shared.AllowModelClassOption = False,
    sanitize: shared.SanitizeOption = False,
    timeout: shared.TimeoutOption = 120,
) -> None:
    """Give a coding agent the tools, as an MCP server on stdin and stdout."""
    if importlib.util.find_spec("mcp") is None:
        raise missing_extra("The MCP SDK", "mcp")
    import anyio

    from kettle.executor.choice import open_executor
    from kettle.judge.options import JudgeOptions
    from kettle.record.folder import RunFolder
    from kettle.serve.mcp.server import serve

    options = JudgeOptions(
        target=target,
        precision=precision,
        allow_pytorch=allow_pytorch,
        allow_output_reuse=allow_output_reuse,
        allow_model_class=allow_model_class,
        sanitize=sanitize,
        timeout_s=timeout,
    )
    # No shell stands between a client's configuration and this command to expand a tilde.
    folder = RunFolder(out.expanduser().absolute())
    anyio.run(serve, open_executor(1, remote), options, folder)

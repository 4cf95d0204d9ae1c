"""`kettle mcp`."""

import importlib.util
from pathlib import Path
from typing import Annotated

import typer

from kettle.cli import options as shared
from kettle.judge.options import JudgeOptions
from kettle.record.errors import missing_extra


@shared.judge_flags(*set(shared.USUAL_FLAGS) - {"seed"})
def mcp(
    options: JudgeOptions,
    out: Annotated[
        Path, typer.Option(metavar="DIR", help="The folder for episodes and their pages.")
    ] = Path("runs"),
    remote: shared.RemoteOption = None,
) -> None:
    """Give a coding agent the tools, as an MCP server on stdin and stdout."""
    if importlib.util.find_spec("mcp") is None:
        raise missing_extra("The MCP SDK", "mcp")
    import anyio

    from kettle.api.tuning import usual_jobs
    from kettle.executor.choice import open_executor
    from kettle.record.folder import RunFolder
    from kettle.serve.mcp.server import serve

    # No shell stands between a client's configuration and this command to expand a tilde.
    folder = RunFolder(out.expanduser().absolute())
    # A judge starts when it is first needed, and only tuning needs several.
    anyio.run(serve, open_executor(1 if remote else usual_jobs(options), remote), options, folder)

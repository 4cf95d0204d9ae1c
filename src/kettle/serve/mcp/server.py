"""The protocol's side of `kettle mcp`: requests, progress, and the end of the connection."""

import signal
import time
from typing import Any, NoReturn

import anyio
from mcp import MCPError, types
from mcp.server import Server, ServerRequestContext
from mcp.server.stdio import stdio_server

from kettle import __version__
from kettle.agent.json_values import whole_characters
from kettle.executor.base import Executor
from kettle.judge.options import JudgeOptions
from kettle.record.bench import ToolResult
from kettle.record.events import Ending
from kettle.record.folder import RunFolder
from kettle.serve.mcp.session import McpSession
from kettle.serve.mcp.tools import INSTRUCTIONS, LISTING

Context = ServerRequestContext[Any]

_PROGRESS_EVERY_S = 1.0
_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)


async def serve(executor: Executor, options: JudgeOptions, folder: RunFolder) -> None:
    """Serves until stdin ends or a signal comes. Meanwhile the SDK sends stray prints to stderr."""
    session = McpSession(executor, options, folder)
    server = _server(session)
    caught = None
    with anyio.open_signal_receiver(*_SIGNALS) as signals:
        async with stdio_server() as (incoming, outgoing):
            try:
                async with anyio.create_task_group() as group:

                    async def run() -> None:
                        await server.run(incoming, outgoing, server.create_initialization_options())
                        group.cancel_scope.cancel()

                    group.start_soon(run)
                    caught = await anext(signals)
                    group.cancel_scope.cancel()
            finally:
                # Episodes first: clients kill a server that takes a few seconds to leave.
                session.close(Ending.STOPPED, "The connection ended, with no submission.")
                executor.close()
            if caught:
                # The SDK's reader cannot be cancelled while stdin is open.
                signal.signal(caught, signal.SIG_DFL)
                signal.raise_signal(caught)


def _server(session: McpSession) -> Server[Any]:
    async def list_tools(*_request: object) -> types.ListToolsResult:
        return types.ListToolsResult(tools=list(LISTING.values()))

    async def call_tool(
        context: Context, params: types.CallToolRequestParams
    ) -> types.CallToolResult:
        if params.name not in LISTING:
            message = f"There is no such tool. The tools are {', '.join(LISTING)}."
            raise MCPError(types.INVALID_PARAMS, message)
        async with anyio.create_task_group() as group:
            group.start_soon(_report_progress, context, params.name)
            result = await session.call(params.name, params.arguments or {}, _agent_name(context))
            group.cancel_scope.cancel()
        text = types.TextContent(type="text", text=whole_characters(result.text))
        return types.CallToolResult(content=[text], is_error=_is_error(result))

    return Server(
        "kettle",
        version=__version__,
        instructions=INSTRUCTIONS,
        on_list_tools=list_tools,
        on_call_tool=call_tool,
    )


async def _report_progress(context: Context, name: str) -> NoReturn:
    """No total is known. The reports also keep a client's idle timer from running out."""
    start_s = time.monotonic()
    while True:
        await anyio.sleep(_PROGRESS_EVERY_S)
        elapsed_s = round(time.monotonic() - start_s, 1)
        await context.session.report_progress(elapsed_s, message=f"{name}: {elapsed_s:.0f} s")


def _agent_name(context: Context) -> str:
    client = context.session.client_params
    return f"mcp/{(client.client_info.name.strip()[:80] if client else '') or 'client'}"


def _is_error(result: ToolResult) -> bool:
    """Finding that a kernel is wrong is a tool's work done, and no error."""
    if result.verdict:
        return not result.verdict.status.is_judged
    return not result.passed and result.code is None

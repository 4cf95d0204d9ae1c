"""The tools as an MCP client is told about them, and the arguments that only MCP has."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, get_args

from mcp import types

from kettle.judge.bundle import read_bundled
from kettle.record.bench import Backend
from kettle.tools.registry import TOOLS, Option, Tool

LIST, READ = "list_problems", "read_problem"

INSTRUCTIONS = (
    "kettle builds, checks, profiles and times kernels that stand in for a PyTorch model. Call "
    f"{READ} first, with a name from {LIST} or the path of a problem file: it gives the rules and "
    "an example. Keep your kernel in one Python file, and pass its absolute path as kernel_path. "
    "Iterate with run_correctness and profile_kernel, then call submit_kernel."
)

_PROBLEM_HELP = (
    f"A name from {LIST}, or the absolute path of a Python file that defines Model, get_inputs "
    "and get_init_inputs."
)
PROBLEM = Option("problem", f"{_PROBLEM_HELP} By default, the one that was named last.", "")
BACKEND = Option(
    "backend",
    "The language of the rules and the example. By default cuda on a GPU, and else cpp.",
    "",
    get_args(Backend),
)
PATTERN = Option(
    "pattern",
    "A glob of names such as *attention*, or the absolute path of a folder of problems. By "
    "default, the whole built-in library.",
    "",
)
_PATH = Option("kernel_path", "In place of kernel_code: the absolute path of that file.", "")


class ArgumentError(Exception):
    """A wrong argument, which is no fault of the problem or the kernel."""


def _described(tool: Tool) -> types.Tool:
    properties = {PROBLEM.name: PROBLEM.schema, **tool.parameters["properties"]}
    if not tool.takes_code:
        return _tool(tool.name, tool.description, properties, read_only=True)
    # "One of two" stays out of the schema, as some models' APIs refuse oneOf at the top.
    description = f"{tool.description} Give kernel_path or kernel_code."
    return _tool(tool.name, description, {**properties, _PATH.name: _PATH.schema}, read_only=False)


def _tool(name: str, description: str, properties: dict[str, Any], read_only: bool) -> types.Tool:
    return types.Tool(
        name=name,
        description=description,
        input_schema={"type": "object", "properties": properties},
        annotations=types.ToolAnnotations(
            read_only_hint=read_only, destructive_hint=False, open_world_hint=False
        ),
    )


LISTING = {
    tool.name: tool
    for tool in (
        _tool(LIST, "List problems and what each computes.", {"pattern": PATTERN.schema}, True),
        _tool(
            READ,
            "Get a problem's task: the rules, an example, the reference, its inputs' shapes and "
            "the device. The other tools then work on this problem.",
            {"problem": PROBLEM.schema, "backend": BACKEND.schema},
            # A problem's file is run to find its inputs.
            read_only=False,
        ),
        *map(_described, TOOLS.values()),
    )
}


def require_known(name: str, arguments: Mapping[str, object]) -> None:
    """A misspelt `problem` would otherwise have a kernel judged against the wrong one."""
    known = LISTING[name].input_schema["properties"]
    if unknown := sorted(arguments.keys() - known.keys()):
        raise ArgumentError(f"There is no argument {unknown[0][:80]}. They are {', '.join(known)}.")


def text_of(option: Option, arguments: Mapping[str, object]) -> str:
    """Clients fill in arguments that they do not mean with empty text."""
    try:
        return "" if arguments.get(option.name) == "" else str(option.read(arguments))
    except ValueError as error:
        raise ArgumentError(str(error)) from None


def bench_arguments(tool: Tool, arguments: Mapping[str, object]) -> dict[str, object]:
    """With the file's text in place of its path, so that the record stands alone."""
    kept = {k: v for k, v in arguments.items() if k in tool.parameters["properties"] and v != ""}
    if not tool.takes_code:
        return kept
    path = text_of(_PATH, arguments)
    if bool(path) == (kept.get("kernel_code") is not None):
        raise ArgumentError("Give either kernel_path or kernel_code.")
    if not path:
        return kept
    path = os.path.abspath(os.path.expanduser(path)) if "\0" not in path else repr(path)
    if not os.path.isfile(path):
        raise ArgumentError(f"There is no file {path[:300]}: give kernel_path as an absolute path.")
    return {**kept, "kernel_code": read_bundled(Path(path))}

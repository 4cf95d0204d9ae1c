"""The tools as an MCP client is told about them, and the arguments that only MCP has."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, get_args

from mcp import types

from kettle.judge.bundle import read_bundled
from kettle.record.bench import Backend
from kettle.record.verdict import Clock, Precision
from kettle.tools.registry import CANDIDATE, EDIT, TOOLS, Option, Tool

LIST, READ = "list_problems", "read_problem"
TRIED, GET, COMPARE = "list_candidates", "get_candidate", "compare_kernels"

INSTRUCTIONS = (
    "kettle builds, checks, profiles and times kernels that stand in for a PyTorch model. Call "
    f"{READ} first, with a name from {LIST} or the path of a problem file: it gives the rules and "
    "an example. Keep your kernel in one Python file, and pass its absolute path as kernel_path. "
    "Iterate with run_correctness and profile_kernel, then call submit_kernel. "
    f"{TRIED} shows what earlier sessions tried, and {GET} gives the best of it."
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
PRECISION = Option(
    "precision", "For this call only. By default, the server's.", "", get_args(Precision)
)
WORKLOAD = Option("workload", "For this call only: one of the problem's. By default, all.", "")
CLOCK = Option(
    "clock",
    "What to go by: a call's whole latency, or its time on the GPU alone.",
    "",
    get_args(Clock),
)
SIDES = tuple(
    Option(name, "A candidate's name, or the absolute path of a file.", "") for name in "ab"
)
_TERMS = {each.name: each.schema for each in (PROBLEM, PRECISION, WORKLOAD)}
_RANKING = {**_TERMS, CLOCK.name: CLOCK.schema}
_PATH = Option("kernel_path", "In place of kernel_code: the absolute path of that file.", "")


class ArgumentError(Exception):
    """A wrong argument, which is no fault of the problem or the kernel."""


def _described(tool: Tool) -> types.Tool:
    if not tool.takes_code:
        return _tool(tool.name, tool.description, {PROBLEM.name: PROBLEM.schema}, read_only=True)
    properties = {**_TERMS, **tool.parameters_with_names["properties"]}
    if tool.name == EDIT:
        return _tool(EDIT, f"{tool.description} It writes no file.", properties, read_only=False)
    # "One of two" stays out of the schema, as some models' APIs refuse oneOf at the top.
    description = f"{tool.description} Give kernel_path, kernel_code or candidate."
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
            {**_TERMS, "backend": BACKEND.schema},
            # A problem's file is run to find its inputs.
            read_only=False,
        ),
        *map(_described, TOOLS.values()),
        _tool(
            TRIED,
            "List the fastest and the latest kernels that were tried on the problem, in this "
            "session or an earlier one, each with its name, its outcome and its note.",
            _RANKING,
            read_only=False,
        ),
        _tool(
            GET,
            "Get an earlier candidate's source and verdict. By default, the best so far.",
            {**_RANKING, CANDIDATE.name: CANDIDATE.schema},
            read_only=False,
        ),
        _tool(
            COMPARE,
            "Time two kernels in turns, and say which is faster, or that it is too close to call.",
            {**_RANKING, **{each.name: each.schema for each in SIDES}},
            read_only=False,
        ),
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
    known = tool.parameters_with_names["properties"]
    kept = {name: value for name, value in arguments.items() if name in known and value != ""}
    if tool.name == EDIT:
        return kept
    path = text_of(_PATH, arguments)
    if bool(path) + (kept.get("kernel_code") is not None) + bool(kept.get(CANDIDATE.name)) != 1:
        raise ArgumentError("Give either kernel_path or kernel_code, or the name of a candidate.")
    return {**kept, "kernel_code": read_kernel(path, _PATH.name)} if path else kept


def read_kernel(path: str, argument: str) -> str:
    path = os.path.abspath(os.path.expanduser(path)) if "\0" not in path else repr(path)
    if not os.path.isfile(path):
        raise ArgumentError(f"There is no file {path[:300]}: give {argument} as an absolute path.")
    return read_bundled(Path(path))

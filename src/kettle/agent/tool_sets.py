"""Which tools a model gets: a set that has a name, or any choice of them."""

from collections.abc import Sequence
from typing import Annotated

from pydantic import BeforeValidator

from kettle.record.events import TEXT, ToolSpec
from kettle.tools.registry import EDIT, TOOLS

SUBMIT = "submit_kernel"
SINGLE_TURN = "single-turn"

_NAMED = {
    "default": [name for name, tool in TOOLS.items() if tool.default],
    "all": [name for name, tool in TOOLS.items() if not tool.by_name_only],
    SINGLE_TURN: [SUBMIT],
    TEXT: [],
}


def name_tool_set(given: object) -> str:
    """One spelling for each set, from its name, or from tools in a list or with commas between.

    A choice of tools always has `submit_kernel`, as nothing is scored without it.
    """
    parts = given.split(",") if isinstance(given, str) else given
    if not isinstance(parts, Sequence) or not parts or not all(isinstance(p, str) for p in parts):
        raise ValueError("should be the name of a tool set, or a list of tools")
    names: set[str] = {part.strip().lower() for part in parts}
    if len(names) == 1 and names <= _NAMED.keys():
        return names.pop()
    if not names <= TOOLS.keys():
        raise ValueError(f"should be one of {', '.join(_NAMED)}, or some of {', '.join(TOOLS)}")
    chosen = [name for name in TOOLS if name in names or name == SUBMIT]
    return next((name for name in ("default", "all") if _NAMED[name] == chosen), ",".join(chosen))


ToolChoice = Annotated[str, BeforeValidator(name_tool_set)]


def tool_specs(tool_set: str) -> list[ToolSpec]:
    tools = [TOOLS[name] for name in _NAMED.get(tool_set, tool_set.split(","))]
    has_names = TOOLS[EDIT] in tools
    return [
        ToolSpec(
            name=tool.name,
            description=tool.description,
            parameters=tool.parameters_with_names if has_names else tool.parameters,
        )
        for tool in tools
    ]

"""Calls that name an earlier candidate or edit one, turned into calls that carry a whole file."""

import hashlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from kettle.record.bench import ToolResult
from kettle.record.text import MAX_SOURCE_BYTES, normalise
from kettle.record.units import format_bytes
from kettle.tools.registry import CANDIDATE, EDIT, TOOLS

_MAX_EDITS, _MAX_QUOTED = 100, 80
_SHAPE = f'edits must be a list of 1 to {_MAX_EDITS} objects, each with the texts "old" and "new".'


def candidate_name(code: str) -> str:
    """It follows from the text alone, so it means the same in every episode."""
    return f"k{hashlib.sha256(code.encode(errors='replace')).hexdigest()[:9]}"


@dataclass(frozen=True)
class KnownCandidates:
    find: Callable[[str], str | None]
    """The source that has a name."""
    latest: str | None
    """The source that an edit changes unless it names another."""

    def source(self, name: object) -> str:
        """Raises ValueError."""
        if (code := self.find(str(name).strip().lower())) is None:
            raise ValueError(f"No candidate is called {str(name)[:_MAX_QUOTED]}.")
        return code


NONE_KNOWN = KnownCandidates(lambda name: None, None)


def call_with_names(
    call: Callable[[str, Mapping[str, object]], ToolResult],
    tool: str,
    arguments: Mapping[str, object],
    known: KnownCandidates,
) -> ToolResult:
    """The reply ends with the name of the candidate that it is about."""
    try:
        whole = _with_source(tool, arguments, known)
    except ValueError as error:
        return ToolResult.of(tool, False, str(error))
    result = call("profile_kernel" if tool == EDIT else tool, whole)
    text = tool + result.text.removeprefix(result.tool)
    if result.code:
        text += f"\nThis candidate is called {candidate_name(result.code)}."
    return result.model_copy(update={"tool": tool, "text": text})


def _with_source(
    tool: str, arguments: Mapping[str, object], known: KnownCandidates
) -> Mapping[str, object]:
    name = arguments.get(CANDIDATE.name)
    if tool == EDIT:
        if (code := known.source(name) if name else known.latest) is None:
            raise ValueError("There is no candidate to edit yet: give profile_kernel a whole file.")
        return {**arguments, "kernel_code": edited(code, arguments.get("edits"))}
    if not (name and TOOLS[tool].takes_code):
        return arguments
    if arguments.get("kernel_code"):
        raise ValueError(f"Give either kernel_code or {CANDIDATE.name}.")
    return {**arguments, "kernel_code": known.source(name)}


def edited(code: str, edits: object) -> str:
    """Each edit sees those before it. Raises ValueError, with what would be right."""
    if not (isinstance(edits, list) and 1 <= len(edits) <= _MAX_EDITS):
        raise ValueError(_SHAPE)
    for number, edit in enumerate(edits, 1):
        match edit:
            case {"old": str(old), "new": str(new)} if old:
                old, new = normalise(old), normalise(new)
            case _:
                raise ValueError(_SHAPE)
        first = code.find(old)
        if first < 0 or first != code.rfind(old):
            fault = "is not in the file: copy it exactly, with its spaces"
            if first >= 0:
                lines = [code.count("\n", 0, at) + 1 for at in (first, code.rfind(old))]
                fault = "is at line {} and again at line {}: add text around it".format(*lines)
            quoted = repr(old[:_MAX_QUOTED])
            raise ValueError(f"The old text of edit {number}, {quoted}, {fault}. No edit was made.")
        if len(code := code.replace(old, new)) > MAX_SOURCE_BYTES:
            raise ValueError(f"The file would pass the limit of {format_bytes(MAX_SOURCE_BYTES)}.")
    return code

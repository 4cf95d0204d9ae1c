"""Arranges an episode's turns for its trace page."""

import difflib
import json
from dataclasses import dataclass
from itertools import zip_longest

from kettle.agent.json_values import object_or_none
from kettle.record.episode import Episode, Turn
from kettle.record.events import Result, ToolCall

# Comparing takes up to the square of the lines.
_MAX_DIFF_LINES = 3000
_DIFF_CLASSES = {"+": "added", "-": "removed", "@": "hunk"}


@dataclass(frozen=True)
class CodeDiff:
    """How a candidate differs from the one before it."""

    lines: list[tuple[str, str]]

    def count(self, style: str) -> int:
        return sum(line_style == style for line_style, _ in self.lines)


@dataclass(frozen=True)
class CallView:
    call: ToolCall
    event: Result | None
    """None where the episode stopped before the call was answered."""
    code: str | None
    other_arguments: str
    change: CodeDiff | None
    """None for the first candidate, for a very long one, and for a call with no candidate."""


def turn_views(episode: Episode) -> list[tuple[Turn, list[CallView]]]:
    views = []
    previous = episode.header.step.parent_code if episode.header.step else None
    for turn in episode.turns:
        calls = []
        for call, event in zip_longest(turn.reply.calls, turn.results):
            calls.append(_call_view(call, event, previous))
            previous = calls[-1].code or previous
        views.append((turn, calls))
    return views


def _call_view(call: ToolCall, event: Result | None, previous: str | None) -> CallView:
    arguments = object_or_none(call.arguments)
    code = None
    if arguments is None:
        others = call.arguments
    else:
        if isinstance(arguments.get("kernel_code"), str):
            code = arguments.pop("kernel_code")
        others = json.dumps(arguments, ensure_ascii=False) if arguments else ""
    # Diagnostics count lines in the candidate as it was judged.
    code = (event and event.result.code) or code
    change = code_diff(previous, code) if previous and code else None
    return CallView(call, event, code, others, change)


def code_diff(before: str, after: str) -> CodeDiff | None:
    if before == after:
        return CodeDiff([])
    old, new = before.rstrip().split("\n"), after.rstrip().split("\n")
    if max(len(old), len(new)) > _MAX_DIFF_LINES:
        return None
    lines = list(difflib.unified_diff(old, new, n=2, lineterm=""))[2:]
    return CodeDiff([(_DIFF_CLASSES.get(line[0], ""), line) for line in lines])

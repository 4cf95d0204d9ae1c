"""Decides what becomes of each tool call, and runs those that may run."""

import time
from collections.abc import Callable, Mapping
from typing import Protocol

from kettle.agent.json_values import parse_object
from kettle.agent.limits import left_in
from kettle.agent.tool_sets import SUBMIT
from kettle.record.bench import ToolResult
from kettle.record.episode import Episode
from kettle.record.events import TEXT, Handling, Result, Stop, ToolCall
from kettle.tools.editing import KnownCandidates, call_with_names, candidate_name
from kettle.tools.registry import EDIT


class Bench(Protocol):
    def call(self, name: str, arguments: Mapping[str, object]) -> ToolResult: ...


def answer(
    call: ToolCall, episode: Episode, bench: Bench, clock: Callable[[], float] = time.monotonic
) -> Result:
    if reason := _reason_to_skip(call, episode):
        return _not_run(call, Handling.SKIPPED, f"It was not run: {reason}.")
    names = [tool.name for tool in episode.header.prompt.tools] if episode.header.prompt else []
    if call.name not in names and not call.implied:
        instead = f"The tools are {', '.join(names)}." if names else "Reply with code alone."
        advice = f"There is no such tool. {instead}"
        return _not_run(call, Handling.REJECTED, advice)
    cut_off = episode.turns[-1].reply.stop is Stop.CUT_OFF
    try:
        # Models send nothing at all for a tool with no arguments.
        arguments = parse_object(call.arguments) if call.arguments.strip() or cut_off else {}
    except ValueError as error:
        cause = "your reply was cut off at its token limit" if cut_off else str(error)
        advice = f"The arguments are not a JSON object: {cause}. Send the call again."
        return _not_run(call, Handling.REJECTED, advice)
    start = clock()
    if EDIT in names:
        result = call_with_names(bench.call, call.name, arguments, _known_candidates(episode))
    else:
        result = bench.call(call.name, arguments)
    return Result(result=result, seconds=max(0.0, clock() - start))


def _known_candidates(episode: Episode) -> KnownCandidates:
    given = [episode.header.step.parent_code] if episode.header.step else []
    tried = [result.code for turn in episode.turns for _, result in turn.answered()]
    sources = [code for code in (*given, *tried) if code]
    return KnownCandidates(
        lambda name: next((code for code in sources if candidate_name(code) == name), None),
        sources[-1] if sources else None,
    )


def _reason_to_skip(call: ToolCall, episode: Episode) -> str | None:
    if episode.submission:
        return "a kernel has been submitted"
    if call.implied and call.name == SUBMIT and episode.header.tool_set == TEXT:
        return None
    if episode.turns[-1].reply.stop is Stop.REFUSED:
        return "the reply was a refusal"
    if call.name == SUBMIT:
        return None
    left = left_in(episode)
    if left.seconds == 0:
        return "the time is up"
    if left.tool_calls == 0:
        return f"no tool calls are left, except {SUBMIT}"
    return None


def _not_run(call: ToolCall, handling: Handling, reason: str) -> Result:
    name = call.name[:80] or "unnamed"
    result = ToolResult.of(name, False, reason)
    return Result(handling=handling, result=result)

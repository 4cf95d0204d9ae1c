"""Reading what a model wrote: its reasoning, its calls and its candidate."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from kettle.agent.json_values import object_or_none
from kettle.agent.providers.chat import read_message
from kettle.agent.replies import OPENS_REASONING, split_reasoning
from kettle.agent.tool_sets import SUBMIT
from kettle.judge.candidate import Candidate
from kettle.record.events import ModelReply

Message = dict[str, Any]
Completion = str | Mapping[str, Any] | Sequence[Mapping[str, Any]]

_REASONING_PARTS = ("thinking", "reasoning")


def opened_reasoning(prompt: object) -> str:
    """The tag with which a plain prompt leaves its completion inside a reasoning block."""
    last_line = prompt.rstrip().rpartition("\n")[2][-20:] if isinstance(prompt, str) else ""
    return found[0] if (found := re.search(rf"{OPENS_REASONING.pattern}\Z", last_line)) else ""


def as_message(given: object) -> Message:
    """An assistant's message, from text, a mapping or an SDK's object."""
    if isinstance(given, str):
        return {"role": "assistant", "content": given}
    if hasattr(given, "model_dump"):
        given = given.model_dump(exclude_none=True)
    if not isinstance(given, Mapping):
        raise TypeError(f"A reply is text or a chat message, not {type(given).__name__}.")
    message = {"role": "assistant", **given}
    if message["role"] != "assistant":
        raise ValueError(f"A reply's role is assistant, not {message['role']!r}.")
    return message


def read_reply(message: Message, turn: int, cut_off: bool = False) -> ModelReply:
    try:
        if isinstance(parts := message.get("content"), list):
            spoken = [part for part in parts if part.get("type") not in _REASONING_PARTS]
            message = {**message, "content": spoken}
        calls = [_named(call) for call in message.get("tool_calls") or []]
        reply = read_message({**message, "tool_calls": calls}, turn, "length" if cut_off else None)
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        form = '{"content": TEXT, "tool_calls": [{"function": {"name": ..., "arguments": ...}}]}'
        raise ValueError(f"A reply has the form {form}, and this has not: {error!r}.") from None
    inline, text = split_reasoning(reply.text)
    reasoning = "\n\n".join(filter(None, (reply.reasoning or message.get("thinking"), inline)))
    return reply.model_copy(update={"text": text, "reasoning": reasoning, "native": []})


def _named(call: Mapping[str, Any]) -> Message:
    """A trainer's parser passes on whatever JSON the model wrote, and that must not end a run."""
    function = call.get("function", call)
    function = function if isinstance(function, Mapping) else {}
    return {**call, "function": {**function, "name": str(function.get("name") or "")}}


def candidate_in(completion: Completion) -> Candidate:
    """The first submission, or else the code in the answer of the last reply."""
    messages = [completion] if isinstance(completion, str | Mapping) else completion
    replies = [
        read_reply(as_message(each), 1)
        for each in messages
        if not isinstance(each, Mapping) or each.get("role", "assistant") == "assistant"
    ]
    for call in (call for reply in replies for call in reply.calls if call.name == SUBMIT):
        code = (object_or_none(call.arguments) or {}).get("kernel_code")
        if isinstance(code, str) and code.strip():
            return Candidate.from_text(code)
    return Candidate.from_text(replies[-1].text if replies else "")

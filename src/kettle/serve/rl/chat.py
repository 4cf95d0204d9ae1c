"""An episode as chat messages."""

import json
from collections.abc import Iterator
from typing import Literal

from kettle.agent.json_values import object_or_none
from kettle.record.episode import Turn
from kettle.record.events import ModelReply, ToolCall
from kettle.serve.rl.answers import Message

ArgumentForm = Literal["object", "string"]


def assistant_message(reply: ModelReply, form: ArgumentForm) -> Message:
    message: Message = {"role": "assistant", "content": reply.text}
    if reply.reasoning:
        message["reasoning_content"] = reply.reasoning
    if calls := [_tool_call(call, form) for call in reply.calls if not call.implied]:
        message["tool_calls"] = calls
    return message


def feedback(turn: Turn) -> Iterator[Message]:
    """What follows a reply."""
    for call, result in turn.tool_replies():
        yield {"role": "tool", "tool_call_id": call.id, "name": result.tool, "content": result.text}
    if turn.user_text:
        yield {"role": "user", "content": turn.user_text}


def _tool_call(call: ToolCall, form: ArgumentForm) -> Message:
    """Chat templates take the arguments as an object, and OpenAI's API as a string."""
    arguments = object_or_none(call.arguments) or {}
    function = {
        "name": call.name or "unnamed",
        "arguments": arguments if form == "object" else json.dumps(arguments),
    }
    return {"id": call.id, "type": "function", "function": function}

"""`anthropic/`: the Messages API."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from kettle.agent.json_values import object_or_none, whole_characters
from kettle.agent.providers.base import ModelCall, output_limit
from kettle.agent.providers.http_provider import HttpProvider
from kettle.agent.providers.transport import Api
from kettle.record.episode import Episode, Turn
from kettle.record.errors import usage_error
from kettle.record.events import ModelReply, Stop, Tokens, ToolCall

_CACHE = {"cache_control": {"type": "ephemeral"}}
_THINKING = ("thinking", "redacted_thinking")
_STOPS = {
    "max_tokens": Stop.CUT_OFF,
    "model_context_window_exceeded": Stop.CUT_OFF,
    "refusal": Stop.REFUSED,
}
# Claude 4.5 and earlier think only within a budget of tokens, which 4.7 and later refuse.
_NEEDS_A_BUDGET = re.compile(r"claude-(3|[a-z]+-4(?![-.][6-9]))")
_BUDGETS = {"low": 2048, "medium": 8192, "high": 16_384, "xhigh": 24_000, "max": 48_000}
_MIN_BUDGET = 1024


class _MessageStream:
    """Joins a stream's events.

    The SDK's own accumulator raises on malformed arguments and completes cut ones, and both are
    the model's doing, which the record has to show as it was.
    """

    def __init__(self) -> None:
        self.ended = False
        self._message: dict[str, Any] = {}
        self._usage: dict[str, Any] = {}
        self._blocks: dict[int, dict[str, Any]] = {}
        self._pieces: defaultdict[tuple[int, str], list[str]] = defaultdict(list)

    def add(self, event: dict[str, Any]) -> None:
        match event.get("type"):
            case "message_start":
                self._message = event["message"]
                self._usage = self._message.get("usage") or {}
            case "content_block_start":
                self._blocks[event["index"]] = event["content_block"]
            case "content_block_delta":
                for key in event["delta"].keys() & {
                    "text",
                    "thinking",
                    "signature",
                    "partial_json",
                }:
                    self._pieces[event["index"], key].append(event["delta"][key])
            case "message_delta":
                self._message["stop_reason"] = event["delta"].get("stop_reason")
                usage = event.get("usage") or {}
                self._usage |= {key: count for key, count in usage.items() if count is not None}
            case "message_stop":
                self.ended = True

    def body(self) -> dict[str, Any] | None:
        if not self.ended:
            return None
        for (index, key), pieces in self._pieces.items():
            self._blocks[index][key] = (self._blocks[index].get(key) or "") + "".join(pieces)
        return self._message | {"content": list(self._blocks.values()), "usage": self._usage}


class MessagesProvider(HttpProvider):
    protocol = "Messages"
    reader = _MessageStream
    api = Api("anthropic", "AsyncAnthropic", "messages", {"messages": [], "max_tokens": 1})

    def _request(self, episode: Episode, call: ModelCall) -> dict[str, Any]:
        prompt = episode.prompt
        messages = [{"role": "user", "content": [_text_block(prompt.user)]}]
        for turn in call.shown(episode):
            # A thinking block's signature holds only after the very messages that it followed.
            messages += _messages(turn, with_thinking=not call.dropped_turns)
        tools = [
            {"name": tool.name, "description": tool.description, "input_schema": tool.parameters}
            for tool in prompt.tools
        ]
        return {
            "max_tokens": call.max_output_tokens,
            # One cache mark for what all episodes share, and one that moves with the turns.
            "system": [_text_block(prompt.system) | _CACHE] if prompt.system else None,
            "messages": [*messages[:-1], _marked(messages[-1])],
            "tools": tools or None,
            **self._thinking(call.max_output_tokens),
        }

    def _thinking(self, max_tokens: int | None) -> dict[str, Any]:
        if not (effort := self.agent.reasoning_effort):
            return {}
        if not _NEEDS_A_BUDGET.search(self.model):
            thinking = {"type": "adaptive", "display": "summarized"}
            return {"thinking": thinking, "output_config": {"effort": effort}}
        # Thinking counts against the reply's limit, and must leave room for the kernel.
        budget = min(_BUDGETS[effort], (max_tokens or 0) * 3 // 4)
        enabled = {"thinking": {"type": "enabled", "budget_tokens": budget}}
        return enabled if budget >= _MIN_BUDGET else {}

    def _check_usage(self) -> None:
        effort = self.agent.reasoning_effort
        if not effort or not _NEEDS_A_BUDGET.search(self.model):
            return
        if effort not in _BUDGETS:
            message = f"{self.model} has no effort {effort!r}; use one of {', '.join(_BUDGETS)}."
            raise usage_error(message)
        if not self._thinking(output_limit(self.agent)):
            message = f"{self.model} cannot think in so few output tokens; allow 1,366 or more."
            raise usage_error(message)

    def _read(self, body: dict[str, Any], turn: int) -> ModelReply:
        blocks, calls = body["content"], []
        for block in blocks:
            written = whole_characters(block.pop("partial_json", ""))
            if block["type"] == "tool_use":
                arguments = written or (json.dumps(block["input"]) if block.get("input") else "")
                block["input"] = object_or_none(arguments) or {}
                calls.append(ToolCall(id=block["id"], name=block["name"], arguments=arguments))
        return ModelReply(
            text="\n\n".join(b["text"] for b in blocks if b["type"] == "text"),
            reasoning="\n\n".join(b["thinking"] for b in blocks if b["type"] == "thinking"),
            calls=calls,
            stop=_STOPS.get(body.get("stop_reason") or "", Stop.DONE),
            tokens=_tokens(body.get("usage") or {}),
            served_model=body.get("model"),
            native=blocks,
        )


def _messages(turn: Turn, with_thinking: bool) -> Iterator[dict[str, Any]]:
    # The API refuses blank text, and a message that ends in thinking, as a cut one may.
    blocks = [b for b in turn.reply.native if b["type"] != "text" or b["text"].strip()]
    blocks = [block for block in blocks if with_thinking or block["type"] not in _THINKING]
    while blocks and blocks[-1]["type"] in _THINKING:
        blocks.pop()
    if blocks:
        yield {"role": "assistant", "content": blocks}
    answers = [
        {"type": "tool_result", "tool_use_id": call.id, "content": result.text}
        for call, result in turn.tool_replies()
    ]
    said = [_text_block(turn.user_text)] if turn.user_text else []
    yield {"role": "user", "content": answers + said}


def _text_block(text: str) -> dict[str, Any]:
    return {"type": "text", "text": text}


def _marked(message: dict[str, Any]) -> dict[str, Any]:
    *blocks, last = message["content"]
    return message | {"content": [*blocks, last | _CACHE]}


def _tokens(usage: dict[str, Any]) -> Tokens | None:
    written = usage.get("output_tokens") or 0
    thinking = min((usage.get("output_tokens_details") or {}).get("thinking_tokens") or 0, written)
    cache_write = usage.get("cache_creation_input_tokens") or 0
    tokens = Tokens(
        input=(usage.get("input_tokens") or 0) + cache_write,
        cached=usage.get("cache_read_input_tokens") or 0,
        output=written - thinking,
        reasoning=thinking,
        cache_write=cache_write,
    )
    return tokens if tokens.total else None

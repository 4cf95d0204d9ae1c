"""`chat/`: any server that speaks Chat Completions."""

import json
from collections.abc import Iterator
from typing import Any

from kettle.agent.json_values import object_or_none
from kettle.agent.providers.base import ModelCall, ProviderFault
from kettle.agent.providers.chat_stream import ChatStream
from kettle.agent.providers.endpoint import OPENAI
from kettle.agent.providers.http_provider import HttpProvider
from kettle.agent.providers.transport import Api
from kettle.agent.providers.usage import split_tokens
from kettle.record.episode import Episode, Turn
from kettle.record.events import FaultKind, ModelReply, Prompt, Stop, ToolCall

_STOPS = {"length": Stop.CUT_OFF, "content_filter": Stop.REFUSED}
_SERVER_GAVE_UP = ("error", "abort", "insufficient_system_resource")


class ChatProvider(HttpProvider):
    protocol = "Chat Completions"
    reader = ChatStream
    api = Api("openai", "AsyncOpenAI", "chat.completions", {"messages": []})

    def _request(self, episode: Episode, call: ModelCall) -> dict[str, Any]:
        turns = [message for turn in call.shown(episode) for message in _messages(turn)]
        # OpenAI's reasoning models refuse the older name, and many servers know no other.
        is_openai = (self.agent.base_url or "").startswith(OPENAI.url)
        return {
            "messages": [*opening(episode.prompt), *turns],
            "tools": tool_schemas(episode.prompt) or None,
            "reasoning_effort": self.agent.reasoning_effort or None,
            "max_completion_tokens" if is_openai else "max_tokens": call.max_output_tokens,
            "stream_options": {"include_usage": True},
        }

    def _read(self, body: dict[str, Any], turn: int) -> ModelReply:
        choice = body["choices"][0]
        message, finish = choice["message"], choice.get("finish_reason")
        if finish in _SERVER_GAVE_UP:
            raise ProviderFault(FaultKind.SERVER, f"The server ended the reply with {finish!r}")
        tokens = split_tokens(body.get("usage"), "prompt_tokens", "completion_tokens")
        served = {"tokens": tokens, "served_model": body.get("model")}
        return ModelReply.model_validate(dict(read_message(message, turn, finish)) | served)


def opening(prompt: Prompt) -> list[dict[str, Any]]:
    texts = {"system": prompt.system, "user": prompt.user}
    return [{"role": role, "content": text} for role, text in texts.items() if text]


def tool_schemas(prompt: Prompt) -> list[dict[str, Any]]:
    return [{"type": "function", "function": tool.model_dump()} for tool in prompt.tools]


def read_message(message: dict[str, Any], turn: int, finish: str | None = None) -> ModelReply:
    """An assistant's message as a reply, without tokens or cost."""
    return ModelReply(
        text=_text(message.get("content") or message.get("refusal")),
        reasoning=_text(message.get("reasoning_content") or message.get("reasoning")),
        calls=[
            _call(call, f"call_{turn}_{index}")
            for index, call in enumerate(message.get("tool_calls") or [], start=1)
        ],
        stop=Stop.REFUSED if message.get("refusal") else _STOPS.get(finish or "", Stop.DONE),
        native=[message],
    )


def _text(content: Any) -> str:
    if isinstance(content, list):
        return "".join(part.get("text") or "" for part in content)
    return content if isinstance(content, str) else ""


def _call(call: dict[str, Any], spare_id: str) -> ToolCall:
    """Some servers leave out the id, or give the arguments already parsed."""
    function = call["function"]
    arguments = function.get("arguments") or ""
    return ToolCall(
        id=str(call.get("id") or spare_id),
        name=function.get("name") or "",
        arguments=arguments if isinstance(arguments, str) else json.dumps(arguments),
    )


def _messages(turn: Turn) -> Iterator[dict[str, Any]]:
    yield _assistant_message(turn.reply)
    for call, result in turn.tool_replies():
        yield {"role": "tool", "tool_call_id": call.id, "content": result.text}
    if turn.user_text:
        yield {"role": "user", "content": turn.user_text}


def _assistant_message(reply: ModelReply) -> dict[str, Any]:
    """The server's own message, mended only where servers refuse what they wrote themselves."""
    message = {"role": "assistant", **next(iter(reply.native), {"content": reply.text})}
    if native_calls := message.pop("tool_calls", None):
        pairs = zip(native_calls, reply.calls, strict=True)
        message["tool_calls"] = [_mended(native, call) for native, call in pairs]
    elif message.get("content") is None:
        message["content"] = ""
    return message


def _mended(native: dict[str, Any], call: ToolCall) -> dict[str, Any]:
    # Chat templates parse the arguments of earlier calls, and one failure would end the episode.
    parsed = object_or_none(call.arguments)
    arguments = call.arguments if _is_strict_json(call.arguments) else json.dumps(parsed or {})
    function = {**native["function"], "name": call.name or "unnamed", "arguments": arguments}
    return {"type": "function", **native, "id": call.id, "function": function}


def _is_strict_json(arguments: str) -> bool:
    try:
        return isinstance(json.loads(arguments), dict)
    except (ValueError, RecursionError):
        return False

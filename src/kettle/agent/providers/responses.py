"""`openai/`: the Responses API."""

from collections.abc import Iterator
from typing import Any

from kettle.agent.providers.base import ModelCall, ProviderFault
from kettle.agent.providers.http_provider import HttpProvider
from kettle.agent.providers.transport import Api
from kettle.agent.providers.usage import split_tokens
from kettle.record.episode import Episode, Turn
from kettle.record.events import FaultKind, ModelReply, Stop, ToolCall


class _ResponseStream:
    """Its last event holds the whole response."""

    def __init__(self) -> None:
        self._response: dict[str, Any] | None = None

    @property
    def ended(self) -> bool:
        return self._response is not None

    def add(self, event: dict[str, Any]) -> None:
        if event.get("type") in ("response.completed", "response.incomplete", "response.failed"):
            self._response = event["response"]

    def body(self) -> dict[str, Any] | None:
        return self._response


class ResponsesProvider(HttpProvider):
    protocol = "Responses"
    reader = _ResponseStream
    api = Api("openai", "AsyncOpenAI", "responses", {"input": []})

    def _request(self, episode: Episode, call: ModelCall) -> dict[str, Any]:
        prompt, effort = episode.prompt, self.agent.reasoning_effort
        items = [item for turn in call.shown(episode) for item in _items(turn)]
        tools = [
            {"type": "function", "strict": False, **each.model_dump()} for each in prompt.tools
        ]
        return {
            "instructions": prompt.system or None,
            "input": [{"role": "user", "content": prompt.user}, *items],
            "tools": tools or None,
            # The log is the only state, so reasoning has to travel inside the requests.
            "store": False,
            "include": ["reasoning.encrypted_content"],
            "reasoning": {"effort": effort, "summary": "auto"} if effort else None,
            "max_output_tokens": call.max_output_tokens,
        }

    def _read(self, body: dict[str, Any], turn: int) -> ModelReply:
        if body.get("status") not in ("completed", "incomplete", None):
            raise ProviderFault(FaultKind.SERVER, f"The response's status is {body['status']}")
        output = body["output"]
        said = _parts(output, "message", "content")
        thought = _parts(output, "reasoning", "content") or _parts(output, "reasoning", "summary")
        tokens = split_tokens(body.get("usage"), "input_tokens", "output_tokens")
        return ModelReply(
            text="\n\n".join(part.get("text") or part.get("refusal") or "" for part in said),
            reasoning="\n\n".join(part["text"] for part in thought),
            calls=[
                ToolCall(id=item["call_id"], name=item["name"], arguments=item["arguments"])
                for item in output
                if item["type"] == "function_call"
            ],
            stop=_stop(body, said),
            tokens=tokens,
            served_model=body.get("model"),
            native=output,
        )


def _items(turn: Turn) -> Iterator[dict[str, Any]]:
    items = list(turn.reply.native)
    # The API refuses reasoning that nothing follows, as in a reply that was cut off.
    while items and items[-1]["type"] == "reasoning":
        items.pop()
    yield from items
    for call, result in turn.tool_replies():
        yield {"type": "function_call_output", "call_id": call.id, "output": result.text}
    if turn.user_text:
        yield {"role": "user", "content": turn.user_text}


def _parts(output: list[dict[str, Any]], kind: str, key: str) -> list[dict[str, Any]]:
    return [part for item in output if item["type"] == kind for part in item.get(key) or []]


def _stop(body: dict[str, Any], said: list[dict[str, Any]]) -> Stop:
    filtered = (body.get("incomplete_details") or {}).get("reason") == "content_filter"
    if filtered or any(part.get("type") == "refusal" for part in said):
        return Stop.REFUSED
    return Stop.CUT_OFF if body.get("status") == "incomplete" else Stop.DONE

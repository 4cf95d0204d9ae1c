"""Joins the chunks of a Chat Completions stream, with whatever a server adds to them."""

from itertools import groupby
from typing import Any

from kettle.agent.providers.transport import DONE

_IN_PIECES = {
    "content",
    "reasoning",
    "reasoning_content",
    "refusal",
    "arguments",
    "text",
    "summary",
}
_REASONING_BLOCKS = ("reasoning.text", "reasoning.summary")


class _Pieces(list[Any]):
    """A text that is joined once, at the end. Content may have typed parts among its pieces."""


class ChatStream:
    def __init__(self) -> None:
        self.ended = False
        self._begun = False
        self._facts: dict[str, Any] = {}
        self._finish: str | None = None
        self._message: dict[str, Any] = {"role": "assistant", "content": None}
        self._calls: list[dict[str, Any]] = []
        self._open_calls: dict[int | None, dict[str, Any]] = {}

    def add(self, event: dict[str, Any]) -> None:
        self.ended = self.ended or event is DONE
        self._facts |= {key: event[key] for key in ("model", "usage") if event.get(key)}
        for choice in event.get("choices") or []:
            if not choice.get("index"):
                self._begun = True
                self._finish = choice.get("finish_reason") or self._finish
                delta = choice.get("delta") or {}
                for call in delta.pop("tool_calls", None) or []:
                    _add_delta(self._call_for(call), call)
                _add_delta(self._message, delta)

    def body(self) -> dict[str, Any] | None:
        if not (self._finish or (self._begun and self.ended)):
            return None
        message = self._message | ({"tool_calls": self._calls} if self._calls else {})
        choice = {"message": _joined(message), "finish_reason": self._finish}
        return self._facts | {"choices": [choice]}

    def _call_for(self, delta: dict[str, Any]) -> dict[str, Any]:
        """Gemini gives its calls no index, or all the same one. There a name opens the next."""
        index = delta.pop("index", None)
        call, given_id = self._open_calls.get(index), delta.get("id")
        if call and (delta.get("function") or {}).get("name"):
            is_next = given_id != call.get("id", given_id) if given_id else index is None
            call = None if is_next else call
        if call is None:
            self._calls.append(call := {})
            self._open_calls[index] = call
        return call


def _add_delta(whole: dict[str, Any], delta: dict[str, Any]) -> None:
    for key, value in delta.items():
        if value is None:
            continue
        if key in _IN_PIECES and (isinstance(value, str) or key == "content"):
            if not isinstance(whole.get(key), _Pieces):
                whole[key] = _Pieces()
            whole[key] += value if isinstance(value, list) else [value]
        elif isinstance(value, dict):
            _add_delta(whole.setdefault(key, {}), value)
        elif isinstance(value, list):
            _add_items(whole.setdefault(key, []), value)
        elif value != "":
            whole[key] = value


def _add_items(items: list[Any], added: list[Any]) -> None:
    """OpenRouter sends each block of signed reasoning in many items, which must go back as one."""
    for item in added:
        if not (isinstance(item, dict) and item.get("type") in _REASONING_BLOCKS):
            items.append(item)
            continue
        if not (items and all(items[-1].get(key) == item.get(key) for key in ("type", "index"))):
            items.append({})
        _add_delta(items[-1], item)


def _joined(value: Any) -> Any:
    if isinstance(value, _Pieces):
        if all(isinstance(piece, str) for piece in value):
            return "".join(value)
        parts: list[Any] = []
        for is_text, run in groupby(filter(None, value), lambda piece: isinstance(piece, str)):
            pieces = list(run)
            parts += [{"type": "text", "text": "".join(pieces)}] if is_text else pieces
        return parts
    if isinstance(value, dict):
        return {key: _joined(each) for key, each in value.items()}
    return [_joined(each) for each in value] if isinstance(value, list) else value

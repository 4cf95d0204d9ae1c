"""JSON as models and servers really write it."""

import json
import math
from collections.abc import Callable
from typing import Any

_MAX_DEPTH = 64


def parse_object(text: str | bytes) -> dict[str, Any]:
    """Raises ValueError unless the text is a JSON object that can be stored and sent again."""
    try:
        # Not strict: a raw line break in a string has only one meaning, and models write them.
        value = json.loads(text, strict=False, parse_constant=_finite, parse_float=_finite)
    except RecursionError:
        raise ValueError("it is nested too deeply") from None
    if not isinstance(value, dict):
        raise ValueError("it is JSON of another kind")
    _check_depth(value, _MAX_DEPTH)
    return value


def object_or_none(text: str) -> dict[str, Any] | None:
    try:
        return parse_object(text)
    except ValueError:
        return None


def map_strings(value: Any, change: Callable[[str], str]) -> Any:
    if type(value) is str:
        return change(value)
    if isinstance(value, dict):
        return {change(key): map_strings(item, change) for key, item in value.items()}
    if isinstance(value, list):
        return [map_strings(item, change) for item in value]
    return value


def merged(base: dict[str, Any], extra: dict[str, Any]) -> dict[str, Any]:
    """`extra` wins, and objects that both have are merged in turn."""
    both = [
        key for key in extra if isinstance(extra[key], dict) and isinstance(base.get(key), dict)
    ]
    return base | extra | {key: merged(base[key], extra[key]) for key in both}


def sendable(value: Any) -> Any:
    """Replaces lone surrogates, which UTF-8 cannot carry."""
    return map_strings(value, whole_characters)


def whole_characters(text: str) -> str:
    if text.isascii():
        return text
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def _finite(text: str) -> float | None:
    number = float(text)
    return number if math.isfinite(number) else None


def _check_depth(value: Any, levels_left: int) -> None:
    if not isinstance(value, dict | list):
        return
    if levels_left == 0:
        raise ValueError("it is nested too deeply")
    for item in value.values() if isinstance(value, dict) else value:
        _check_depth(item, levels_left - 1)

"""Token counts as Responses and Chat Completions servers report them."""

from typing import Any

from kettle.record.events import Tokens


def split_tokens(usage: Any, read: str, written: str) -> Tokens | None:
    """`read` and `written` name the two totals, which include cached and reasoning tokens."""
    if not usage or not (usage.get(read) or usage.get(written)):
        return None
    read_total, written_total = usage.get(read) or 0, usage.get(written) or 0
    read_parts = usage.get(f"{read}_details") or {}
    cached = min(read_parts.get("cached_tokens") or 0, read_total)
    named = (usage.get(f"{written}_details") or {}).get("reasoning_tokens") or 0
    # Gemini and xAI count reasoning beside the output, and only the grand total shows it.
    beside = max(0, (usage.get("total_tokens") or 0) - read_total - written_total)
    reasoning = max(named, beside)
    return Tokens(
        input=read_total - cached,
        cached=cached,
        output=max(0, written_total + beside - reasoning),
        reasoning=reasoning,
        cache_write=min(read_parts.get("cache_write_tokens") or 0, read_total - cached),
    )

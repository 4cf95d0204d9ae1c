"""Short names for launches, which keep the part that tells them apart."""

import re
from collections import defaultdict
from collections.abc import Iterable
from itertools import zip_longest

from kettle.tools.profile_reply import short_name

_WORD = re.compile(r"[A-Za-z0-9_]+")
_PIECE = re.compile(r"[A-Za-z0-9]+")
_MAX_ADDED, _MAX_WORD_CHARS = 3, 32


def launch_names(signatures: Iterable[str]) -> dict[str, str]:
    """By signature. Where two short names are alike, each gains the first word that differs."""
    added: dict[str, list[str]] = {signature: [] for signature in signatures}
    short = {signature: short_name(signature) for signature in added}
    for _ in range(_MAX_ADDED):
        alike = defaultdict(list)
        for signature, words in added.items():
            alike[short[signature], *words].append(signature)
        for group in alike.values():
            for signature, word in zip(group, _first_difference(group), strict=False):
                added[signature].append(word[-_MAX_WORD_CHARS:])
    return {
        signature: f"{short[signature]} [{', '.join(filter(None, words))}]".removesuffix(" []")
        for signature, words in added.items()
    }


def _first_difference(signatures: list[str]) -> tuple[str, ...]:
    """A library's kernel has one long name with no brackets, which is cut at its underscores."""
    pattern = _WORD if any("<" in each or "(" in each for each in signatures) else _PIECE
    columns = zip_longest(*map(pattern.findall, signatures), fillvalue="")
    return next((column for column in columns if len(set(column)) > 1), ())

"""Sharing one budget among the searches for a model's problems."""

import math
from collections.abc import Sequence

from kettle.search.result import SearchResult
from kettle.search.settings import SearchSettings


def share_of(
    whole: SearchSettings, done: Sequence[SearchResult], gains_us: Sequence[float]
) -> SearchSettings | None:
    """For the first of the problems that still wait, by the time that each could win.

    What the earlier searches did not use is shared out again. None if nothing is left for it.
    """
    share = gains_us[0] / sum(gains_us) if any(gains_us) else 1 / len(gains_us)
    parts: dict[str, float] = {}
    for name, most in (
        ("evaluations", whole.most_evaluations),
        ("seconds", whole.seconds),
        ("cost_usd", whole.cost_usd),
    ):
        if most:
            part = share * (most - sum(getattr(each, name) or 0 for each in done))
            parts[name] = math.ceil(part) if name == "evaluations" else part
    return whole.model_copy(update=parts) if min(parts.values()) > 0 else None

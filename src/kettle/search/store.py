"""A search's folder: its episodes, and the little that they do not say."""

import hashlib
import json
from collections.abc import Iterable
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ValidationError

from kettle.record.episode import Episode
from kettle.record.errors import usage_error
from kettle.record.events import Tokens
from kettle.record.folder import RunFolder
from kettle.record.log import lacks_a_whole_line, read_episode
from kettle.record.replacing import replace_file
from kettle.record.verdict import Clock


class SearchState(BaseModel):
    format: Literal[1] = 1
    seed: int
    """All inputs follow from it, so no prompt, reply or page shows it."""
    terms: dict[str, str]
    """A digest of each thing that the times depend on."""
    clock: Clock = "latency"
    seconds: float = 0.0
    """How long it has run, over all of its starts."""

    def save(self, folder: RunFolder, durable: bool = False) -> None:
        replace_file(_path(folder), self.model_dump_json().encode(), durable)


def read_state(folder: RunFolder) -> SearchState | None:
    """None where the folder holds no search."""
    try:
        return SearchState.model_validate_json(_path(folder).read_bytes())
    except FileNotFoundError:
        return None
    except ValidationError:
        raise usage_error(f"{_path(folder)} is damaged; restore it, or change --out.") from None


def open_state(folder: RunFolder, terms: dict[str, object], clock: Clock, seed: int) -> SearchState:
    """Raises StatusError where the folder holds something else. `seed` is for a new search."""
    digests = {
        name: hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]
        for name, value in (terms | {"clock": clock}).items()
    }
    if (state := read_state(folder)) is None:
        if folder.logs():
            raise usage_error(f"{folder.root} holds another kind of run; change --out.")
        if path := next(filter(Path.exists, (folder.best_kernel, folder.search_result)), None):
            raise usage_error(f"A search would write over {path}; move it away, or change --out.")
        (state := SearchState(seed=seed, terms=digests, clock=clock)).save(folder, durable=True)
    if changed := [name for name, stored in state.terms.items() if digests.get(name) != stored]:
        raise usage_error(
            f"The search in {folder.root} had another {' and '.join(changed)}, so its times do not "
            "compare; change it back, or start afresh with another --out."
        )
    return state


def read_steps(folder: RunFolder) -> list[Episode]:
    """In the order of their start. Raises LogError for a damaged log."""
    episodes = [read_episode(path) for path in folder.logs() if not lacks_a_whole_line(path)]
    numbered = {each.header.step.number: each for each in episodes if each.header.step}
    return [numbered[number] for number in sorted(numbered)]


def spent_on(episodes: Iterable[Episode]) -> tuple[Tokens | None, float | None]:
    """The cost is None unless every reply has a price."""
    paid = [each for each in episodes if each.turns and not each.header.agent.replay]
    counts = [tokens for each in paid if (tokens := each.tokens)]
    costs = [cost_usd for each in paid if (cost_usd := each.cost_usd) is not None]
    return (
        sum(counts, Tokens()) if counts else None,
        sum(costs) if costs and len(costs) == len(paid) else None,
    )


def _path(folder: RunFolder) -> Path:
    return folder.root / "search.json"

"""A search's folder: its episodes, and the little that they do not say."""

import hashlib
import json
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ValidationError

from kettle.record.episode import Episode
from kettle.record.errors import usage_error
from kettle.record.folder import RunFolder
from kettle.record.log import lacks_a_whole_line, read_episode
from kettle.record.replacing import replace_file


class SearchState(BaseModel):
    format: Literal[1] = 1
    seed: int
    """All inputs follow from it, so no prompt, reply or page shows it."""
    terms: dict[str, str]
    """A digest of each thing that the times depend on."""
    seconds: float = 0.0
    """How long it has run, over all of its starts."""

    def save(self, folder: RunFolder, durable: bool = False) -> None:
        replace_file(_path(folder), self.model_dump_json().encode(), durable)


def open_state(folder: RunFolder, terms: dict[str, object], seed: int) -> SearchState:
    """Raises StatusError where the folder holds something else. `seed` is for a new search."""
    digests = {
        name: hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]
        for name, value in terms.items()
    }
    try:
        state = SearchState.model_validate_json(_path(folder).read_bytes())
    except FileNotFoundError:
        if folder.logs():
            raise usage_error(f"{folder.root} holds another kind of run; change --out.") from None
        (state := SearchState(seed=seed, terms=digests)).save(folder, durable=True)
    except ValidationError:
        raise usage_error(f"{_path(folder)} is damaged; restore it, or change --out.") from None
    if changed := [name for name in digests if digests[name] != state.terms.get(name)]:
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


def _path(folder: RunFolder) -> Path:
    return folder.root / "search.json"

"""How a config differs from the one that a folder was last run with."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from kettle.sweep.grid import SWEEP

_SAMPLING = ("temperature", "top_p", "extra_body#", "keep_turns", "search")
_SHAPING = (
    *("limits.", "judge.", "seed#", "files#"),
    *("model", "reasoning_effort", "max_output_tokens", *_SAMPLING, "replay#", "text#"),
)
_MAX_NAMED = 5
# A sweep that was stored without these ran without them.
_LATER_OPTIONS: dict[str, object] = {
    **dict.fromkeys((*_SAMPLING, "judge.baseline_files#")),
    **dict.fromkeys(("judge.allow_output_reuse", "judge.allow_model_class"), False),
    "judge.sanitize": False,
    "judge.workloads": [],
}

Settings = Mapping[str, Mapping[str, Any]]


@dataclass(frozen=True)
class ConfigChange:
    section: str
    text: str
    shaping: bool
    """Whether an episode would have gone otherwise. The rest is the sweep's size and rate."""


def changes(old: Settings, new: Settings) -> Iterator[ConfigChange]:
    """A key that ends in # holds a digest. One that an earlier release did not store is skipped."""
    for section, settings in new.items():
        if section not in old:
            yield ConfigChange(section, f"{section} is new", shaping=False)
            continue
        for key, before in {**_LATER_OPTIONS, **old[section]}.items():
            if (after := settings.get(key, before)) != before:
                name = key.removesuffix("#") + ("" if section == SWEEP else f" of {section}")
                how = "changed" if key[-1] == "#" else f"was {_show(before)} and is {_show(after)}"
                yield ConfigChange(section, f"{name} {how}", key.startswith(_SHAPING))


def in_words(found: list[ConfigChange]) -> str:
    more = f"; and {len(found) - _MAX_NAMED:,} more" if len(found) > _MAX_NAMED else ""
    return "; ".join(change.text for change in found[:_MAX_NAMED]) + more


def _show(value: object) -> str:
    return "unset" if value is None else json.dumps(value, ensure_ascii=False)

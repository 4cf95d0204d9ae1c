"""A sweep's plan: the episodes that it is to have, and the settings that they were begun with."""

import json
from typing import Any, Literal

from pydantic import PositiveInt

from kettle.record.base import Record
from kettle.record.bench import Backend
from kettle.record.errors import usage_error
from kettle.record.events import FORMAT
from kettle.record.folder import RunFolder
from kettle.record.replacing import replace_file
from kettle.record.verdict import Precision, TargetName


class Planned(Record):
    """One episode, which has no log until it is begun."""

    episode: str
    problem: str
    level: int | None = None
    variant: str | None = None
    label: str
    model: str
    target: TargetName
    backend: Backend
    precision: Precision
    tool_set: str
    prompt_name: str | None = None
    sample: PositiveInt


class SweepPlan(Record):
    format: Literal[1, 2] = 1
    seed: int
    """Every problem's inputs follow from it, so no prompt, reply or page shows it."""
    settings: dict[str, dict[str, Any]]
    """By what they apply to: `sweep`, `model LABEL`, `problem NAME` or `prompt NAME`."""
    episodes: list[Planned]


def read_plan(folder: RunFolder) -> SweepPlan | None:
    """None where the folder holds no sweep."""
    try:
        fields = json.loads(folder.plan.read_bytes())
        version = fields.get("format") if isinstance(fields, dict) else None
        if not isinstance(version, int) or version <= FORMAT:
            return SweepPlan.model_validate(fields)
        reason = f"has format {version} and this kettle reads up to {FORMAT}; upgrade kettle"
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError as error:
        reason = f"cannot be read ({error.strerror})"
    except (ValueError, RecursionError):
        reason = "is damaged, or is not a sweep's plan; restore it or move it away"
    raise usage_error(f"{folder.plan} {reason}.")


def write_plan(folder: RunFolder, plan: SweepPlan) -> None:
    text = json.dumps(plan.model_dump(), separators=(",", ":"))
    replace_file(folder.plan, text.encode(), durable=True)

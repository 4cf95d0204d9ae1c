"""A problem's `WORKLOADS`, and a selection of them."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from kettle.record.errors import usage_error
from kettle.record.wording import listed

MAX_WORKLOADS = 1000
_MAX_NAME_CHARS = 100
_EXAMPLE = '{"decode": {"tokens": 1}}'


def read_workloads(value: object) -> dict[str, dict[str, Any]]:
    """For each name, the keywords of `get_inputs`."""
    if value is None:
        return {}
    if not isinstance(value, Mapping) or not value:
        raise usage_error(f"The problem's WORKLOADS must be a dict such as {_EXAMPLE}.")
    if len(value) > MAX_WORKLOADS:
        message = f"The problem has {len(value):,} workloads, over the limit of {MAX_WORKLOADS:,}."
        raise usage_error(message)
    for name, keywords in value.items():
        if not (isinstance(name, str) and name.isprintable() and 0 < len(name) <= _MAX_NAME_CHARS):
            raise usage_error(
                f"The name of a workload must be text of 1 to {_MAX_NAME_CHARS} characters on one "
                f"line, and one is {name!r:.60}."
            )
        if not (isinstance(keywords, Mapping) and all(isinstance(key, str) for key in keywords)):
            raise usage_error(
                f"The workload {name} must be a dict of keywords for get_inputs, as in {_EXAMPLE}."
            )
    return {name: dict(keywords) for name, keywords in value.items()}


def read_untimed(value: object, workloads: Collection[str]) -> frozenset[str]:
    """The workloads that are only checked."""
    if value is None or not workloads:
        return frozenset()
    if not isinstance(value, list | tuple | set) or not all(
        isinstance(name, str) and name in workloads for name in value
    ):
        raise usage_error("The problem's UNTIMED must be a list of names from its WORKLOADS.")
    return frozenset(value)


def select_workloads(names: Collection[str], asked: Sequence[str]) -> Sequence[str | None]:
    """In the order that was asked for. A problem without workloads has the one `None`."""
    if unknown := [name for name in asked if name not in names]:
        offer = listed(names) if names else "no WORKLOADS"
        raise usage_error(f"There is no workload {unknown[0]!r:.120}: the problem has {offer}.")
    return list(dict.fromkeys(asked or names)) or [None]

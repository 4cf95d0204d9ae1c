"""Names for workloads that come without one."""

import collections
from collections.abc import Iterable, Mapping
from typing import TypeVar

T = TypeVar("T")

_LONGEST_NAME = 90


def by_sizes(workloads: Iterable[tuple[Mapping[str, object], T]], prefix: str = "") -> dict[str, T]:
    """Such as `m=7,n=128`. A second one with the same sizes gets `#2`."""
    named, seen = {}, collections.Counter[str]()
    for sizes, workload in workloads:
        listed = ",".join(f"{key}={value}" for key, value in sizes.items() if key != "seed")
        name = (prefix + ("".join(listed.split()) or "fixed"))[:_LONGEST_NAME]
        seen[name] += 1
        named[name if seen[name] == 1 else f"{name}#{seen[name]}"] = workload
    return named

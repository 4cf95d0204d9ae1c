"""Lists, and the names of workloads, in a sentence."""

from collections.abc import Collection, Iterable, Mapping

_MOST_LISTED = 6


def listed(names: Collection[str]) -> str:
    """Such as `a, b and c`. Of a long list, only the first are named."""
    words = list(names)
    if len(words) > _MOST_LISTED:
        words[_MOST_LISTED - 1 :] = [f"{len(words) - _MOST_LISTED + 1:,} more"]
    return " and ".join(filter(None, (", ".join(words[:-1]), *words[-1:])))


def at_workloads(names: Collection[str], remark: str) -> str:
    return f"At the workload{'s' * (len(names) > 1)} {listed(names)}: {remark}"


def gathered(remarks: Mapping[str | None, Iterable[str]]) -> list[str]:
    """The remarks on each workload, each once. One that does not hold for all says where."""
    places: dict[str, list[str]] = {}
    for name, each in remarks.items():
        for remark in dict.fromkeys(each):
            places.setdefault(remark, []).append(str(name))
    return [
        remark if len(names) == len(remarks) else at_workloads(names, remark)
        for remark, names in places.items()
    ]

"""How later runs differ from the first, problem by problem."""

from collections.abc import Iterator, Sequence

from kettle.record.base import Record
from kettle.score.cohort import Cohort, PairedFigure
from kettle.score.groups import PARTS, SETTINGS, Group, ScoredGroup


class Difference(Record):
    before: int
    after: int
    """Both are places in the list of groups, counted from 0."""
    problems: int
    """Those that both have judged."""
    other_source: int
    """How many of those have another source, or other sizes, in the two runs."""
    figures: dict[str, PairedFigure]


def differences(scored: Sequence[ScoredGroup], baseline: str) -> Iterator[Difference]:
    """Each group of a later run against the baseline's groups that are most like it."""
    judged = [(index, group, cohort) for index, (group, cohort) in enumerate(scored) if cohort]
    firsts: dict[object, list[tuple[int, Group, Cohort]]] = {}
    for index, group, cohort in judged:
        if group.run == baseline:
            firsts.setdefault(_kind(group), []).append((index, group, cohort))
    for after, group, cohort in judged:
        partners = firsts.get(_kind(group), []) if group.run != baseline else []
        nearest = min((_distance(group, other) for _, other, _ in partners), default=None)
        for before, other, old in partners:
            if _distance(group, other) == nearest and (figures := cohort.against(old)):
                yield Difference(
                    before=before,
                    after=after,
                    problems=figures["correct"].problems,
                    other_source=_other_source(old, cohort),
                    figures=figures,
                )


def _kind(group: Group) -> object:
    return group.best_known, *(getattr(group, part) for part in PARTS)


def _distance(one: Group, other: Group) -> tuple[bool, int]:
    settings = sum(getattr(one, name) != getattr(other, name) for name in SETTINGS)
    return one.model != other.model, settings


def _other_source(old: Cohort, new: Cohort) -> int:
    by_variant = old.shares_a_variant(new)
    before, after = (
        {row.task if by_variant else row.task[:2]: row.source_crc for row in cohort.rows}
        for cohort in (old, new)
    )
    return len({key[:2] for key in before.keys() & after.keys() if before[key] != after[key]})

"""The scores of one run or several: a group for each model, setting and part that was asked for."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Literal

from pydantic import Field

from kettle.record.base import Record
from kettle.record.errors import usage_error
from kettle.record.speedup import EAGER
from kettle.record.verdict import Clock
from kettle.score.differences import Difference, differences
from kettle.score.groups import (
    AGENT_SETTINGS,
    PARTS,
    SETTINGS,
    Group,
    ScoredGroup,
    caveats,
    describe,
    rank_key,
    score_group,
    split,
    split_bar,
    varying,
)
from kettle.score.run import Run, split_by_workload


class Scores(Record):
    format: Literal[1] = 1
    by: list[str]
    """What tells the groups apart: the model, the parts asked for and the settings that vary."""
    groups: list[Group]
    unreadable: dict[str, str]
    notes: list[str]
    runs: list[str] = Field(default_factory=list)
    """Where there are several. The first is the baseline of the differences."""
    differences: list[Difference] = Field(default_factory=list)
    clock: Clock = "latency"
    baseline: str = EAGER

    def label(self, group: Group) -> str:
        """The group's model, with all that tells it from the other groups."""
        facts = {name: getattr(group, name) for name in self.by if name not in ("run", "model")}
        if group.best_known:
            facts = {name: value for name, value in facts.items() if value is not None}
        tag = " (the bar)" if group.best_known else " (replay)" * group.replay
        return " ".join(f"{group.contender}{tag}{', ' * bool(facts)}{describe(facts)}".split())


def read_parts(texts: Iterable[str]) -> list[str]:
    """What `--by` names. The model and the settings may be named, and are always apart."""
    names = [name for text in texts for name in text.lower().replace(",", " ").split()]
    for name in names:
        if name not in ("run", "model", *PARTS, *SETTINGS):
            message = f"--by {name!r} is not known; choose from model, {', '.join(PARTS)}."
            raise usage_error(message)
    return names


def score_run(run: Run, by: Sequence[str] = ()) -> Scores:
    parts = [part for part in PARTS if part in by]
    fields = [*SETTINGS, *parts]
    models, bar = split_bar(split_by_workload(run.rows) if "workload" in by else run.rows)
    scored: list[ScoredGroup] = []
    notes, settings = [*run.notes], varying(models, SETTINGS)
    for key, rows in split(models, fields).items():
        facts = dict(zip(fields, key, strict=True))
        rivals = [score_group(own, facts) for own in split(rows, ["run", "model"]).values()]
        scored += sorted(rivals, key=lambda each: rank_key(each.group))
        where = describe({name: facts[name] for name in (*settings, *parts)})
        notes += [f"{where}: {note}" if where else note for note in caveats(rows)]
    shared = [name for name in fields if name not in AGENT_SETTINGS]
    for (_, *values), rows in split(bar, ["run", *shared]).items():
        scored.append(score_group(rows, dict(zip(shared, values, strict=True)), bar=True))
    apart = {*varying(models, AGENT_SETTINGS), *varying(run.rows, ("precision", "device"))}
    apart |= {"prompt_name"} if any(row.prompt_name for row in models) else set()
    scores = Scores(
        by=[*["run"] * bool(run.names), "model", *parts, *(s for s in SETTINGS if s in apart)],
        groups=[each.group for each in scored],
        unreadable=run.unreadable,
        notes=notes,
        runs=run.names,
        clock=run.basis.clock,
        baseline=run.basis.baseline,
        differences=list(differences(scored, run.names[0])) if run.names else [],
    )
    return scores.model_copy(update={"notes": [*notes, *pairing_notes(scores)]})


def pairing_notes(scores: Scores) -> Iterator[str]:
    paired = {each.after for each in scores.differences}
    for index, group in enumerate(scores.groups):
        if group.run in scores.runs[1:] and group.judged and index not in paired:
            yield f"{scores.label(group)} shares no judged problem with {scores.runs[0]}."
    for each in scores.differences:
        if each.other_source:
            before, after = (scores.label(scores.groups[i]) for i in (each.before, each.after))
            yield (
                f"Problems with another source or other sizes in {after} than in {before}: "
                f"{each.other_source:,}."
            )

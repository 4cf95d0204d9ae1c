"""The plan for resuming a folder: what is done, what is left, and whether it may go on."""

from dataclasses import dataclass
from pathlib import Path

from kettle.record.errors import usage_error
from kettle.record.events import format_for
from kettle.record.folder import RunFolder
from kettle.record.index import read_index
from kettle.record.log import LogError, lacks_a_whole_line, logged_costs
from kettle.record.plan import Planned, SweepPlan, read_plan
from kettle.record.rows import EpisodeRow, damaged_row
from kettle.sweep.changes import changes, in_words
from kettle.sweep.config import Config
from kettle.sweep.grid import Grid, lay_out, sections
from kettle.sweep.limits import Budget


@dataclass(frozen=True)
class ResumePlan:
    grid: Grid
    episodes: list[Planned]
    plan: SweepPlan
    """It also keeps the episodes that have a log and are no longer in the config."""
    rows: dict[str, EpisodeRow]
    notes: list[str]
    searching_usd: float
    """What the searches that are under way have cost, which no row has yet."""

    def left(self, label: str) -> list[Planned]:
        """Those under way come first, and those that failed last, so that they hold up nothing."""

        def rank(planned: Planned) -> int:
            row = self.rows.get(planned.episode)
            return 1 if row is None else 2 if row.failed else int(not row.begun)

        def is_open(planned: Planned) -> bool:
            row = self.rows.get(planned.episode)
            return row is None or not (row.scored or row.damaged)

        return sorted((e for e in self.episodes if e.label == label and is_open(e)), key=rank)

    def budget(self) -> Budget:
        """With all that the folder's episodes have cost, those that left the config too."""
        models = {model.name: model for model in self.grid.config.models}
        budget = Budget(self.grid.config.max_cost_usd, self.searching_usd)
        for planned in self.plan.episodes:
            row, model = self.rows.get(planned.episode), models.get(planned.label)
            if row is None:
                continue
            budget.spent_usd += row.priced_usd
            budget.dearest_usd = max(budget.dearest_usd, row.dearest_usd)
            for tokens in row.unpriced_tokens:
                if model and model.prices and tokens:
                    budget.book(model.prices.cost_usd(tokens))
                elif not (model and model.is_free):
                    budget.book(None)
        return budget


def plan_resume(config: Config, base: Path, folder: RunFolder) -> ResumePlan:
    """Writes nothing. Raises StatusError for a change that would alter episodes that are begun."""
    stored = read_plan(folder)
    grid = lay_out(config, base, stored.seed if stored else None)
    grid = grid.as_stored(stored.settings) if stored else grid
    episodes, settings = grid.episodes(), grid.settings()
    names = {planned.episode for planned in episodes}
    dropped = [each for each in stored.episodes if each.episode not in names] if stored else []
    rows = _rows(folder, [*episodes, *dropped])
    begun = {name for name, row in rows.items() if row.begun}
    kept = [planned for planned in dropped if planned.episode in begun]
    notes = []
    if begun and not stored:
        notes.append(
            f"{folder.plan} is missing, so nothing tells whether the {len(begun):,} begun episodes "
            "had this config, and the others get other inputs unless it has their seed."
        )
    if stored and (found := list(changes(stored.settings, settings))):
        bound = {s for each in (*episodes, *kept) if each.episode in begun for s in sections(each)}
        if barred := [change for change in found if change.shaping and change.section in bound]:
            raise usage_error(
                f"The config would alter episodes that are begun in {folder.root}: "
                f"{in_words(barred)}. Change it back, give the changed model another label or the "
                "changed problem or prompt another name, or start afresh with another --out."
            )
        notes.append(f"The config has changed: {in_words(found)}.")
    if stored and dropped:
        stay = f"; the {len(kept):,} that are begun stay in the folder" if kept else ""
        notes.append(f"Episodes that are no longer in the config: {len(dropped):,}{stay}.")
        old = {section for planned in kept for section in sections(planned)}
        settings = {s: each for s, each in stored.settings.items() if s in old} | settings
    planned = [*episodes, *kept]
    version = format_for(*{each.tool_set for each in planned})
    plan = SweepPlan(format=version, seed=grid.seed, settings=settings, episodes=planned)
    searches = (path.name for path in folder.search("any").root.parent.glob("*"))
    logs = (log for name in searches if name not in begun for log in folder.search(name).logs())
    searching_usd = sum(cost_usd for log in logs for cost_usd in logged_costs(log))
    return ResumePlan(grid, episodes, plan, rows, notes, searching_usd)


def _rows(folder: RunFolder, episodes: list[Planned]) -> dict[str, EpisodeRow]:
    """Of those that have a log."""
    rows, unreadable = read_index(folder, store=False)
    for planned in episodes:
        name = planned.episode
        if name in unreadable and not lacks_a_whole_line(folder.log(name)):
            rows[name] = damaged_row(planned, LogError(folder.log(name), unreadable[name]))
    return {each.episode: rows[each.episode] for each in episodes if each.episode in rows}

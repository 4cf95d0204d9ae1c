"""A sweep in the terminal: its plan, its counts while it runs, and what is left at its end."""

import contextlib
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import timedelta
from typing import Self

from rich.console import Console, Group
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.text import Text

from kettle.record.escaping import showable
from kettle.record.events import Ending
from kettle.record.verdict import Status
from kettle.sweep.limits import Budget
from kettle.sweep.resume import ResumePlan

_LIVE_EVERY_S = 0.5
_LINE_EVERY_S = 10.0


@dataclass(frozen=True)
class Tally:
    total: int
    scored: int
    correct: int
    faults: Counter[str]
    budget: Budget
    running: int = 0
    left_s: float | None = None

    def __str__(self) -> str:
        parts = [f"{self.scored:,} of {self.total:,} scored", f"{self.correct:,} correct"]
        parts += [f"{count:,} {ending}" for ending, count in sorted(self.faults.items())]
        parts += [f"{self.running:,} running"] if self.running else []
        parts.append(_cost(self.budget))
        if self.left_s is not None:
            parts.append(f"{timedelta(seconds=round(self.left_s))} left")
        return ", ".join(parts)

    @property
    def exit_code(self) -> int:
        if self.scored == self.total:
            return 0
        only_problems = self.scored + self.faults[Ending.BAD_PROBLEM] == self.total
        return (Status.BAD_PROBLEM if only_problems else Status.NOT_JUDGED).exit_code


def tally(
    resume: ResumePlan, budget: Budget, running: int = 0, left_s: float | None = None
) -> Tally:
    found = [each for p in resume.episodes if (each := resume.rows.get(p.episode))]
    scored = [row for row in found if row.scored]
    faults = Counter(each.ending for each in found if each.ending and each.failed)
    correct = sum(row.correct for row in scored)
    return Tally(len(resume.episodes), len(scored), correct, faults, budget, running, left_s)


def describe_plan(resume: ResumePlan) -> list[str]:
    grid, episodes = resume.grid, resume.episodes

    def values(axis: str) -> str:
        return ", ".join(dict.fromkeys(getattr(planned, axis) for planned in episodes))

    lines = [f"Problems: {len(grid.problems):,}"]
    lines += [f"  {section.removeprefix('problem ')}" for section in grid.problems]
    lines.append(f"Models: {len(grid.config.models):,}")
    for model in grid.config.models:
        facts = [f"{len(resume.left(model.name)):,} to run", f"{model.concurrency} at once"]
        rates = {"requests": model.requests_per_minute, "tokens": model.tokens_per_minute}
        facts += [f"{rate:,.10g} {name} a minute" for name, rate in rates.items() if rate]
        lines.append(f"  {model.name}: {', '.join(facts)}")
    return [
        *lines,
        f"Tools: {'; '.join(dict.fromkeys(grid.config.tools))}",
        f"Prompts: {', '.join(table.name for table in grid.config.prompts)}",
        f"Back ends: {values('backend')}, on the {grid.target} target",
        f"Precisions: {values('precision')}",
        f"Samples: {grid.config.samples:,}",
        f"Episodes: {len(episodes):,}",
    ]


class SweepProgress:
    """A bar in a terminal, and a line now and then anywhere else."""

    def __init__(self, console: Console) -> None:
        self._console = console
        self._live = Live(console=console, transient=True, auto_refresh=False)
        self._shown_s = time.monotonic()
        self._line = ""

    def __enter__(self) -> Self:
        if self._console.is_terminal:
            self._live.start()
        return self

    def __exit__(self, *_: object) -> None:
        with contextlib.suppress(OSError):
            self._live.stop()

    def say(self, text: str) -> None:
        # Its output may go to the disk that is full, or to a terminal that is gone.
        with contextlib.suppress(OSError):
            self._console.print(Text(showable(text)), soft_wrap=True)

    def show(self, count: Callable[[], Tally]) -> None:
        live = self._console.is_terminal
        if time.monotonic() - self._shown_s < (_LIVE_EVERY_S if live else _LINE_EVERY_S):
            return
        self._shown_s, now = time.monotonic(), count()
        if live:
            bar = ProgressBar(total=now.total, completed=now.scored + now.faults.total(), width=60)
            with contextlib.suppress(OSError):
                self._live.update(Group(Text(str(now)), bar), refresh=True)
        elif (counts := str(replace(now, left_s=None))) != self._line:
            self._line = counts
            self.say(str(now))


def _cost(budget: Budget) -> str:
    spent = f"${budget.spent_usd:,.{4 if 0 < budget.spent_usd < 1 else 2}f}"
    cap = f" of ${budget.cap_usd:,g}" if budget.cap_usd else ""
    if not budget.unpriced:
        return f"{spent}{cap} spent"
    unknown = f"replies of unknown cost: {budget.unpriced:,}"
    return f"{spent}{cap} spent, and {unknown}" if budget.spent_usd or cap else unknown

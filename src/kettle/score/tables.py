"""Scores as text: a table for the terminal, and CSV."""

import csv
import io
from collections import Counter
from collections.abc import Callable, Iterator, Sequence

from kettle.record.events import Ending
from kettle.record.rows import NOT_BEGUN, UNFINISHED
from kettle.record.tables import format_table
from kettle.record.units import format_pct, format_ratio
from kettle.score.cohort import FIGURES, PS
from kettle.score.scores import PARTS, SETTINGS, Group, Scores, describe

_NOT_JUDGED = (*(str(ending) for ending in Ending if not ending.scored), UNFINISHED, NOT_BEGUN)
_COUNTS = ("episodes", "judged", "problems", "untimed", "spent_usd", "unpriced")
_TITLES = {
    "over_best_known": "Time over best known",
    "sol_pct": "SOL",
    "energy_ratio": "Energy saving",
    "cost_usd": "Cost",
    "seconds": "Time",
}
_FORMATS: dict[str, Callable[[float], str]] = {
    "speedup": format_ratio,
    "over_best_known": format_ratio,
    "energy_ratio": format_ratio,
    "sol_pct": format_pct,
    "turns": "{:.1f}".format,
    "tokens": "{:,.0f}".format,
    "cost_usd": lambda usd: f"${usd:,.2f}" if usd >= 0.1 else f"${usd:.2g}",
    "seconds": "{:,.0f} s".format,
}


def figure_title(name: str) -> str:
    return name if name.startswith(("fast_", "pass@")) else _TITLES.get(name, name.capitalize())


def format_figure(value: float, name: str) -> str:
    """All that has no format of its own is a share."""
    return _FORMATS.get(name, "{:.1%}".format)(value)


def format_interval(ci95: tuple[float, float], name: str) -> str:
    return "–".join(format_figure(end, name).rstrip("%×") for end in ci95)


def pass_names(groups: Sequence[Group]) -> list[str]:
    names = {name for group in groups for name in group.figures if name.startswith("pass@")}
    return sorted(names, key=lambda name: int(name.partition("@")[2]))


def format_tally(counts: dict[str, int]) -> str:
    return ", ".join(f"{count:,} {cause.replace('_', ' ')}" for cause, count in counts.items())


def as_table(scores: Scores) -> str:
    """Several narrow tables, since one with every figure would fit no terminal."""
    groups = scores.groups
    tables = (
        _table(scores, ["correct", "fast_1", "speedup"], intervals=True, counts=True),
        _table(scores, [*(f"fast_{p:g}" for p in PS), *pass_names(groups)[1:][-3:]]),
        _table(scores, ["over_best_known", "sol_pct", "energy_ratio"], intervals=True),
        _table(scores, ["turns", "tokens", "cost_usd", "seconds"]),
        "\n".join(_remarks(scores)),
    )
    return "\n\n".join(filter(None, tables))


def as_csv(scores: Scores, clean: Callable[[str], str] = str) -> str:
    """Every column is always there, but for pass@k, which goes as far as the samples do."""
    facts = ("model", "replay", "best_known", *PARTS, *SETTINGS, *_COUNTS)
    names = [*FIGURES, *pass_names(scores.groups)]
    text = io.StringIO()
    writer = csv.writer(text)
    figure_heads = (name + end for name in names for end in ("", "_low", "_high"))
    writer.writerow([*facts, *_NOT_JUDGED, *figure_heads])
    for group in scores.groups:
        cells = [getattr(group, name) for name in facts]
        cells += [group.not_judged.get(cause, 0) for cause in _NOT_JUDGED]
        for figure in map(group.figures.get, names):
            cells += (figure.value, *(figure.ci95 or (None, None))) if figure else (None,) * 3
        writer.writerow(clean(_inert(c)) if isinstance(c, str) else c for c in cells)
    return text.getvalue()


def _inert(text: str) -> str:
    """A spreadsheet would run text that starts like a formula."""
    return f"'{text}" if text.startswith(("=", "+", "-", "@", "\t", "\r", "\n")) else text


def _table(
    scores: Scores, names: Sequence[str], intervals: bool = False, counts: bool = False
) -> str:
    groups = scores.groups
    names = [name for name in names if any(name in group.figures for group in groups)]
    if not names and not counts:
        return ""
    head = ["Model", *["Problems", "Judged"] * counts, *map(figure_title, names)]
    rows = (
        [
            _name(group, scores),
            *[f"{group.problems:,}", f"{group.judged:,}/{group.episodes:,}"] * counts,
            *(_cell(group, name, intervals) for name in names),
        ]
        for group in groups
    )
    return format_table(head, rows, right=head[1:])


def _name(group: Group, scores: Scores) -> str:
    facts = {name: getattr(group, name) for name in scores.by[1:]}
    if group.best_known:
        facts = {name: value for name, value in facts.items() if value is not None}
    tag = " (the bar)" if group.best_known else " (replay)" * group.replay
    return " ".join(f"{group.model}{tag}{', ' * bool(facts)}{describe(facts)}".split())


def _cell(group: Group, name: str, interval: bool) -> str:
    if (figure := group.figures.get(name)) is None:
        return "–"
    value = format_figure(figure.value, name)
    if interval and figure.ci95 and figure.spread:
        value += f" ({format_interval(figure.ci95, name)})"
    return value + f" on {figure.problems:,}" * (name == "over_best_known")


def _remarks(scores: Scores) -> Iterator[str]:
    groups = scores.groups
    yield "In brackets: 95% intervals over problems. Turns, tokens, cost and time are an episode's."
    if spent := [group.spent_usd for group in groups if group.spent_usd is not None]:
        yield f"Spent in all: {format_figure(sum(spent), 'cost_usd')}."
    if unpriced := sum(group.unpriced for group in groups):
        yield f"Episodes with no known price, left out of cost: {unpriced:,}."
    if untimed := sum(group.untimed for group in groups):
        yield f"Correct but not timed, left out of speedup and of fast_p above 0: {untimed:,}."
    for model in dict.fromkeys(group.model for group in groups if group.not_judged):
        counts = sum((Counter(g.not_judged) for g in groups if g.model == model), Counter[str]())
        yield f"Not judged, and not counted against {model}: {format_tally(counts)}."
    yield from scores.notes
    for name, reason in scores.unreadable.items():
        yield f"Unreadable, and left out: {name}: {reason}."

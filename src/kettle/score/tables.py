"""Scores as text: a table for the terminal, and CSV."""

import csv
import io
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence

from kettle.record.events import Ending
from kettle.record.rows import NOT_BEGUN, UNFINISHED, describe_sampling
from kettle.record.speedup import DEFAULT_BASIS, Basis
from kettle.record.tables import format_table
from kettle.record.units import format_count, format_pct, format_ratio, format_s
from kettle.score.cohort import FIGURES, PS, Figure, PairedFigure
from kettle.score.groups import SETTINGS, Group
from kettle.score.scores import Scores

_NOT_JUDGED = (*(str(ending) for ending in Ending if not ending.scored), UNFINISHED, NOT_BEGUN)
# Later settings have their columns at the end, so that no column has moved.
_FIRST_PARTS = ("level", "variant", "problem")
_FIRST_SETTINGS = ("tool_set", "backend", "precision", "device", "allow_pytorch")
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
    "tokens": format_count,
    "cost_usd": lambda usd: f"${usd:,.2f}" if usd >= 0.1 else f"${usd:.2g}",
    "seconds": format_s,
}


COMPARED = ("correct", "fast_1", "speedup")
"""The figures whose differences the table shows."""


def figure_title(name: str) -> str:
    return name if name.startswith("fast_") or "@" in name else _TITLES.get(name, name.capitalize())


def format_figure(value: float, name: str) -> str:
    """All that has no format of its own is a share."""
    return _FORMATS.get(name.partition("@")[0], "{:.1%}".format)(value)


def format_interval(ci95: tuple[float, float], name: str) -> str:
    return "–".join(format_figure(end, name).rstrip("%×") for end in ci95)


def format_change(figure: PairedFigure, name: str) -> tuple[str, str]:
    """The change and its interval, which is empty where it has none. Shares change by points."""

    def signed(value: float) -> str:
        if figure.ratio:
            return format_ratio(value)
        size = format_figure(abs(value), name).replace("%", "")
        return ("+" if value > 0 else "-" if value < 0 else "") + size

    unit = " points" * format_figure(1, name).endswith("%")
    interval = " to ".join(map(signed, figure.ci95)) if figure.ci95 and figure.spread else ""
    return signed(figure.value) + unit, interval


def pass_names(groups: Sequence[Group]) -> list[str]:
    return [name for name in _names_with_k(groups) if name.startswith("pass@")]


def usual_k(groups: Sequence[Group]) -> int:
    """Of the numbers of samples above 1 that most groups reach, the largest. Else 1."""
    names = sorted(pass_names(groups)[1:], key=lambda k: sum(k in g.figures for g in groups))
    return int(names[-1].partition("@")[2]) if names else 1


def best_of_k(groups: Sequence[Group]) -> list[str]:
    return [f"{name}@{usual_k(groups)}" for name in ("fast_1", "speedup", "any_fast_1")]


def _names_with_k(groups: Sequence[Group]) -> list[str]:
    """pass@k comes first."""
    names = {name.partition("@") for group in groups for name in group.figures if "@" in name}
    ordered = sorted(names, key=lambda each: (each[0] != "pass", each[0], int(each[2])))
    return ["".join(each) for each in ordered]


def format_tally(counts: dict[str, int]) -> str:
    return ", ".join(f"{count:,} {cause.replace('_', ' ')}" for cause, count in counts.items())


def as_table(scores: Scores) -> str:
    """Several narrow tables, since one with every figure would fit no terminal."""
    groups = scores.groups
    tables = (
        _table(scores, COMPARED, intervals=True, counts=True),
        _table(scores, [*(f"fast_{p:g}" for p in PS), *pass_names(groups)[1:][-3:]]),
        _table(scores, best_of_k(groups), intervals=True),
        _table(scores, ["over_best_known", "sol_pct", "energy_ratio"], intervals=True),
        _table(scores, ["turns", "tokens", "cost_usd", "seconds"]),
        _differences(scores),
        "\n".join(_remarks(scores)),
    )
    return "\n\n".join(filter(None, tables))


def as_csv(scores: Scores, clean: Callable[[str], str] = str) -> str:
    """Every column is always there, but those of k samples go as far as the samples do.

    With several runs, a row for each difference follows those of the groups.
    """
    facts = ("model", "replay", "best_known", *_FIRST_PARTS, *_FIRST_SETTINGS, *_COUNTS)
    names = [*FIGURES, *_names_with_k(scores.groups)]
    figure_heads = [name + end for name in names for end in ("", "_low", "_high")]
    later = ["run", *(name for name in SETTINGS if name not in _FIRST_SETTINGS)]
    records = [
        dict(group)
        | dict.fromkeys(_NOT_JUDGED, 0)
        | group.not_judged
        | _figure_cells(group.figures)
        for group in scores.groups
    ]
    for each in scores.differences:
        before, after = scores.groups[each.before], scores.groups[each.after]
        record = {name: value for name, value in after if name not in (*_COUNTS, *_NOT_JUDGED)}
        record |= {"against": scores.label(before), "problems": each.problems}
        records.append(record | _figure_cells(each.figures))
    heads = [
        *facts,
        *_NOT_JUDGED,
        *figure_heads,
        *later,
        "sampling",
        "against",
        "workload",
        "clock",
        "baseline",
    ]
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(heads)
    for record in records:
        record |= {"clock": scores.clock, "baseline": scores.baseline}
        cells = map((record | {"sampling": describe_sampling(record["sampling"])}).get, heads)
        writer.writerow(clean(_inert(c)) if isinstance(c, str) else c for c in cells)
    return text.getvalue()


def _figure_cells(figures: Mapping[str, Figure]) -> dict[str, float | None]:
    return {
        name + end: value
        for name, figure in figures.items()
        for end, value in zip(
            ("", "_low", "_high"), (figure.value, *(figure.ci95 or ())), strict=False
        )
    }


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
            scores.label(group),
            *[f"{group.problems:,}", f"{group.judged:,}/{group.episodes:,}"] * counts,
            *(_cell(group, name, intervals) for name in names),
        ]
        for group in groups
    )
    return format_table(head, rows, right=head[1:])


def _differences(scores: Scores) -> str:
    head = ["Change", "Against", "Problems", *map(figure_title, COMPARED)]
    rows = [
        [
            *(scores.label(scores.groups[index]) for index in (each.after, each.before)),
            f"{each.problems:,}",
            *(_change_cell(each.figures.get(name), name) for name in COMPARED),
        ]
        for each in scores.differences
    ]
    return format_table(head, rows, right=head[2:]) if rows else ""


def _change_cell(figure: PairedFigure | None, name: str) -> str:
    change, interval = format_change(figure, name) if figure else ("–", "")
    return f"{change} ({interval})" if interval else change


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
    if (basis := Basis(scores.clock, scores.baseline)) != DEFAULT_BASIS:
        yield f"Speedups are of {basis}."
    if any(best_of_k(groups)[0] in group.figures for group in groups):
        yield "fast_1@K and speedup@K score the one sample of K that did best in practice."
    if scores.differences:
        yield "Changes are paired: each is over the problems for which both sides have that figure."
    for model, sampling in dict.fromkeys(
        (g.contender, describe_sampling(g.sampling)) for g in groups
    ):
        if sampling:
            yield f"Sampling of {model}: {sampling}."
    if "workload" in scores.by:
        yield "An episode counts at each of its workloads, so the rows do not add up to totals."
    else:
        yield from _totals(groups)
    yield from scores.notes
    for name, reason in scores.unreadable.items():
        yield f"Unreadable, and left out: {name}: {reason}."


def _totals(groups: Sequence[Group]) -> Iterator[str]:
    # Not over all runs, since one that was judged again repeats its original's cost.
    for run in dict.fromkeys(group.run for group in groups):
        if spent := [g.spent_usd for g in groups if g.run == run and g.spent_usd is not None]:
            yield f"Spent in {run or 'all'}: {format_figure(sum(spent), 'cost_usd')}."
    if unpriced := sum(group.unpriced for group in groups):
        yield f"Episodes with no known price, left out of cost: {unpriced:,}."
    if untimed := sum(group.untimed for group in groups):
        yield f"Correct but not timed, left out of speedup and of fast_p above 0: {untimed:,}."
    for model in dict.fromkeys(group.contender for group in groups if group.not_judged):
        own = [Counter(group.not_judged) for group in groups if group.contender == model]
        counts = sum(own, Counter[str]())
        yield f"Not judged, and not counted against {model}: {format_tally(counts)}."

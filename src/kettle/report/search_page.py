"""The page of a search: its progress, its tree, and what each kernel changed."""

import contextlib
import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from pydantic import ValidationError

from kettle.record.episode import Episode
from kettle.record.folder import RunFolder
from kettle.record.replacing import replace_file
from kettle.record.speedup import Basis
from kettle.record.units import format_prefixed
from kettle.report.axes import Axis, log_axis, tick_label
from kettle.report.charts import FRAME
from kettle.report.rendering import render, script_of
from kettle.report.trace import CodeDiff, code_diff
from kettle.search.history import History, Kernel
from kettle.search.result import SearchResult
from kettle.search.store import read_state, read_steps, spent_on

_LEFT, _RIGHT, _TOP, _BOTTOM = FRAME


@dataclass(frozen=True)
class ProgressPlot:
    title: str
    x_ticks: list[tuple[str, float]]
    y_ticks: list[tuple[str, float]]
    path: str
    """The best time so far."""
    points: list[tuple[float, float, Kernel]]


@dataclass(frozen=True)
class TreeRow:
    kernel: Kernel
    depth: int
    change: CodeDiff | None
    leads_to_winner: bool


@dataclass(frozen=True)
class _Used:
    evaluations: int
    episodes: int
    tokens: int | None
    cost_usd: float | None
    seconds: float


def write_search_page(folder: RunFolder, out: RunFolder) -> bool:
    """From the record, of a search that may still be running. False where there is none."""
    if not ((state := read_state(folder)) and (episodes := read_steps(folder))):
        return False
    searching = [e for e in episodes if e.header.step and e.header.step.kind != "final"]
    history, (tokens, cost_usd) = History(state.clock, searching), spent_on(episodes)
    counts = range(1, len(history.evaluations) + 1)
    plots = [_plot("Evaluations", counts, tick_label, history)]
    if cost_usd:
        plots.append(_plot("Cost", _costs_usd(history, episodes), "${:g}".format, history))
    result = _result(folder, history)
    best = history.kernels.get(result.best or "") if result else next(iter(history.ranked()), None)
    page = render(
        "search.html",
        task=episodes[0].header.task,
        basis=Basis(state.clock),
        result=result,
        best=best,
        used=_Used(
            len(counts), len(searching), tokens.total if tokens else None, cost_usd, state.seconds
        ),
        plots=list(filter(None, plots)),
        frame=FRAME,
        rows=list(_tree(history, best)),
        script=script_of("trace"),
    )
    replace_file(out.search_page, page.encode())
    return True


def _result(folder: RunFolder, history: History) -> SearchResult | None:
    """None too where the search has gone on since."""
    with contextlib.suppress(FileNotFoundError, ValidationError):
        result = SearchResult.model_validate_json(folder.search_result.read_bytes())
        if result.evaluations == len(history.evaluations):
            return result
    return None


def _costs_usd(history: History, episodes: list[Episode]) -> list[float]:
    """What had been spent when each evaluation ended."""
    replies = (turn.reply for episode in episodes for turn in episode.turns)
    events = [(reply.at, False, reply.cost_usd or 0.0) for reply in replies]
    events = sorted([*events, *((each.event.at, True, 0.0) for each in history.evaluations)])
    totals = itertools.accumulate(cost_usd for *_, cost_usd in events)
    return [total for (_, is_result, _), total in zip(events, totals, strict=True) if is_result]


def _plot(
    title: str, spent: Sequence[float], word: Callable[[float], str], history: History
) -> ProgressPlot | None:
    timed = [
        (amount, each.kernel.time_us, each.kernel)
        for amount, each in zip(spent, history.evaluations, strict=True)
        if each.kernel.time_us < math.inf
    ]
    if not (timed and spent[-1]):
        return None
    decade = 10 ** math.floor(math.log10(spent[-1] / 5))
    step = next(n * decade for n in (1, 2, 5, 10) if 5 * n * decade >= spent[-1])
    step = max(step, 1) if isinstance(spent, range) else step
    x = Axis([n * step for n in range(math.ceil(spent[-1] / step) + 1)], _LEFT, _RIGHT)
    y = log_axis([time_us for _, time_us, _ in timed], _BOTTOM, _TOP, margin=1.05)
    points = [(x.at(amount), y.at(time_us), kernel) for amount, time_us, kernel in timed]
    # A shorter time lies lower, which is at a larger y.
    lowest = itertools.accumulate((at for _, at, _ in points), max)
    steps = "".join(f"H{point[0]:g}V{at:g}" for point, at in zip(points, lowest, strict=True))
    path = f"M{points[0][0]:g} {points[0][1]:g}{steps}H{x.at(spent[-1]):g}"
    ticks = y.ticks(lambda time_us: format_prefixed(time_us / 1e6, "s"))
    return ProgressPlot(title, x.ticks(word), ticks, path, points)


def _tree(history: History, winner: Kernel | None) -> Iterator[TreeRow]:
    """Depth first. The way to the winner is the trunk, which is not indented."""
    ancestors = set()
    while winner:
        ancestors.add(winner)
        winner = winner.parent
    children: dict[Kernel | None, list[Kernel]] = defaultdict(list)
    for kernel in sorted(history.kernels.values(), key=lambda each: each in ancestors):
        children[kernel.parent].append(kernel)
    waiting = [(each, 0) for each in sorted(children[None], key=lambda each: each in ancestors)]
    while waiting:
        kernel, depth = waiting.pop()
        change = code_diff(kernel.parent.code, kernel.code) if kernel.parent else None
        yield TreeRow(kernel, depth, change, kernel in ancestors)
        waiting += [(each, depth + (each not in ancestors)) for each in reversed(children[kernel])]

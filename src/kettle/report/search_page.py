"""The page of a search: its progress, its tree, and what each kernel changed."""

import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from kettle.record.bench import Task
from kettle.record.episode import Episode
from kettle.record.folder import RunFolder
from kettle.record.replacing import replace_file
from kettle.record.speedup import Basis
from kettle.record.units import format_prefixed
from kettle.report.axes import Axis, log_axis, tick_label
from kettle.report.charts import FRAME
from kettle.report.pages import render_trace
from kettle.report.rendering import render, script_of
from kettle.report.trace import CodeDiff, code_diff
from kettle.search.history import History, Kernel
from kettle.search.result import SearchResult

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


def write_search_page(
    folder: RunFolder, task: Task, history: History, episodes: list[Episode], result: SearchResult
) -> None:
    """With each episode's own page. Raises OSError."""
    basis = Basis(result.clock)
    for episode in episodes:
        replace_file(folder.page(episode.name), render_trace(episode, basis=basis).encode())
    counts = range(1, len(history.evaluations) + 1)
    plots = [_plot("Evaluations", counts, tick_label, history)]
    if result.cost_usd:
        plots.append(_plot("Cost", _costs_usd(history, episodes), "${:g}".format, history))
    page = render(
        "search.html",
        task=task,
        basis=basis,
        result=result,
        plots=list(filter(None, plots)),
        frame=FRAME,
        rows=list(_tree(history, history.kernels.get(result.best or ""))),
        script=script_of("trace"),
    )
    replace_file(folder.search_page, page.encode())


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

"""What a search does next, and when it is over. Both follow from its record alone."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from kettle.judge.candidate import Candidate
from kettle.record.errors import StatusError
from kettle.record.events import SearchStep, StepKind
from kettle.record.speedup import time_us
from kettle.search.history import History, Kernel
from kettle.tools.editing import candidate_name
from kettle.tune.space import Space

GAIN = 1.02
_LINES, _STALLED_AFTER, _EXPLORE_EVERY, _TUNE_EVERY = 3, 4, 5, 6
_NEAR_FLOOR = 0.95


@dataclass(frozen=True)
class Move:
    kind: StepKind
    parent: Kernel | None = None
    line: int | None = None
    """None opens a new line."""


def next_move(history: History, steps: Sequence[SearchStep]) -> Move:
    """`steps` has those that are under way too, so that parallel episodes spread out.

    A line is one design with its refinements. The best kernel of each of the leading lines is
    refined in turn, until that line has stalled.
    """
    if not (ranked := history.ranked()):
        # A start that fails, such as a kernel from another GPU, is mended by every other episode.
        starts = [k for k in history.kernels.values() if _step_of(k).kind == "start"]
        mend = starts and len(steps) % 2
        return Move("refine", starts[0], _step_of(starts[0]).line) if mend else Move("explore")
    if tuning := tuning_move(ranked[0], steps):
        return tuning
    lines: dict[int, list[Kernel]] = {}
    for kernel in ranked:
        lines.setdefault(_step_of(kernel).line, []).append(kernel)
    options = []
    for rank, (line, kernels) in enumerate(lines.items()):
        since = _last_gain(kernels)
        tries = sum(step.line == line and step.number > since for step in steps)
        # The leader is refined for longer, and the others only while few are ahead of them.
        if rank < _LINES and tries < _STALLED_AFTER * (1 if rank else 2):
            options.append((tries + 2 * rank, rank, Move("refine", kernels[0], line)))
    if not options or (len(steps) + 1) % _EXPLORE_EVERY == 0:
        return Move("explore", ranked[0])
    return min(options)[-1]


def tuning_move(best: Kernel, steps: Sequence[SearchStep]) -> Move | None:
    tunings = [step for step in steps if step.kind == "tune"]
    if (
        best.is_tuned
        or not best.speedups
        or (tunings and len(steps) - tunings[-1].number < _TUNE_EVERY)
    ):
        return None
    if any(candidate_name(step.parent_code or "") == best.name for step in tunings):
        return None
    try:
        Space(Candidate(code=best.code))
    except StatusError:
        return None
    return Move("tune", best, _step_of(best).line)


def episodes_without_gain(history: History, finished: Iterable[SearchStep]) -> int:
    since = _last_gain(history.ranked())
    return sum(step.number > since and step.kind in ("explore", "refine") for step in finished)


def is_near_floor(history: History) -> bool:
    """A profile covers one workload, and a CPU's peaks move with its load."""
    for kernel in history.ranked()[:1]:
        verdict = kernel.telling_verdict
        roof = verdict.profile and verdict.profile.roofline
        if roof and roof.floor_us and verdict.target == "cuda" and len(verdict.workloads) < 2:
            taken_us = time_us(verdict, history.clock)
            return bool(
                taken_us and (roof.attainable_us or roof.floor_us) >= _NEAR_FLOOR * taken_us
            )
    return False


def _last_gain(kernels: Iterable[Kernel]) -> int:
    """The number of the last episode that beat the gain before it by more than noise."""
    number, best_us = 0, math.inf
    for kernel in sorted(kernels, key=lambda each: _step_of(each).number):
        if not number or GAIN * kernel.time_us < best_us:
            number, best_us = _step_of(kernel).number, kernel.time_us
    return number


def _step_of(kernel: Kernel) -> SearchStep:
    assert kernel.episode.header.step
    return kernel.episode.header.step

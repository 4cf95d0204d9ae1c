"""Every kernel that some episodes have tried, and what came of it."""

import math
import statistics
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from kettle.agent.json_values import object_or_none
from kettle.record.episode import Episode, Turn
from kettle.record.events import Result, ToolCall
from kettle.record.speedup import Basis, Speedup, speedup_of, time_us
from kettle.record.units import format_ratio, format_us
from kettle.record.verdict import Clock, Status, Verdict
from kettle.tools.editing import candidate_name
from kettle.tools.registry import CANDIDATE, EDIT, NOTE, TUNE

_MAX_NOTE_CHARS, _MAX_CAUSE_CHARS = 240, 140


@dataclass(eq=False)
class Kernel:
    name: str
    code: str
    parent: "Kernel | None"
    note: str
    episode: Episode
    """The first that tried it."""
    verdicts: list[Verdict] = field(default_factory=list)
    speedups: list[float] = field(default_factory=list)
    times_us: list[float] = field(default_factory=list)
    is_tuned: bool = False

    @property
    def failure(self) -> Verdict | None:
        """One failure rules a kernel out, whatever else it passed."""
        return next((each for each in self.verdicts if not each.status.passed), None)

    @property
    def is_correct(self) -> bool:
        return not self.failure and any(each.status is Status.CORRECT for each in self.verdicts)

    @property
    def time_us(self) -> float:
        """Infinite unless it is correct and timed. A speedup would add the reference's noise."""
        return statistics.median(self.times_us) if self.times_us and not self.failure else math.inf

    @property
    def telling_verdict(self) -> Verdict:
        profiled = [each for each in self.verdicts if each.profile]
        return self.failure or (profiled or self.verdicts)[-1]

    @property
    def outcome(self) -> str:
        if failure := self.failure:
            return f"{failure.status}: {_short(failure.message, _MAX_CAUSE_CHARS)}"
        if not self.speedups:
            return "correct, and not timed" if self.is_correct else "built"
        return f"{format_us(self.time_us)}, {format_ratio(statistics.median(self.speedups))}"

    def __str__(self) -> str:
        origin = f" (from {self.parent.name})" if self.parent else ""
        return f"{self.name}{origin}: {self.outcome.rstrip('.')}. {self.note}".strip()


@dataclass(frozen=True)
class KernelTrial:
    """One evaluation."""

    kernel: Kernel
    episode: Episode
    turn: int
    event: Result


class History:
    def __init__(
        self, clock: Clock, episodes: Iterable[Episode] = (), timeout_s: float = 0
    ) -> None:
        """A kernel is not blamed for passing a time limit that was shorter than `timeout_s`."""
        self.clock = clock
        self._timeout_s = timeout_s
        self.kernels: dict[str, Kernel] = {}
        self.evaluations: list[KernelTrial] = []
        self._latest: dict[str, Kernel] = {}
        found = [(episode, *each) for episode in episodes for each in _results(episode)]
        for each in sorted(found, key=lambda each: each[-1].at):
            self._add(*each)

    def add_latest(self, episode: Episode) -> KernelTrial | None:
        """Call it once after each result. None unless that is a verdict on a kernel."""
        return self._add(episode, *list(_results(episode))[-1])

    def ranked(self) -> list[Kernel]:
        """The correct ones, the fastest first."""
        correct = [each for each in self.kernels.values() if each.is_correct]
        return sorted(correct, key=lambda kernel: kernel.time_us)

    def notes(self, fastest: int, latest: int) -> list[str]:
        """A line for each of the fastest kernels and of the latest, in the order of their trial."""
        kernels = list(self.kernels.values())
        chosen = {*self.ranked()[:fastest], *kernels[-latest:]}
        return [str(each) for each in kernels if each in chosen]

    def _add(
        self, episode: Episode, turn: Turn, call: ToolCall, event: Result
    ) -> KernelTrial | None:
        code, verdict = event.result.code, event.result.verdict
        if not (code and verdict and verdict.status.is_judged):
            return None
        limit_s = episode.header.judge.get("timeout_s", math.inf)
        if verdict.status is Status.TIMEOUT and limit_s < self._timeout_s:
            return None
        arguments = object_or_none(call.arguments) or {}
        said = arguments.get(NOTE.name) or turn.reply.text.partition("```")[0]
        note = _short(str(said), _MAX_NOTE_CHARS)
        if (name := candidate_name(code)) not in self.kernels:
            named = str(arguments.get(CANDIDATE.name)).strip().lower()
            parent = self.kernels.get(named) or self._before(episode)
            if not parent and call.name == EDIT and self.evaluations:
                parent = self.evaluations[-1].kernel
            self.kernels[name] = Kernel(name, code, parent, note, episode)
        kernel = self._latest[episode.name] = self.kernels[name]
        kernel.note = kernel.note or note
        kernel.verdicts.append(verdict)
        kernel.is_tuned |= call.name == TUNE
        speedup, taken_us = speedup_of(verdict, Basis(self.clock)), time_us(verdict, self.clock)
        if isinstance(speedup, Speedup) and taken_us:
            kernel.speedups.append(speedup.value)
            kernel.times_us.append(taken_us)
        self.evaluations.append(KernelTrial(kernel, episode, turn.number, event))
        return self.evaluations[-1]

    def _before(self, episode: Episode) -> Kernel | None:
        step = episode.header.step
        given = step and step.parent_code and self.kernels.get(candidate_name(step.parent_code))
        return self._latest.get(episode.name) or given or None


def _results(episode: Episode) -> Iterator[tuple[Turn, ToolCall, Result]]:
    for turn in episode.turns:
        yield from ((turn, *each) for each in zip(turn.reply.calls, turn.results, strict=False))


def _short(text: str, limit_chars: int) -> str:
    line = " ".join(text[: 4 * limit_chars].split())
    return line if len(line) <= limit_chars else f"{line[:limit_chars]}…"

"""Runs a search: keeps episodes in flight until it is over, and then judges its winner."""

import functools
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import replace

from kettle.executor.in_flight import InFlight
from kettle.judge.client import secret_seed
from kettle.problems.sizes import derive_seed
from kettle.record.episode import Episode
from kettle.record.errors import StatusError
from kettle.record.events import Ending, Header, Limits, Result, SearchStep, Step, Tokens
from kettle.record.speedup import Basis, Speedup, speedup_of
from kettle.record.verdict import Status, Verdict
from kettle.sandbox.stopping import check_for_stop
from kettle.search import policy
from kettle.search.briefs import brief
from kettle.search.episodes import KETTLE, Proposer, SearchEpisodes
from kettle.search.history import History, Kernel
from kettle.search.policy import Move
from kettle.search.result import SearchResult, StopReason
from kettle.search.settings import SearchSettings, require_clock
from kettle.search.store import open_state, read_steps, spent_on

_MOST_FAULTS_IN_A_ROW = 3
_JUDGE = ""
"""Stands beside the models' names, for faults of the machine."""


class Searcher:
    """All that it knows is in the episodes' logs, so the same search again goes on from there."""

    def __init__(
        self,
        episodes: SearchEpisodes,
        proposers: Mapping[str, Proposer],
        settings: SearchSettings,
        start: str | None = None,
        say: Callable[[str], None] = lambda line: None,
        files: Mapping[str, str] | None = None,
    ) -> None:
        """`files` are the problem's own. Raises StatusError for a folder of another search."""
        plan, task = episodes.plan, episodes.task
        require_clock(settings.clock, task.target)
        terms: dict[str, object] = {"problem": task.source, "device": task.device, "start": start}
        terms["choice of the judge's options"] = plan.judge.model_dump(exclude_defaults=True)
        terms["version of the problem's modules or data"] = files
        seed = secret_seed() if plan.judge.seed is None else plan.judge.seed
        self._state = open_state(episodes.folder, terms, settings.clock, seed)
        judge = plan.judge.model_copy(update={"seed": derive_seed(self._state.seed, "search")})
        self._episodes = replace(episodes, plan=plan.model_copy(update={"judge": judge}))
        self._proposers = proposers
        self._settings = settings
        self._start = start
        self._say = say
        self.steps = {each.name: each for each in read_steps(episodes.folder)}
        """Each episode by its name, as it last stood."""
        self.history = History(settings.clock, self._searching())
        self._lock = threading.RLock()
        self._faults: Counter[str] = Counter()
        self._fault: str | None = None
        self.fault_ending = Ending.NOT_JUDGED
        self._zero_s = time.monotonic() - self._state.seconds

    def search(self, on_abort: Callable[[], object] = lambda: None) -> StopReason:
        """`on_abort` breaks off the model calls in flight."""
        if self._start is not None:
            self._play_own(Move("start"), self._start)
        waiting = [each for each in self._searching() if not each.scored]
        with InFlight[str, Episode](self._settings.parallel) as flight:
            try:
                while True:
                    with self._lock:
                        while flight.has_room and (found := self._next(waiting, flight.keys)):
                            flight.start(found[0].name, functools.partial(self._play, *found))
                    if not flight.keys:
                        return self._stop_reason() or "evaluations"
                    flight.finished()
                    check_for_stop()
            except BaseException:
                on_abort()
                raise
            finally:
                self._save()

    def conclude(self, stopped: StopReason) -> SearchResult:
        """A kernel that fails its last verdict makes way for the next."""
        ranked, verdict, winner = self.finalists(), None, None
        start = next((each for each in ranked if self._is_start(each)), None)
        for kernel in ranked:
            if (last := self._final_verdict(kernel)).status.passed:
                winner, verdict = kernel, last
                break
        speedup = verdict and speedup_of(verdict, Basis(self._settings.clock))
        tokens, cost_usd = self.spent()
        start_verdict = self._final_verdict(start) if start else None
        self._save()
        return SearchResult(
            status="correct" if winner else "no_kernel",
            stopped=stopped,
            fault=self.fault if stopped == "fault" else None,
            clock=self._settings.clock,
            best=winner.name if winner else None,
            code=winner.code if winner else None,
            verdict=verdict,
            speedup=speedup.value if isinstance(speedup, Speedup) else None,
            start_verdict=start_verdict,
            evaluations=len(self.history.evaluations),
            tool_calls=sum(each.tool_calls for each in self._searching()),
            episodes=len(self._searching()),
            tokens=tokens.total if tokens else None,
            cost_usd=cost_usd,
            seconds=self._state.seconds,
        )

    def finalists(self) -> list[Kernel]:
        """The user's own kernel gives way only to one that is faster by more than noise."""
        return sorted(
            self.history.ranked(),
            key=lambda each: each.time_us / (policy.GAIN if self._is_start(each) else 1),
        )

    def spent(self) -> tuple[Tokens | None, float | None]:
        return spent_on(self.steps.values())

    @property
    def fault(self) -> str:
        reasons = (each.stop_reason() for each in self._proposers.values())
        return " ".join(filter(None, (*reasons, self._fault)))

    def _is_start(self, kernel: Kernel) -> bool:
        return _step(kernel.episode).kind == "start"

    def _searching(self) -> list[Episode]:
        return [each for each in self.steps.values() if _step(each).kind != "final"]

    def _usable(self) -> list[str]:
        return [
            name
            for name, proposer in self._proposers.items()
            if not proposer.stop_reason() and self._faults[name] < _MOST_FAULTS_IN_A_ROW
        ]

    def _stop_reason(self) -> StopReason | None:
        """The evaluations are kept by each episode's own limit."""
        settings = self._settings
        with self._lock:
            finished = [_step(each) for each in self._searching() if each.scored]
            if self._faults[_JUDGE] >= _MOST_FAULTS_IN_A_ROW:
                return "fault"
            if settings.seconds and time.monotonic() - self._zero_s >= settings.seconds:
                return "time"
            if settings.cost_usd and (self.spent()[1] or 0) >= settings.cost_usd:
                return "cost"
            if policy.is_near_floor(self.history):
                return "floor"
            if policy.episodes_without_gain(self.history, finished) >= settings.patience:
                return "plateau"
            if not self._proposers:
                return "no_model"
            return None if self._usable() else "fault"

    def _next(self, waiting: list[Episode], running: list[str]) -> tuple[Episode, bool] | None:
        """An episode to play, and whether it is new."""
        stopped, left = self._stop_reason(), self._evaluations_left(running)
        while waiting:
            episode = waiting.pop(0)
            model = _step(episode).model
            # A reply that was paid for is judged, even where no other may follow.
            may_go_on = (
                model is None or episode.pending or (not stopped and model in self._usable())
            )
            fits = _most_calls(episode) - episode.tool_calls <= left
            if may_go_on and model in (None, *self._proposers) and fits:
                return episode, False
        if left <= 0 or stopped not in (None, "no_model"):
            return None
        steps = [_step(each) for each in self._searching()]
        move = policy.next_move(self.history, steps)
        if stopped and move.kind != "tune":
            return None
        return self._begin(move, move.parent.code if move.parent else None, left), True

    def _evaluations_left(self, running: list[str]) -> int:
        """Each tool call counts, and so does each that an episode in flight may still make."""
        return (self._settings.most_evaluations or sys.maxsize) - sum(
            _most_calls(each) if each.name in running else each.tool_calls
            for each in self._searching()
        )

    def _begin(self, move: Move, code: str | None, most_calls: int) -> Episode:
        number = max((_step(each).number for each in self.steps.values()), default=0) + 1
        model, turns, text = None, 1, ""
        if move.kind in ("explore", "refine"):
            played = Counter(_step(each).model for each in self.steps.values())
            model = min(self._usable(), key=played.__getitem__)
            turns, text = self._settings.turns, brief(move, number, self.history)
        step = SearchStep(
            number=number,
            kind=move.kind,
            line=move.line or number,
            model=model,
            parent=move.parent.episode.name if move.parent else None,
            parent_code=code,
        )
        limits = Limits(turns=turns, tool_calls=min(turns, most_calls))
        episode = self._episodes.start(
            step, self._proposer(step), self._settings.tools, limits, text
        )
        self.steps[episode.name] = episode
        return episode

    def _proposer(self, step: SearchStep) -> Proposer:
        return KETTLE if step.model is None else self._proposers[step.model]

    def _play(self, episode: Episode, is_new: bool) -> Episode:
        step = _step(episode)
        episode = self._episodes.play(
            episode.name,
            self._proposer(step),
            self._watch,
            lambda: bool(self._stop_reason()),
            is_new,
        )
        assert episode.end
        ending, message = episode.end.ending, episode.end.message
        if ending is Ending.BAD_PROBLEM:
            raise StatusError(Status.BAD_PROBLEM, message)
        with self._lock:
            if episode.scored:
                self._faults[_JUDGE] = self._faults[step.model or _JUDGE] = 0
            elif ending is not Ending.INTERRUPTED:
                blamed = step.model if ending is Ending.PROVIDER_FAULT else None
                self._faults[blamed or _JUDGE] += 1
                self._fault, self.fault_ending = message, ending
                self._say(f"{episode.name} ended with {ending}: {message}")
        return episode

    def _watch(self, episode: Episode, event: Header | Step) -> None:
        with self._lock:
            self.steps[episode.name] = episode
            if not isinstance(event, Result) or _step(episode).kind == "final":
                return
            if trial := self.history.add_latest(episode):
                most, count = self._settings.most_evaluations, len(self.history.evaluations)
                is_best = self.history.ranked()[:1] == [trial.kernel]
                self._say(
                    f"[{count}{f'/{most}' if most else ''}{', best' * is_best}] {trial.kernel}"
                )
            self._save()

    def _final_verdict(self, kernel: Kernel) -> Verdict:
        return self._play_own(Move("final", kernel), kernel.code)

    def _play_own(self, move: Move, code: str) -> Verdict:
        """Unless it has been played. On a thread, as the loop would keep Ctrl-C to itself."""
        alike = (each for each in self.steps.values() if _step(each).kind == move.kind)
        begun = next(
            (e for e in alike if move.kind == "start" or _step(e).parent_code == code), None
        )
        if not (episode := begun or self._begin(move, code, 1)).scored:
            with InFlight[str, Episode](1) as flight:
                flight.start(episode.name, functools.partial(self._play, episode, not begun))
                episode = flight.finished()[1]
        check_for_stop()
        assert episode.end
        if not episode.scored:
            raise StatusError(Status.NOT_JUDGED, episode.end.message)
        return episode.attempts[-1].verdict

    def _save(self) -> None:
        self._state.seconds = time.monotonic() - self._zero_s
        self._state.save(self._episodes.folder)


def _step(episode: Episode) -> SearchStep:
    assert episode.header.step
    return episode.header.step


def _most_calls(episode: Episode) -> int:
    return episode.header.limits.tool_calls or 0

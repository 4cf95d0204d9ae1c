"""Runs the episodes that are left: for each model a queue, and a thread for each in flight."""

import threading
import time
from collections import Counter, deque
from collections.abc import Callable
from dataclasses import dataclass, field

from kettle.record.events import Ending
from kettle.record.log import LogError
from kettle.record.plan import Planned
from kettle.record.rows import EpisodeRow, damaged_row, planned_row
from kettle.sandbox.stopping import Interrupted, stoppable
from kettle.sweep.circuit_breaker import CircuitBreaker
from kettle.sweep.episode_runner import EpisodeRunner
from kettle.sweep.grid import sections
from kettle.sweep.model_limiter import ModelLimiter
from kettle.sweep.resume import ResumePlan

ATTEMPTS = 2
_WATCH_S = 0.05
_WIND_DOWN_S = 20


@dataclass
class ModelQueue:
    limiter: ModelLimiter
    waiting: deque[tuple[Planned, int]]
    """Each with the number of its attempt."""
    running: int = 0
    finished: int = 0


@dataclass
class Scheduler:
    resume: ResumePlan
    queues: list[ModelQueue]
    runner: EpisodeRunner
    breaker: CircuitBreaker
    say: Callable[[str], None]
    started_s: float = field(default_factory=time.monotonic)
    _threads: list[threading.Thread] = field(default_factory=list)
    _said: Counter[str] = field(default_factory=Counter)
    _lock: threading.Lock = field(default_factory=threading.Lock)

    def run(self, tick: Callable[[], None]) -> None:
        """After a tripped breaker, model calls in flight are awaited. Ctrl-C breaks them off."""
        try:
            for queue in self.queues:
                for _ in range(min(queue.limiter.model.concurrency, len(queue.waiting))):
                    # A daemon, so that one that is stuck cannot outlast Ctrl-C.
                    thread = threading.Thread(target=self._work, args=(queue,), daemon=True)
                    thread.start()
                    self._threads.append(thread)
            while self._alive():
                tick()
                time.sleep(_WATCH_S)
        except BaseException:
            self.breaker.trip("Stopping.")
            for queue in self.queues:
                queue.limiter.provider.close()
            until_s = time.monotonic() + _WIND_DOWN_S
            while self._alive() and time.monotonic() < until_s:
                time.sleep(_WATCH_S)
            raise

    def left_s(self) -> float | None:
        """The slowest model's, at its rate so far. None until each has finished an episode."""
        busy = [q for q in self.queues if (q.running or q.waiting) and not q.limiter.breaker.reason]
        if not busy or not all(queue.finished for queue in busy):
            return None
        rounds = max((len(queue.waiting) + queue.running / 2) / queue.finished for queue in busy)
        return rounds * (time.monotonic() - self.started_s)

    def _alive(self) -> int:
        return sum(thread.is_alive() for thread in self._threads)

    def _work(self, queue: ModelQueue) -> None:
        with stoppable(self.breaker.tripped):
            while entry := self._take(queue):
                try:
                    self._play(queue, *entry)
                except Interrupted:
                    return
                except Exception as error:
                    cause = f"{type(error).__name__}: {error}"
                    self.breaker.trip(f"A fault of kettle or the machine stops the sweep: {cause}")
                finally:
                    with self._lock:
                        queue.running -= 1

    def _take(self, queue: ModelQueue) -> tuple[Planned, int] | None:
        """A stopped model's tool calls are still judged, as their replies are paid for."""
        with self._lock:
            while queue.waiting and not self.breaker.tripped.is_set():
                planned, attempt = queue.waiting.popleft()
                row = self.resume.rows.get(planned.episode)
                if not queue.limiter.is_stopped() or (row and row.pending):
                    queue.running += 1
                    return planned, attempt
        return None

    def _play(self, queue: ModelQueue, planned: Planned, attempt: int) -> None:
        rows = self.resume.rows
        before = rows.get(planned.episode) or planned_row(planned)
        try:
            row = self.runner.play(planned, queue.limiter, before.begun, attempt)
        except LogError as error:
            row = damaged_row(planned, error)
        rows[planned.episode] = row
        self._note_outcome(queue.limiter, sections(planned)[2], row, before.failed)
        may_pass = row.ending in (Ending.PROVIDER_FAULT, Ending.NOT_JUDGED)
        with self._lock:
            if may_pass and not row.damaged and attempt < ATTEMPTS:
                queue.waiting.append((planned, attempt + 1))
            else:
                queue.finished += 1

    def _note_outcome(
        self, limiter: ModelLimiter, problem: str, row: EpisodeRow, again: bool
    ) -> None:
        if row.scored:
            self.breaker.worked()
        if not row.failed:
            return
        where = limiter.model.name if row.ending == Ending.PROVIDER_FAULT else problem
        with self._lock:
            self._said[where] += 1
            is_news = self._said[where] == 1
        if is_news:
            self.say(f"{row.ending} for {where}: {row.message}")
        if again:
            # Or a few hopeless problems would stop each later command before it got to the rest.
            return
        reason = f"it fails on problem after problem. {row.message}"
        if row.ending == Ending.PROVIDER_FAULT:
            limiter.breaker.failed(problem, reason)
        elif row.ending == Ending.NOT_JUDGED:
            self.breaker.failed(problem, f"The judge is stopped: {reason}")

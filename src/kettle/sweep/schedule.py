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
from kettle.sweep.brake import Brake
from kettle.sweep.grid import scopes
from kettle.sweep.lane import Lane
from kettle.sweep.outlook import Outlook
from kettle.sweep.player import Player

ATTEMPTS = 2
_WATCH_S = 0.05
_WIND_DOWN_S = 20


@dataclass
class Queue:
    lane: Lane
    waiting: deque[tuple[Planned, int]]
    """Each with the number of its attempt."""
    running: int = 0
    finished: int = 0


@dataclass
class Schedule:
    outlook: Outlook
    queues: list[Queue]
    player: Player
    brake: Brake
    say: Callable[[str], None]
    started_s: float = field(default_factory=time.monotonic)
    _threads: list[threading.Thread] = field(default_factory=list)
    _said: Counter[str] = field(default_factory=Counter)
    _lock: threading.Lock = field(default_factory=threading.Lock)

    def run(self, tick: Callable[[], None]) -> None:
        """After a pulled brake, model calls in flight are awaited. After Ctrl-C they are not."""
        try:
            for queue in self.queues:
                for _ in range(min(queue.lane.model.concurrency, len(queue.waiting))):
                    # A daemon, since nothing can break off a call of a provider's SDK.
                    thread = threading.Thread(target=self._work, args=(queue,), daemon=True)
                    thread.start()
                    self._threads.append(thread)
            while self._alive():
                tick()
                time.sleep(_WATCH_S)
        except BaseException:
            self.brake.pull("Stopping.")
            until_s = time.monotonic() + _WIND_DOWN_S
            while self._alive() > self._calls_in_flight() and time.monotonic() < until_s:
                time.sleep(_WATCH_S)
            raise

    def left_s(self) -> float | None:
        """The slowest model's, at its pace so far. None until each has finished an episode."""
        busy = [q for q in self.queues if (q.running or q.waiting) and not q.lane.brake.reason]
        if not busy or not all(queue.finished for queue in busy):
            return None
        rounds = max((len(queue.waiting) + queue.running / 2) / queue.finished for queue in busy)
        return rounds * (time.monotonic() - self.started_s)

    def _alive(self) -> int:
        return sum(thread.is_alive() for thread in self._threads)

    def _calls_in_flight(self) -> int:
        return sum(queue.lane.calls_in_flight for queue in self.queues)

    def _work(self, queue: Queue) -> None:
        with stoppable(self.brake.pulled):
            while entry := self._take(queue):
                try:
                    self._play(queue, *entry)
                except Interrupted:
                    return
                except Exception as error:
                    cause = f"{type(error).__name__}: {error}"
                    self.brake.pull(f"A fault of kettle or the machine stops the sweep: {cause}")
                finally:
                    with self._lock:
                        queue.running -= 1

    def _take(self, queue: Queue) -> tuple[Planned, int] | None:
        """A stopped model's tool calls are still judged, as their replies are paid for."""
        with self._lock:
            while queue.waiting and not self.brake.pulled.is_set():
                planned, attempt = queue.waiting.popleft()
                standing = self.outlook.standings.get(planned.episode)
                if not queue.lane.is_stopped() or (standing and standing.pending):
                    queue.running += 1
                    return planned, attempt
        return None

    def _play(self, queue: Queue, planned: Planned, attempt: int) -> None:
        standings = self.outlook.standings
        before = standings.get(planned.episode) or planned_row(planned)
        try:
            standing = self.player.play(planned, queue.lane, before.begun, attempt)
        except LogError as error:
            standing = damaged_row(planned, error)
        standings[planned.episode] = standing
        self._heed(queue.lane, scopes(planned)[2], standing, before.failed)
        may_pass = standing.ending in (Ending.PROVIDER_FAULT, Ending.NOT_JUDGED)
        with self._lock:
            if may_pass and not standing.damaged and attempt < ATTEMPTS:
                queue.waiting.append((planned, attempt + 1))
            else:
                queue.finished += 1

    def _heed(self, lane: Lane, problem: str, standing: EpisodeRow, again: bool) -> None:
        if standing.scored:
            self.brake.worked()
        if not standing.failed:
            return
        where = lane.model.name if standing.ending == Ending.PROVIDER_FAULT else problem
        with self._lock:
            self._said[where] += 1
            is_news = self._said[where] == 1
        if is_news:
            self.say(f"{standing.ending} for {where}: {standing.message}")
        if again:
            # Or a few hopeless problems would stop each later command before it got to the rest.
            return
        reason = f"it fails on problem after problem. {standing.message}"
        if standing.ending == Ending.PROVIDER_FAULT:
            lane.brake.failed(problem, reason)
        elif standing.ending == Ending.NOT_JUDGED:
            self.brake.failed(problem, f"The judge is stopped: {reason}")

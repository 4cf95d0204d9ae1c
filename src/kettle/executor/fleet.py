"""Judges behind one or more `kettle serve`: choosing a server, and going on when one is lost."""

import logging
import math
import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass, field

from kettle.executor.base import REMOTE_SIZE, Executor, PerProcess
from kettle.executor.http import HttpClient, ServerBusy, ServerDown
from kettle.executor.request import R, Request
from kettle.judge.client import problem_key
from kettle.record.errors import StatusError
from kettle.record.escaping import showable
from kettle.record.verdict import Status
from kettle.sandbox.stopping import check_for_stop
from kettle.settings import outage_s

_LOG = logging.getLogger("kettle")
_BUSY_S = 3600.0
_POLL_S = 1.0
_WATCH_S = 0.1
# A server answers a poll within this time, unless it is in trouble.
_PROMPT_S = 0.5
# A problem file runs unconfined, so one request could otherwise take down server after server.
_MOST_LOSSES = 3


@dataclass(eq=False)
class _ServerState:
    """A server as this process last saw it."""

    client: HttpClient
    is_up: bool = False
    judges: int = 1
    ours: int = 0
    others: int = 0
    """Requests in flight from this process, and from all other clients."""
    warm: set[str] = field(default_factory=set)
    full_until_s: float = -math.inf
    is_polled: bool = False
    polled_at_s: float = -math.inf
    """Whether a question about its health is open, and when the last one was put."""
    up_at_s: float = -math.inf
    down_at_s: float = -math.inf
    fault: str = ""

    def cost(self, key: str) -> tuple[bool, float, bool, float]:
        """First silence, then a wait for a judge, then a cold problem, then busy judges."""
        load = (self.ours + self.others + 1) / self.judges
        return (
            self.is_polled and not self.is_about_to_answer,
            max(load, 1),
            key not in self.warm,
            load,
        )

    @property
    def is_about_to_answer(self) -> bool:
        return self.is_polled and time.monotonic() < self.polled_at_s + _PROMPT_S


class _Balancer:
    """Asks for health in the background, so a server that hangs holds up no request."""

    def __init__(self, clients: Sequence[HttpClient], outage_s: float) -> None:
        self._servers = [_ServerState(client) for client in clients]
        self._outage_s = outage_s
        self._changed = threading.Condition()

    def take(self, key: str, avoid: _ServerState | None = None) -> _ServerState:
        """Waits for a server that is up. Raises ServerDown when the wait is over."""
        started_s, servers = time.monotonic(), [each for each in self._servers if each is not avoid]
        with self._changed:
            while True:
                check_for_stop()
                for each in servers:
                    self._poll_if_due(each)
                self._changed.wait_for(
                    lambda: not any(e.is_about_to_answer for e in servers), _PROMPT_S
                )
                now_s = time.monotonic()
                if ready := [each for each in servers if each.is_up and each.full_until_s <= now_s]:
                    server = min(ready, key=lambda each: each.cost(key))
                    server.ours += 1
                    server.warm.add(key)
                    return server
                if avoid or self._is_hopeless(started_s):
                    raise ServerDown(" ".join(each.fault for each in servers))
                self._changed.wait(_WATCH_S)

    def give_back(self, server: _ServerState, error: BaseException | None) -> None:
        with self._changed:
            server.ours -= 1
            if isinstance(error, ServerBusy):
                server.full_until_s = time.monotonic() + error.pause_s
            elif isinstance(error, ServerDown):
                self._mark_down(server, error)

    def _is_hopeless(self, started_s: float) -> bool:
        """A server that has never answered is not waited for: its URL is most likely wrong."""
        return all(
            not each.is_up and each.down_at_s >= max(started_s, each.up_at_s + self._outage_s)
            for each in self._servers
        )

    def _poll_if_due(self, server: _ServerState) -> None:
        if not server.is_polled and time.monotonic() >= server.polled_at_s + _POLL_S:
            server.is_polled, server.polled_at_s = True, time.monotonic()
            threading.Thread(target=self._poll, args=[server], daemon=True).start()

    def _poll(self, server: _ServerState) -> None:
        ours_before = server.ours
        try:
            health = server.client.health()
        except StatusError as error:
            with self._changed:
                self._mark_down(server, error)
        else:
            with self._changed:
                server.is_up, server.judges, server.warm = True, health.judges, set(health.warm)
                server.others = max(0, health.busy + health.waiting - max(ours_before, server.ours))
        finally:
            with self._changed:
                server.is_polled = False
                self._changed.notify_all()

    def _mark_down(self, server: _ServerState, error: StatusError) -> None:
        if server.is_up or (len(self._servers) > 1 and not server.fault):
            _LOG.warning("%s Its work waits for it, or goes to another.", showable(str(error)))
        server.down_at_s = time.monotonic()
        if server.is_up:
            server.up_at_s = server.down_at_s
        server.is_up, server.fault = False, str(error)


class HttpExecutor(Executor):
    def __init__(self, urls: Sequence[str], token: str | None, size: int | None = None) -> None:
        """Raises StatusError for a wrong URL or a missing token."""
        given = (HttpClient(url, token) for url in urls)
        clients, wait_s = list({each.url: each for each in given}.values()), outage_s()
        super().__init__(size or REMOTE_SIZE * len(clients))
        self.urls = [client.url for client in clients]
        self._balancer = PerProcess(lambda: _Balancer(clients, wait_s), lambda _: None)

    def describe(self) -> str:
        balancer = self._balancer.get()
        balancer.give_back(balancer.take(""), None)
        return f"Judges: those of {', '.join(self.urls)}."

    def _execute(self, request: Request[R]) -> R:
        balancer, key = self._balancer.get(), problem_key(request.source, request.options)
        until_s, losses = time.monotonic() + _BUSY_S, 0
        while True:
            server = balancer.take(key)
            try:
                reply = self._post(server, request)
                break
            except (ServerBusy, ServerDown) as error:
                losses += isinstance(error, ServerDown) and error.lost_the_request
                if losses >= _MOST_LOSSES or time.monotonic() > until_s:
                    raise
        verdict = request.verdict_in(reply)
        if verdict is None or verdict.status is not Status.NOT_JUDGED:
            return reply
        # A server with a broken GPU answers fast, so it always has room and would get most work.
        try:
            return self._post(balancer.take(key, avoid=server), request)
        except StatusError:
            return reply

    def _post(self, server: _ServerState, request: Request[R]) -> R:
        failure = None
        try:
            return server.client.post(request)
        except StatusError as error:
            failure = error
            raise
        finally:
            self._balancer.get().give_back(server, failure)

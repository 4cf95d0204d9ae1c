"""When a model call may start, by the rate limits and the spending cap. Callers hold a lock."""

from collections import deque
from dataclasses import dataclass, field

_MINUTE_S = 60.0


@dataclass
class Charge:
    at_s: float
    tokens: int
    """An estimate, until the reply gives the count."""


@dataclass
class RateLimiter:
    """Requests are evenly spaced, since providers refuse a minute's worth at once."""

    requests_per_minute: float | None = None
    tokens_per_minute: float | None = None
    _not_before_s: float = float("-inf")
    _window: deque[Charge] = field(default_factory=deque)

    def wait_s(self, now_s: float, tokens: int) -> float:
        """A call that is larger than the whole limit goes when the last minute is empty."""
        while self._window and self._window[0].at_s <= now_s - _MINUTE_S:
            self._window.popleft()
        start_s = self._not_before_s
        if self.tokens_per_minute and self._window:
            used = sum(charge.tokens for charge in self._window)
            if used + tokens > self.tokens_per_minute:
                start_s = max(start_s, self._window[0].at_s + _MINUTE_S)
        return max(0.0, start_s - now_s)

    def start(self, now_s: float, tokens: int) -> Charge:
        if self.requests_per_minute:
            self.hold(now_s + _MINUTE_S / self.requests_per_minute)
        self._window.append(charge := Charge(now_s, tokens))
        return charge

    def hold(self, until_s: float) -> None:
        self._not_before_s = max(self._not_before_s, until_s)


@dataclass
class Budget:
    cap_usd: float | None
    spent_usd: float = 0.0
    unpriced: int = 0
    """The replies whose cost is not in `spent_usd`, as it is unknown."""
    _calls: int = 0
    _dearest_usd: float = 0.0

    @property
    def is_spent(self) -> bool:
        return self.cap_usd is not None and self.spent_usd >= self.cap_usd

    @property
    def has_room(self) -> bool:
        """Each call in flight is taken to cost as much as the dearest so far."""
        promised_usd = self.spent_usd + self._calls * self._dearest_usd
        return self.cap_usd is None or promised_usd < self.cap_usd

    def start(self) -> None:
        self._calls += 1

    def finish(self, cost_usd: float | None) -> None:
        self._calls -= 1
        self.unpriced += cost_usd is None
        self.spent_usd += cost_usd or 0.0
        self._dearest_usd = max(self._dearest_usd, cost_usd or 0.0)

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
    dearest_usd: float = 0.0
    _calls: int = 0
    _ceilings_usd: float = 0.0
    """What the calls in flight would cost if each reply were as long as it may be."""

    @property
    def is_spent(self) -> bool:
        return self.cap_usd is not None and self.spent_usd >= self.cap_usd

    @property
    def has_room(self) -> bool:
        """Whether the calls in flight are sure to leave some of the cap for one more.

        A ceiling rests on an estimate of tokens, so until one real cost is known calls go singly.
        """
        if self.cap_usd is None:
            return True
        if self._calls and not self.dearest_usd:
            return False
        reserved_usd = max(self._ceilings_usd, self._calls * self.dearest_usd)
        return self.spent_usd + reserved_usd < self.cap_usd

    def reserve(self, ceiling_usd: float) -> None:
        self._calls += 1
        self._ceilings_usd += ceiling_usd

    def release(self, ceiling_usd: float) -> None:
        self._calls -= 1
        # Rounding must leave nothing reserved once no call is in flight.
        self._ceilings_usd = self._ceilings_usd - ceiling_usd if self._calls else 0.0

    def book(self, cost_usd: float | None) -> None:
        self.unpriced += cost_usd is None
        self.spent_usd += cost_usd or 0.0
        self.dearest_usd = max(self.dearest_usd, cost_usd or 0.0)

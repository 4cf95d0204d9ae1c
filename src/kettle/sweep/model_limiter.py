"""One model of a sweep: its provider, rate-limited and priced for all of its episodes."""

import os
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass

from kettle.agent.providers.base import Halt, ModelCall, Provider, ProviderFault
from kettle.agent.providers.choice import open_provider
from kettle.agent.providers.prices import is_listed, list_price_usd
from kettle.agent.retries import RetryPolicy
from kettle.record.episode import Episode
from kettle.record.errors import StatusError, usage_error
from kettle.record.events import Ending, FaultKind, ModelReply, Tokens
from kettle.sandbox.stopping import check_for_stop
from kettle.sweep.circuit_breaker import CircuitBreaker
from kettle.sweep.config import ModelTable
from kettle.sweep.grid import Grid
from kettle.sweep.limits import Budget, Charge, RateLimiter

_WATCH_S = 0.1
_CHARS_PER_TOKEN = 3
# What a reply is taken to be able to reach where the request states no limit.
_LONGEST_REPLY_TOKENS = 128_000
_LASTING = {
    FaultKind.AUTH: "its key was refused",
    FaultKind.QUOTA: "its quota is used up",
    FaultKind.NOT_FOUND: "its server does not know it",
}
# One for all models, since they share the budget.
_admission = threading.Lock()


class EpisodeClock:
    """An episode's clock. Its waits for a turn are left out, as they are not the model's doing."""

    def __init__(self) -> None:
        self.waited_s = 0.0

    def __call__(self) -> float:
        return time.monotonic() - self.waited_s


def open_model(grid: Grid, model: ModelTable) -> Provider:
    """Raises StatusError for a missing key, and for a cap that could not be kept."""
    if model.is_replay:
        return grid.replay(model)
    try:
        return open_priced(model, "max_cost_usd" if grid.config.max_cost_usd else None)
    except StatusError as error:
        cause = str(error).replace("--api-key-env", "api_key_env")
        raise StatusError(error.status, cause) from None


def open_priced(model: ModelTable, cap: str | None) -> Provider:
    """`cap` names the setting that limits the cost, if there is one."""
    try:
        provider = open_provider(model.options, os.environ)
    except StatusError as error:
        raise StatusError(error.status, f"{model.name}: {error}") from None
    if cap and not (model.is_free or model.prices or is_listed(provider.agent)):
        provider.close()
        raise usage_error(
            f"{model.name} has no known price, so {cap} cannot be kept; give the model "
            "prices = { input = 1.25, output = 10 }, in dollars a million tokens (0 if free)."
        )
    return provider


class ModelLimiter:
    def __init__(
        self, model: ModelTable, provider: Provider, budget: Budget, say: Callable[[str], None]
    ) -> None:
        self.model = model
        self.provider = provider
        self.retry_policy = RetryPolicy(retries=model.retries)
        self.breaker = CircuitBreaker(lambda reason: say(f"{model.name} is stopped: {reason}"))
        self._budget = Budget(None) if model.is_free else budget
        self._rate_limiter = RateLimiter(model.requests_per_minute, model.tokens_per_minute)

    def is_stopped(self) -> bool:
        if self._budget.is_spent:
            self.breaker.trip(f"the cap of ${self._budget.cap_usd:,g} is reached.")
        return self.breaker.reason is not None

    def reply(self, episode: Episode, call: ModelCall, clock: EpisodeClock) -> ModelReply:
        asked_s = time.monotonic()
        tokens = _estimate_tokens(episode)
        ceiling_usd = self._ceiling_usd(tokens, call)
        charge = self._admit(tokens, ceiling_usd)
        clock.waited_s += time.monotonic() - asked_s
        cost_usd: float | None = 0.0
        try:
            reply = self._priced(self.provider.reply(episode, call))
            cost_usd = reply.cost_usd
            charge.tokens = reply.tokens.total if reply.tokens else charge.tokens
        except ProviderFault as fault:
            self._note_fault(fault)
            raise
        finally:
            with _admission:
                self._budget.release(ceiling_usd)
                self._budget.book(cost_usd)
        self.breaker.worked()
        if cost_usd is None and self._budget.cap_usd:
            self.breaker.trip("its server reports no tokens, so max_cost_usd cannot be kept.")
        return reply

    def _ceiling_usd(self, prompt_tokens: int, call: ModelCall) -> float:
        if self._budget.cap_usd is None:
            return 0.0
        # Writing to a cache costs more than plain input, and the estimate may be too low.
        output = call.max_output_tokens or _LONGEST_REPLY_TOKENS
        most = Tokens(input=2 * prompt_tokens, output=output)
        if self.model.prices:
            return self.model.prices.cost_usd(most)
        return list_price_usd(self.provider.agent, most) or 0.0

    def _admit(self, tokens: int, ceiling_usd: float) -> Charge:
        while True:
            check_for_stop()
            if self.is_stopped():
                raise Halt(Ending.INTERRUPTED, f"The model was stopped: {self.breaker.reason}")
            with _admission:
                wait_s = self._rate_limiter.wait_s(now_s := time.monotonic(), tokens)
                if not wait_s and self._budget.has_room:
                    self._budget.reserve(ceiling_usd)
                    return self._rate_limiter.start(now_s, tokens)
            time.sleep(min(wait_s or _WATCH_S, _WATCH_S))

    def _priced(self, reply: ModelReply) -> ModelReply:
        if not (self.model.prices and reply.tokens):
            return reply
        return reply.model_copy(update={"cost_usd": self.model.prices.cost_usd(reply.tokens)})

    def _note_fault(self, fault: ProviderFault) -> None:
        if fault.kind in _LASTING:
            self.breaker.trip(f"{_LASTING[fault.kind]}.")
        elif fault.kind is FaultKind.RATE_LIMIT and fault.retry_after_s:
            wait_s = min(fault.retry_after_s, self.retry_policy.longest_wait_s)
            with _admission:
                self._rate_limiter.hold(time.monotonic() + wait_s)


@dataclass
class LimitedProvider(Provider):
    """A model's limiter as one episode's provider."""

    limiter: ModelLimiter
    clock: EpisodeClock

    def __post_init__(self) -> None:
        self.agent, self.secrets = self.limiter.provider.agent, self.limiter.provider.secrets

    def reply(self, episode: Episode, call: ModelCall) -> ModelReply:
        return self.limiter.reply(episode, call, self.clock)


def _estimate_tokens(episode: Episode) -> int:
    if not episode.turns:
        return len(str(episode.prompt)) // _CHARS_PER_TOKEN
    turn = episode.turns[-1]
    added = sum(len(result.text) for _, result in turn.answered()) // _CHARS_PER_TOKEN
    return added + (turn.reply.tokens.total if turn.reply.tokens else 0)

"""One model call, tried again while the provider's faults may pass."""

import random
import time
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime

from kettle.agent.context import first_call, smaller_call
from kettle.agent.limits import left_in
from kettle.agent.providers.base import Halt, Provider, ProviderFault, output_limit
from kettle.record.episode import Episode
from kettle.record.events import Ending, Fault, FaultKind, ModelReply
from kettle.sandbox.stopping import check_for_stop

REQUEST_TIMEOUT_S = 3600.0
_MAX_MESSAGE_CHARS = 500
_WATCH_S = 0.1
_ADVICE = {
    FaultKind.AUTH: "Check the API key.",
    FaultKind.QUOTA: "Check the account's credit.",
    FaultKind.NOT_FOUND: "Check the model's name and the base URL.",
    FaultKind.BAD_REPLY: "Check the base URL and the provider.",
    FaultKind.CONTEXT_FULL: "The first prompt does not fit; give the server a longer context.",
}


@dataclass(frozen=True)
class RetryPolicy:
    retries: int = 5
    first_wait_s: float = 1.0
    longest_wait_s: float = 120.0

    def wait_s(self, fault: ProviderFault, retries_made: int) -> float | None:
        """None means giving up."""
        if not fault.may_pass or retries_made >= self.retries:
            return None
        # The jitter keeps episodes that failed together from coming back together.
        backoff_s = self.first_wait_s * 2.0**retries_made * random.uniform(0.75, 1.25)
        asked_s = fault.retry_after_s
        return min(backoff_s if asked_s is None else asked_s, self.longest_wait_s)


def ask(
    provider: Provider,
    episode: Episode,
    retry_policy: RetryPolicy,
    record: Callable[[Fault], None],
    clock: Callable[[], float] = time.monotonic,
) -> ModelReply:
    """The next reply, with its time. Raises Halt when there will be none."""
    agent, left_s = provider.agent, left_in(episode).seconds
    timeout_s = agent.request_timeout_s or REQUEST_TIMEOUT_S
    call = first_call(agent, episode, min(left_s or timeout_s, timeout_s))
    retries_made = 0
    while True:
        start = clock()
        try:
            reply = provider.reply(episode, call)
        except ProviderFault as fault:
            if fault.kind is FaultKind.CONNECTION and left_s and clock() - start >= left_s:
                message = "The time ran out during a model call, with no submission."
                raise Halt(Ending.TIME_LIMIT, message) from None
            message = _one_line(provider.secrets.hide_in_error(str(fault)))
            is_full = fault.kind is FaultKind.CONTEXT_FULL
            if is_full and (smaller := smaller_call(call, agent, episode, str(fault))):
                record(Fault(kind=fault.kind, message=message, retry_in_s=0))
                call = smaller
                continue
            wait_s = retry_policy.wait_s(fault, retries_made)
            record(Fault(kind=fault.kind, message=message, retry_in_s=wait_s))
            if wait_s is None:
                raise _halt(fault.kind, message, episode) from None
            pause(wait_s)
            retries_made += 1
        else:
            facts: dict[str, object] = {
                "seconds": max(0.0, clock() - start),
                "at": datetime.now(UTC),
            }
            facts["dropped_turns"] = call.dropped_turns or None
            if call.max_output_tokens != output_limit(agent):
                facts["max_output_tokens"] = call.max_output_tokens
            return reply.model_copy(update=facts)


def pause(time_s: float) -> None:
    """A sleep that a `stoppable` block can end."""
    until = time.monotonic() + time_s
    while (left_s := until - time.monotonic()) > 0:
        check_for_stop()
        time.sleep(min(left_s, _WATCH_S))


def _halt(kind: FaultKind, message: str, episode: Episode) -> Halt:
    if kind is FaultKind.CONTEXT_FULL and episode.turns:
        return Halt(Ending.CONTEXT_FULL, "The model's context is full, with no submission.")
    return Halt(Ending.PROVIDER_FAULT, f"{message.rstrip('.')}. {_ADVICE.get(kind, '')}".strip())


def _one_line(text: str) -> str:
    line = " ".join(text.split())
    return line if len(line) <= _MAX_MESSAGE_CHARS else line[:_MAX_MESSAGE_CHARS] + "…"

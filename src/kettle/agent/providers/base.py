"""What the loop asks of a provider, and the ways in which that fails."""

from dataclasses import dataclass
from typing import Protocol

from kettle.agent.secrets import Secrets
from kettle.record.episode import Episode, Turn
from kettle.record.events import Agent, Ending, FaultKind, ModelReply

_PASSING = (FaultKind.RATE_LIMIT, FaultKind.SERVER, FaultKind.CONNECTION, FaultKind.BAD_REPLY)
# The Messages API has no default of its own.
_MESSAGES_OUTPUT_TOKENS = 32_000


@dataclass(frozen=True)
class ModelCall:
    """What may differ between two tries for the same reply."""

    timeout_s: float
    max_output_tokens: int | None = None
    dropped_turns: int = 0

    def shown(self, episode: Episode) -> list[Turn]:
        return episode.turns[self.dropped_turns :]


def output_limit(agent: Agent) -> int | None:
    """The limit that the agent's requests state. None leaves it to the server."""
    default = _MESSAGES_OUTPUT_TOKENS if agent.model.startswith("anthropic/") else None
    return agent.max_output_tokens or default


class Provider(Protocol):
    """A provider keeps no state: it builds each request from the episode, so resuming is free."""

    agent: Agent
    secrets: Secrets

    def reply(self, episode: Episode, call: ModelCall) -> ModelReply:
        """Makes one model call, with no retry. Raises ProviderFault or Halt."""

    def close(self) -> None:
        """Only a provider that has connections has anything to do."""
        return


class ProviderFault(Exception):
    def __init__(self, kind: FaultKind, message: str, retry_after_s: float | None = None) -> None:
        super().__init__(message)
        self.kind = kind
        self.retry_after_s = retry_after_s

    @property
    def may_pass(self) -> bool:
        return self.kind in _PASSING


class Halt(Exception):
    """There will be no further reply, so the episode ends."""

    def __init__(self, ending: Ending, message: str) -> None:
        super().__init__(message)
        self.ending = ending

"""Makes a request smaller when the model's context cannot hold it."""

import re
from dataclasses import replace

from kettle.agent.providers.base import ModelCall, output_limit
from kettle.record.episode import Episode
from kettle.record.events import Agent

MIN_OUTPUT_TOKENS = 256
"""With less room for a reply than this, the context is full."""

_COUNTS_THE_REPLY = re.compile(r"max_(\w+_)?tokens|(for|in) the (completion|output)|output tokens")
# Newer vLLM says "at least N input tokens", which tells nothing of the room that is left.
_SIZES = [
    re.compile(pattern)
    for pattern in (
        r"length of (?P<context>\d{1,9}) tokens.{0,80}: (?P<input>\d{1,9}) tokens from",  # SGLang
        r"length is (?P<context>\d{1,9}) tokens.{0,80}\((?P<input>\d{1,9}) in the messages",  # vLLM
        r"length is (?P<context>\d{1,9}) tokens and your request has (?P<input>\d{1,9}) ",  # vLLM
        r"context limit: (?P<input>\d{1,9}) \+ \d+ > (?P<context>\d{1,9})",  # Anthropic
    )
]


def dropped_turns(agent: Agent, episode: Episode) -> int:
    """How many of the first turns the next request leaves out. One that was left out stays so."""
    if agent.keep_turns is None or not episode.turns:
        return 0
    return max(len(episode.turns) - agent.keep_turns, episode.turns[-1].reply.dropped_turns or 0)


def first_call(agent: Agent, episode: Episode, timeout_s: float) -> ModelCall:
    return ModelCall(timeout_s, output_limit(agent), dropped_turns(agent, episode))


def smaller_call(call: ModelCall, agent: Agent, episode: Episode, error: str) -> ModelCall | None:
    """Old turns go first, where that is allowed, and then the reply's room. None: it is full."""
    if agent.keep_turns and len(call.shown(episode)) > 1:
        return replace(call, dropped_turns=call.dropped_turns + 1)
    limit = call.max_output_tokens
    if limit is None or limit <= MIN_OUTPUT_TOKENS or not _COUNTS_THE_REPLY.search(error):
        return None
    sizes = next(filter(None, (pattern.search(error) for pattern in _SIZES)), None)
    # SGLang also refuses a request that fills the context exactly.
    room = int(sizes["context"]) - int(sizes["input"]) - 1 if sizes else limit
    if room < MIN_OUTPUT_TOKENS:
        return None
    halved = max(limit // 2, MIN_OUTPUT_TOKENS)
    return replace(call, max_output_tokens=room if room < limit else halved)

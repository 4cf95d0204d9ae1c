"""An episode that a trainer plays one reply at a time."""

import copy
import os
import sys
import time
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self, Unpack

from kettle.agent.context import dropped_turns
from kettle.agent.launch import start_log
from kettle.agent.loop import Loop
from kettle.agent.prompt_options import FilePath, TextOrFile, read_prompt
from kettle.agent.providers.chat import opening, tool_schemas
from kettle.agent.replies import implied_submission, prepared
from kettle.agent.tool_sets import SINGLE_TURN
from kettle.api.inputs import Given, Options, read_options, resolve_problem
from kettle.api.pool import Pool, choose_pool
from kettle.executor.choice import Remote
from kettle.record import events
from kettle.record.bench import Backend
from kettle.record.episode import Episode
from kettle.record.events import TEXT, End, Ending, Header, ModelReply
from kettle.record.folder import RunFolder
from kettle.record.log import EpisodeLog
from kettle.record.verdict import Verdict
from kettle.serve.outside import AwaitingReply, OutsideProvider, outside_header, outside_plan
from kettle.serve.rl import chat
from kettle.serve.rl.answers import Message, as_message, read_reply
from kettle.serve.rl.reward import DEFAULT_REWARD, Rule, episode_reward, read_rule
from kettle.tools.workbench import Workbench


@dataclass(frozen=True, kw_only=True)
class Step:
    messages: list[Message] = field(repr=False)
    """The conversation, with each reply as it was given, less turns that `keep_turns` drops."""
    new_messages: list[Message]
    """What the environment has just added."""
    tools: list[Message] = field(repr=False)
    reward: float | None
    """0 until the end. None for an end that is not the model's doing."""
    done: bool
    ending: str | None
    verdict: Verdict | None
    """The last one that this reply's calls were given."""


class Environment:
    """One episode at a time. It borrows a judge for each call, so thousands can share a pool."""

    def __init__(
        self,
        reward: Rule = DEFAULT_REWARD,
        *,
        tools: str | Sequence[str] = "default",
        backend: Backend | None = None,
        max_turns: int | None = None,
        max_tool_calls: int | None = None,
        system_prompt: TextOrFile | None = None,
        task_template: TextOrFile | None = None,
        examples: Sequence[tuple[FilePath, FilePath]] = (),
        keep_turns: int | None = None,
        temperature: float | None = None,
        top_p: float | None = None,
        max_output_tokens: int | None = None,
        extra_body: dict[str, Any] | None = None,
        out: str | os.PathLike[str] | None = None,
        model: str = "policy",
        pool: Pool | None = None,
        remote: Remote = None,
        **options: Unpack[Options],
    ) -> None:
        """The trainer draws the replies, so its sampling settings are only recorded."""
        judge, timing = read_options(options)
        if not timing:
            raise ValueError("A submission is always timed: Reward(bonus=0) leaves speed out.")
        limits = {"turns": max_turns, "tool_calls": max_tool_calls}
        sampling = {"temperature": temperature, "top_p": top_p, "extra_body": extra_body}
        sampling |= {"max_output_tokens": max_output_tokens, "keep_turns": keep_turns}
        prompt = read_prompt(system_prompt, task_template, examples)
        self._plan = outside_plan(
            model, judge, sampling, backend=backend, tool_set=tools, limits=limits, prompt=prompt
        )
        if self._plan.tool_set == SINGLE_TURN and max_turns not in (None, 1):
            raise ValueError("single-turn has one turn; leave out max_turns.")
        self._rule = read_rule(reward, self._plan.judge)
        self._folder = None if out is None else RunFolder(Path(out).expanduser().absolute())
        self._pool = choose_pool(pool, remote)
        self._loop: Loop | None = None
        self._held = ExitStack()
        self._messages: list[list[Message]] = []
        """The prompt's, and then each turn's."""
        self._asked_at_s = 0.0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_details: object) -> None:
        self.close()

    def reset(self, problem: Given) -> Step:
        """Starts an episode. Raises StatusError for a bad problem or an unfit machine."""
        self.close()
        with ExitStack() as held:
            bench = Workbench(resolve_problem(problem), self._plan.judge, self._pool.executor)
            header = outside_header(self._plan, bench.task())
            bench.expect(header.backend)
            log = start_log(self._folder, header) if self._folder else _Unrecorded(header)
            provider = OutsideProvider(header.agent)
            self._loop = Loop(held.enter_context(log), provider, bench, _pass_on_ctrl_c)
            self._held = held.pop_all()
        self._messages = [[]]
        return self._observe(log.episode, opening(log.episode.prompt))

    def step(self, reply: object, *, cut_off: bool = False) -> Step:
        """Acts on an assistant's message or text. `cut_off`: it ended at its token limit."""
        if (loop := self._loop) is None:
            raise RuntimeError("No episode is under way: call reset first.")
        episode, message = loop.log.episode, copy.deepcopy(as_message(reply))
        loop.log.append(self._read(message, episode, cut_off))
        self._messages.append([message])
        try:
            with suppress(AwaitingReply):
                loop.play()
        finally:
            if episode.end:
                self.close()
        return self._observe(episode, list(chat.feedback(episode.turns[-1])))

    def close(self) -> None:
        """An episode that is under way ends as `interrupted`."""
        loop, self._loop = self._loop, None
        with self._held:
            if loop and loop.log.episode.end is None:
                message = "The trainer left the episode before its end."
                loop.log.append(End(ending=Ending.INTERRUPTED, message=message))

    def _read(self, message: Message, episode: Episode, cut_off: bool) -> ModelReply:
        header = episode.header
        reply = prepared(read_reply(message, len(episode.turns) + 1, cut_off), header.tool_set)
        calls = reply.calls
        if not (calls or reply.oversize or header.tool_set == TEXT):
            # With turns to go, a snippet in an explanation must not end the episode.
            calls = [c for c in implied_submission(reply.text) if "class ModelNew" in c.arguments]
        seconds = time.monotonic() - self._asked_at_s
        dropped = dropped_turns(header.agent, episode) or None
        facts = {"calls": calls, "seconds": seconds, "dropped_turns": dropped}
        return reply.model_copy(update=facts)

    def _observe(self, episode: Episode, new_messages: list[Message]) -> Step:
        self._messages[-1] += new_messages
        first, *turns = self._messages
        shown = [first, *turns[dropped_turns(episode.header.agent, episode) :]]
        self._asked_at_s = time.monotonic()
        verdicts = [each.verdict for each in episode.attempts if each.turn == len(episode.turns)]
        return Step(
            messages=copy.deepcopy([message for part in shown for message in part]),
            new_messages=copy.deepcopy(new_messages),
            tools=tool_schemas(episode.prompt),
            reward=episode_reward(self._rule, episode) if episode.end else 0.0,
            done=episode.end is not None,
            ending=episode.end.ending.value if episode.end else None,
            verdict=verdicts[-1] if verdicts else None,
        )


def _pass_on_ctrl_c(_episode: Episode, event: Header | events.Step) -> None:
    """The loop catches Ctrl-C to record it, but it is meant for the trainer."""
    if isinstance(event, End) and isinstance(error := sys.exception(), KeyboardInterrupt):
        raise error


class _Unrecorded(EpisodeLog):
    """A log that is kept in memory only."""

    def __init__(self, header: Header) -> None:
        self.episode = Episode(header.task.problem, header)

    @property
    def size_bytes(self) -> int:
        return 0

    def append(self, event: events.Step) -> None:
        self.episode.apply(event)

    def __exit__(self, *_: object) -> None:
        pass

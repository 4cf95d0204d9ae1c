"""The agent loop. Each step follows from the log alone, so any log can be taken up again."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field

from kettle.agent.calls import Bench, answer
from kettle.agent.limits import end_of, fair_end
from kettle.agent.prompts import notice_for
from kettle.agent.providers.base import Halt, Provider
from kettle.agent.replies import auto_submit, prepared
from kettle.agent.retries import RetryPolicy, ask
from kettle.record.episode import Episode
from kettle.record.errors import StatusError
from kettle.record.events import End, Ending, Header, Notice, Resume, Step
from kettle.record.log import MAX_LOG_BYTES, EpisodeLog
from kettle.record.units import format_bytes
from kettle.record.verdict import Status
from kettle.sandbox.stopping import Interrupted

# The other half is room for the turn under way, so that every log can be read.
_FULL_LOG_BYTES = MAX_LOG_BYTES // 2

Watcher = Callable[[Episode, Header | Step], None]
"""Told of each event once it is on the disk."""


@dataclass(frozen=True)
class Loop:
    log: EpisodeLog
    provider: Provider
    bench: Bench
    watch: Watcher | None = None
    retry_policy: RetryPolicy = field(default_factory=RetryPolicy)
    clock: Callable[[], float] = time.monotonic
    """Times each call. In a sweep it stands still while the episode waits for its turn."""

    def play(self) -> Episode:
        """Runs until the episode has an end. Ctrl-C gives it one too."""
        episode = self.log.episode
        try:
            while episode.end is None:
                self._record(self._next_event(episode))
        except KeyboardInterrupt:
            if episode.end is None:
                self._record(End(ending=Ending.INTERRUPTED, message="Stopped by Ctrl-C."))
        return episode

    def resume(self) -> Episode:
        """Goes on with a reopened log, from its last finished step. A scored episode is final."""
        if not self.log.episode.scored:
            self._record(Resume())
        return self.play()

    def _next_event(self, episode: Episode) -> Step:
        event = self._due_event(episode)
        return (auto_submit(episode, event.ending) if isinstance(event, End) else None) or event

    def _due_event(self, episode: Episode) -> Step:
        try:
            if call := episode.pending:
                return answer(call, episode, self.bench, self.clock)
            if end := end_of(episode):
                return end
            if self.log.size_bytes > _FULL_LOG_BYTES:
                message = f"The log passed {format_bytes(_FULL_LOG_BYTES)}, with no submission."
                return fair_end(episode, Ending.CONTEXT_FULL, message)
            if episode.turns and episode.turns[-1].notice is None:
                return Notice(text=notice_for(episode))
            reply = ask(self.provider, episode, self.retry_policy, self._record, self.clock)
            return prepared(reply, episode.header.tool_set)
        except Halt as halt:
            return fair_end(episode, halt.ending, str(halt))
        except Interrupted:
            return End(ending=Ending.INTERRUPTED, message="Stopped before its end.")
        except StatusError as error:
            return end_for_error(error)
        except Exception as error:
            # The turns so far were paid for, so they get their end and their page even now.
            message = f"A fault of kettle or the machine: {type(error).__name__}: {error}"
            return End(ending=Ending.NOT_JUDGED, message=message)

    def _record(self, event: Step) -> None:
        event = self.provider.secrets.hide_in_record(event)
        self.log.append(event)
        if self.watch:
            self.watch(self.log.episode, event)


def end_for_error(error: StatusError) -> End:
    ours = error.status is not Status.BAD_PROBLEM
    return End(ending=Ending.NOT_JUDGED if ours else Ending.BAD_PROBLEM, message=str(error))

"""The agent loop. Each step follows from the log alone, so any log can be taken up again."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field

from kettle.agent.calls import Bench, answer, implied_submission
from kettle.agent.limits import end_of, fair_end
from kettle.agent.prompts import notice_for
from kettle.agent.providers.base import Halt, Provider
from kettle.agent.retries import Patience, ask
from kettle.record.episode import Episode
from kettle.record.errors import StatusError
from kettle.record.events import End, Ending, Header, Notice, Reply, Resume, Step
from kettle.record.log import EpisodeLog
from kettle.record.verdict import Status
from kettle.sandbox.stopping import Interrupted

Watcher = Callable[[Episode, Header | Step], None]
"""Told of each event once it is on the disk."""


@dataclass(frozen=True)
class Loop:
    log: EpisodeLog
    provider: Provider
    bench: Bench
    watch: Watcher | None = None
    patience: Patience = field(default_factory=Patience)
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
        try:
            if call := episode.pending:
                return answer(call, episode, self.bench, self.clock)
            if end := end_of(episode):
                return end
            if episode.turns and episode.turns[-1].notice is None:
                return Notice(text=notice_for(episode))
            return self._reply(episode)
        except Halt as halt:
            return fair_end(episode, halt.ending, str(halt))
        except Interrupted:
            return End(ending=Ending.INTERRUPTED, message="Stopped before its end.")
        except StatusError as refusal:
            return refused_end(refusal)
        except Exception as error:
            # The turns so far were paid for, so they get their end and their page even now.
            message = f"A fault of kettle or the machine: {type(error).__name__}: {error}"
            return End(ending=Ending.NOT_JUDGED, message=message)

    def _reply(self, episode: Episode) -> Reply:
        reply = ask(self.provider, episode, self.patience, self._record, self.clock)
        if episode.header.tool_set == "single-turn" and not reply.calls:
            return reply.model_copy(update={"calls": implied_submission(reply.text)})
        return reply

    def _record(self, event: Step) -> None:
        event = self.provider.secrets.hide_in_record(event)
        self.log.append(event)
        if self.watch:
            self.watch(self.log.episode, event)


def refused_end(refusal: StatusError) -> End:
    ours = refusal.status is not Status.BAD_PROBLEM
    return End(ending=Ending.NOT_JUDGED if ours else Ending.BAD_PROBLEM, message=str(refusal))

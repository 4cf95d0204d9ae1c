"""A coding agent's work on one problem, recorded as an episode."""

import json
import time
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field

from kettle.agent.launch import start_log
from kettle.agent.limits import end_of, fair_end
from kettle.executor.base import Executor
from kettle.problems.source import ProblemSource
from kettle.record.bench import ToolResult
from kettle.record.errors import StatusError
from kettle.record.events import Ending, Handling, Header, ModelReply, Result, ToolCall
from kettle.record.folder import RunFolder
from kettle.record.log import EpisodeLog
from kettle.report.pages import write_trace
from kettle.tools.editing import NONE_KNOWN, KnownCandidates, call_with_names
from kettle.tools.workbench import Workbench


@dataclass
class McpEpisode:
    """The episode starts with the first candidate, so a problem that is only read leaves none."""

    source: ProblemSource
    header: Header
    bench: Workbench
    executor: Executor
    folder: RunFolder
    log: EpisodeLog | None = None
    is_over: bool = False
    _held: ExitStack = field(default_factory=ExitStack)

    async def call(
        self, name: str, arguments: Mapping[str, object], known: KnownCandidates = NONE_KNOWN
    ) -> ToolResult:
        """Each call is a turn. The reply ends with where the episode can be seen."""
        if self.log is None:
            header = Header.model_validate(self.header.model_dump(exclude={"at"}))
            self.log = self._held.enter_context(start_log(self.folder, header))
        log, start_s = self.log, time.monotonic()
        number = len(log.episode.turns) + 1
        call = ToolCall(id=f"call_{number}", name=name, arguments=json.dumps(arguments))
        log.append(ModelReply(calls=[call]))
        try:
            result = await self.executor.run(
                lambda: call_with_names(self.bench.call, name, arguments, known)
            )
        except BaseException as error:
            cause = f"failed: {error!r}" if isinstance(error, Exception) else "was cancelled."
            lost = ToolResult.of(name, False, f"The call {cause}")
            seconds = time.monotonic() - start_s
            log.append(Result(handling=Handling.SKIPPED, result=lost, seconds=seconds))
            self._publish(log)
            raise
        log.append(Result(result=result, seconds=time.monotonic() - start_s))
        notes = []
        if end := end_of(log.episode):
            log.append(end)
            self._release()
            notes.append("This ends the episode. A further call starts another, on new inputs.")
        return result.model_copy(
            update={"text": "\n".join([result.text, *notes, self._publish(log)])}
        )

    def end(self, ending: Ending, message: str) -> None:
        """A log that cannot be written stays unfinished, and the other episodes still end."""
        if self.log and self.log.episode.end is None:
            with suppress(OSError):
                self.log.append(fair_end(self.log.episode, ending, message))
            self._publish(self.log)
        self._release()

    def _release(self) -> None:
        self.is_over = True
        self._held.close()

    def _publish(self, log: EpisodeLog) -> str:
        try:
            write_trace(self.folder, log.episode.name)
        except StatusError as error:
            return f"There is no trace page: {error}"
        return f"Trace page: {self.folder.page(log.episode.name)}"

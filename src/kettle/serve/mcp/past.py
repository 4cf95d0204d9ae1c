"""What has been tried on a problem, from the logs in the folder, and so across restarts."""

import contextlib

from kettle.record.bench import ToolResult
from kettle.record.episode import Episode
from kettle.record.events import Header
from kettle.record.folder import RunFolder
from kettle.record.log import LogError, read_episode, read_header
from kettle.record.verdict import Clock
from kettle.search.history import History
from kettle.serve.mcp.tools import GET, TRIED, ArgumentError
from kettle.tools.editing import KnownCandidates
from kettle.tools.replies import describe_verdict

_FASTEST, _LATEST = 10, 40
_RULES = ("workloads", "backward", "allow_pytorch", "allow_output_reuse", "allow_model_class")


class PastWork:
    """A name holds at any precision or workload. Times compare only on the header's terms."""

    def __init__(self, folder: RunFolder, header: Header, clock: Clock) -> None:
        episodes: list[Episode] = []
        for path in folder.logs():
            with contextlib.suppress(LogError):
                if read_header(path).task.problem == header.task.problem:
                    episodes.append(read_episode(path))
        self._all = History(clock, episodes)
        self._alike = History(clock, (e for e in episodes if _terms(e.header) == _terms(header)))

    @property
    def known(self) -> KnownCandidates:
        sources = {name: kernel.code for name, kernel in self._all.kernels.items()}
        trials = self._all.evaluations
        return KnownCandidates(sources.get, trials[-1].kernel.code if trials else None)

    def listing(self) -> ToolResult:
        history, others = self._alike, len(self._all.kernels) - len(self._alike.kernels)
        lines = [f"Candidates tried: {len(history.kernels):,}."]
        if others:
            lines.append(
                f"Left out, as they had another precision, workload or problem: {others:,}."
            )
        lines += history.notes(_FASTEST, _LATEST)
        lines += [f"The best is {best.name}." for best in history.ranked()[:1]]
        return ToolResult.of(TRIED, True, "\n".join(lines))

    def candidate(self, name: str) -> ToolResult:
        """With no name, the best."""
        if not name:
            if not (ranked := self._alike.ranked()):
                raise ArgumentError("No candidate is correct yet, at this precision and workload.")
            name = ranked[0].name
        name = name.strip().lower()
        if not (kernel := self._alike.kernels.get(name) or self._all.kernels.get(name)):
            raise ArgumentError(f"No candidate is called {name[:80]}.")
        text = f"{kernel}\n{describe_verdict(kernel.telling_verdict)}\nIts source:\n{kernel.code}"
        return ToolResult.of(GET, True, text)


def _terms(header: Header) -> tuple[object, ...]:
    task = header.task
    rules = [header.judge.get(name) or None for name in _RULES]
    return task.source, task.modules, task.device, task.precision, *rules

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
from kettle.tools.editing import KnownCandidates, candidate_name
from kettle.tools.replies import describe_verdict

_FASTEST, _LATEST = 10, 40
_RULES = (
    "workloads",
    "backward",
    "allow_pytorch",
    "allow_output_reuse",
    "allow_model_class",
    "sanitize",
)


class PastWork:
    """A name holds at any precision or workload. Times compare only on the header's terms."""

    def __init__(self, folder: RunFolder, header: Header, clock: Clock) -> None:
        episodes: list[Episode] = []
        for path in folder.logs():
            with contextlib.suppress(LogError):
                if read_header(path).task.problem == header.task.problem:
                    episodes.append(read_episode(path))
        self._all = History(clock, episodes)
        alike = (each for each in episodes if _terms(each.header) == _terms(header))
        self._alike = History(clock, alike, header.judge.get("timeout_s", 0))
        # A reply names its candidate even without a verdict. Two problems can share a file's name,
        # so the latest is one of this very text, where there is any.
        named = sorted(
            (episode.header.task.source == header.task.source, event.at, event.result.code)
            for episode in episodes
            for turn in episode.turns
            for event in turn.results
            if event.result.code
        )
        sources = {candidate_name(code): code for *_, code in named}
        self.known = KnownCandidates(sources.get, named[-1][-1] if named else None)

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
        if (code := self.known.find(name)) is None:
            raise ArgumentError(f"No candidate is called {name[:80]}.")
        text = f"{name} has no verdict."
        if kernel := self._alike.kernels.get(name):
            text = f"{kernel}\n{describe_verdict(kernel.telling_verdict)}"
        elif name in self._all.kernels:
            text = f"{name} was judged only with another precision, workload or problem."
        return ToolResult.of(GET, True, f"{text}\nIts source:\n{code}")


def _terms(header: Header) -> tuple[object, ...]:
    task = header.task
    rules = [header.judge.get(name) or None for name in _RULES]
    return task.source, task.modules, task.device, task.precision, *rules

"""What one client's calls do: which problem they are about, and which episode they belong to."""

import re
from collections.abc import Mapping
from typing import cast

import anyio

from kettle.agent.prompts import EXAMPLES
from kettle.executor.base import Executor
from kettle.judge.candidate import Candidate
from kettle.judge.options import JudgeOptions
from kettle.problems.source import ProblemSource, find_problem, find_problems, summary
from kettle.record.bench import Task, ToolResult
from kettle.record.errors import StatusError
from kettle.record.events import Ending, Header, Limits
from kettle.record.folder import RunFolder
from kettle.record.verdict import Clock
from kettle.search.settings import require_clock
from kettle.serve.mcp import tools
from kettle.serve.mcp.episode import McpEpisode
from kettle.serve.mcp.past import PastWork
from kettle.serve.mcp.tools import ArgumentError
from kettle.serve.outside import outside_header, outside_name, outside_plan, prompt_of
from kettle.tools.comparing import compare_candidates
from kettle.tools.editing import NONE_KNOWN
from kettle.tools.registry import CANDIDATE, TOOLS
from kettle.tools.workbench import Workbench

Arguments = Mapping[str, object]

_MAX_LISTED = 300
_EDITED = "The problem's file has changed, so a new episode starts."
_FILES = "Here, `kernel_path` can name the file in place of `kernel_code`."


class McpSession:
    """Calls that need the judge take turns, so a record's order is that of the work."""

    def __init__(self, executor: Executor, options: JudgeOptions, folder: RunFolder) -> None:
        self._executor = executor
        self._options = options
        self._folder = folder
        self._episodes: dict[tuple[str, JudgeOptions], McpEpisode] = {}
        self._last_named = ""
        self._turn = anyio.Lock()

    async def call(self, name: str, arguments: Arguments, agent: str) -> ToolResult:
        try:
            tools.require_known(name, arguments)
            if name == tools.LIST:
                pattern = tools.text_of(tools.PATTERN, arguments)
                listing = await anyio.to_thread.run_sync(_listing, pattern, abandon_on_cancel=True)
                return ToolResult.of(name, True, listing)
            async with self._turn:
                if name == tools.READ:
                    return await self._read(arguments, agent)
                if name in (tools.TRIED, tools.GET):
                    return await self._look_back(name, arguments, agent)
                if name == tools.COMPARE:
                    return await self._compare(arguments, agent)
                if TOOLS[name].takes_code:
                    return await self._try_kernel(name, arguments, agent)
                return await self._ask_device(name, arguments)
        except ArgumentError as error:
            return ToolResult.of(name, False, str(error))
        except StatusError as error:
            return ToolResult.of(name, False, f"{error.status}: {error}")
        except OSError as error:
            # The record may now lack a step, so no more is added to it.
            self.close(Ending.NOT_JUDGED, f"The record could not be written ({error.strerror}).")
            return ToolResult.of(name, False, f"not_judged: A fault of the machine: {error}")

    def close(self, ending: Ending, message: str) -> None:
        for episode in self._episodes.values():
            episode.end(ending, message)

    async def _read(self, arguments: Arguments, agent: str) -> ToolResult:
        backend = tools.text_of(tools.BACKEND, arguments)
        episode, notes = await self._episode_for(arguments, agent)
        if backend:
            episode.header = self._header(episode.header.task, agent, backend, arguments)
        prompt = prompt_of(episode.header)
        return ToolResult.of(
            tools.READ, True, "\n\n".join([*notes, prompt.system, prompt.user, _FILES])
        )

    async def _try_kernel(self, name: str, arguments: Arguments, agent: str) -> ToolResult:
        for_bench = tools.bench_arguments(TOOLS[name], arguments)
        episode, notes = await self._episode_for(arguments, agent)
        known = NONE_KNOWN if "kernel_code" in for_bench else (await self._past(episode)).known
        result = await episode.call(name, for_bench, known)
        return result.model_copy(update={"text": "\n".join([result.text, *notes])})

    async def _look_back(self, name: str, arguments: Arguments, agent: str) -> ToolResult:
        episode, _ = await self._episode_for(arguments, agent)
        past = await self._past(episode, _clock(arguments, episode) or "latency")
        if name == tools.TRIED:
            return past.listing()
        return past.candidate(tools.text_of(CANDIDATE, arguments))

    async def _compare(self, arguments: Arguments, agent: str) -> ToolResult:
        """It is no step of an episode, as it has no verdict on one candidate."""
        given = {side.name: tools.text_of(side, arguments) for side in tools.SIDES}
        if not all(given.values()):
            raise ArgumentError("Give both a and b.")
        episode, _ = await self._episode_for(arguments, agent)
        find = (await self._past(episode)).known.find
        for text in given.values():
            if re.fullmatch(r"k[0-9a-f]+", text) and not find(text):
                raise ArgumentError(f"No candidate is called {text[:80]}.")
        a, b = (
            Candidate.from_text(find(text) or tools.read_kernel(text, side))
            for side, text in given.items()
        )
        options, clock = self._options_for(arguments), _clock(arguments, episode)
        found = await self._executor.run(
            lambda: compare_candidates(episode.source, a, b, options, self._executor, clock)
        )
        # With a candidate, a failure is the tool's finding and no error.
        judged = a.code if found.status.is_judged else None
        return ToolResult.of(tools.COMPARE, found.status.passed, str(found), judged)

    async def _past(self, episode: McpEpisode, clock: Clock = "latency") -> PastWork:
        return await anyio.to_thread.run_sync(PastWork, self._folder, episode.header, clock)

    def _options_for(self, arguments: Arguments) -> JudgeOptions:
        changes: dict[str, object] = {}
        if precision := tools.text_of(tools.PRECISION, arguments):
            changes["precision"] = precision
        if workload := tools.text_of(tools.WORKLOAD, arguments):
            changes["workloads"] = (workload,)
        return self._options.model_copy(update=changes)

    async def _ask_device(self, name: str, arguments: Arguments) -> ToolResult:
        """It needs no problem and starts no episode, but is a step of one that is under way."""
        named = tools.text_of(tools.PROBLEM, arguments)
        problem = outside_name(await _found(named)) if named else self._last_named
        episode = self._episodes.get((problem, self._options))
        if episode and episode.log and not episode.is_over:
            return await episode.call(name, {})
        example = (EXAMPLES / "problem.py.txt").read_text("utf-8")
        source = episode.source if episode else ProblemSource(name="example", text=example)
        bench = Workbench(source, self._options, self._executor)
        return await self._executor.run(lambda: bench.call(name, {}))

    async def _episode_for(self, arguments: Arguments, agent: str) -> tuple[McpEpisode, list[str]]:
        """The problem is read again for every call, since its author may be editing it."""
        named = tools.text_of(tools.PROBLEM, arguments) or self._last_named
        if not named:
            raise ArgumentError(f"No problem is chosen: give problem, or call {tools.READ} first.")
        # Even a name that fails is kept, so the next call cannot fall back on an older problem.
        self._last_named = named
        source = await _found(named)
        self._last_named, options = outside_name(source), self._options_for(arguments)
        key = (self._last_named, options)
        old, notes = self._episodes.get(key), []
        if old and not old.is_over:
            if (old.source.text, old.source.files) == (source.text, source.files):
                return old, []
            notes = [_EDITED] if old.log else []
            old.end(Ending.INTERRUPTED, "The problem's file was edited.")
        bench = Workbench(source, options, self._executor)
        task = await self._executor.run(bench.task)
        header = self._header(task, agent, old.header.backend if old else None, arguments)
        self._episodes[key] = McpEpisode(source, header, bench, self._executor, self._folder)
        return self._episodes[key], notes

    def _header(self, task: Task, agent: str, backend: str | None, arguments: Arguments) -> Header:
        judge = self._options_for(arguments).model_copy(update={"target": task.target})
        try:
            plan = outside_plan(agent, judge, backend=backend, tool_set="all")
        except ValueError:
            raise ArgumentError(f"The {backend} back end cannot run on {task.device}.") from None
        return outside_header(plan, task).model_copy(update={"prompt": None, "limits": Limits()})


def _clock(arguments: Arguments, episode: McpEpisode) -> Clock | None:
    clock = cast(Clock | None, tools.text_of(tools.CLOCK, arguments) or None)
    require_clock(clock, episode.header.task.target)
    return clock


async def _found(named: str) -> ProblemSource:
    """On a thread, since a wrong path can be a vast folder."""
    return await anyio.to_thread.run_sync(find_problem, named, abandon_on_cancel=True)


def _listing(pattern: str) -> str:
    found = find_problems([pattern] if pattern else [])
    lines = [
        f"{outside_name(each)}{f' (level {each.level})' if each.level else ''}: "
        f"{summary(each)[:200]}"
        for each in found[:_MAX_LISTED]
    ]
    if len(found) > _MAX_LISTED:
        lines.append(f"{len(found) - _MAX_LISTED:,} more are left out: narrow the pattern.")
    return "\n".join(lines)

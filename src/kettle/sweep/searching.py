"""A search with a sweep's limits and retries, and as the way in which a sweep gets a sample."""

from collections.abc import Iterable
from dataclasses import dataclass

from kettle.agent.providers.base import Halt, ModelCall, Provider
from kettle.agent.replies import implied_call
from kettle.agent.tool_sets import SINGLE_TURN, SUBMIT, name_tool_set, tool_specs
from kettle.executor.base import Executor
from kettle.judge.options import JudgeOptions
from kettle.problems.source import ProblemSource
from kettle.record.bench import Backend
from kettle.record.episode import Episode
from kettle.record.events import TEXT, Ending, ModelReply
from kettle.search.episodes import OpenBench, Proposer, SearchEpisodes
from kettle.search.searcher import Searcher
from kettle.search.settings import SearchSettings
from kettle.sweep.executors import RetriedTools
from kettle.sweep.limits import Budget
from kettle.sweep.model_limiter import EpisodeClock, LimitedProvider, ModelLimiter
from kettle.tools.registry import EDIT
from kettle.tools.workbench import Workbench


def proposer_of(limiter: ModelLimiter) -> Proposer:
    def stop_reason() -> str | None:
        if not limiter.is_stopped():
            return None
        return f"{limiter.model.name} is stopped: {limiter.breaker.reason}"

    return Proposer(LimitedProvider(limiter, EpisodeClock()), limiter.retry_policy, stop_reason)


def bench_opener(problem: ProblemSource, executor: Executor) -> OpenBench:
    def open_bench(options: JudgeOptions, backend: Backend) -> RetriedTools:
        (bench := Workbench(problem, options, executor)).expect(backend)
        return RetriedTools(bench, EpisodeClock())

    return open_bench


def book_search(budget: Budget, episodes: Iterable[Episode]) -> None:
    for episode in episodes:
        for turn in () if episode.header.agent.replay else episode.turns:
            budget.book(turn.reply.cost_usd)


@dataclass
class SearchProvider(Provider):
    """Its one reply is a whole search: it submits the winner, and has the cost of it all."""

    episodes: SearchEpisodes
    limiter: ModelLimiter

    def __post_init__(self) -> None:
        self.agent, self.secrets = self.limiter.provider.agent, self.limiter.provider.secrets

    def reply(self, episode: Episode, call: ModelCall) -> ModelReply:
        if episode.turns:
            raise Halt(Ending.STOPPED, "The search gave no kernel.")
        model, tools = self.limiter.model, episode.header.tool_set
        assert model.search
        names = [*(each.name for each in tool_specs(tools)), EDIT]
        tools = TEXT if tools in (TEXT, SINGLE_TURN) else name_tool_set(names)
        settings = SearchSettings(**dict(model.search), tools=tools)
        searcher = Searcher(self.episodes, {model.name: proposer_of(self.limiter)}, settings)
        if searcher.search() == "fault":
            is_stopped = self.limiter.is_stopped()
            raise Halt(Ending.INTERRUPTED if is_stopped else searcher.fault_ending, searcher.fault)
        history, (tokens, cost_usd) = searcher.history, searcher.spent()
        # With no correct kernel the last is handed in, so that the score says how it failed.
        chosen = [*searcher.finalists(), *reversed(history.kernels.values())][:1]
        notes = "\n".join(history.notes(fastest=5, latest=1))
        return ModelReply(
            text=f"Evaluations in the search: {len(history.evaluations):,}.\n{notes}",
            calls=[implied_call(SUBMIT, kernel.code) for kernel in chosen],
            tokens=tokens,
            cost_usd=cost_usd,
        )

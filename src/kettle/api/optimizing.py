"""One search for a problem's fastest kernel, with its results as files."""

import contextlib
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path

from kettle.agent.launch import Plan, judge_options
from kettle.agent.providers.choice import ModelOptions, split_model
from kettle.api.inputs import resolve_candidate
from kettle.api.tuning import usual_jobs
from kettle.executor.choice import Remote, open_executor
from kettle.judge.options import JudgeOptions
from kettle.problems.source import ProblemSource
from kettle.problems.travel import own_contents
from kettle.record.bench import Backend
from kettle.record.errors import usage_error, writing
from kettle.record.folder import RunFolder
from kettle.record.replacing import replace_file
from kettle.record.speedup import Basis
from kettle.report.pages import render_trace
from kettle.report.search_page import write_search_page
from kettle.search.episodes import SearchEpisodes
from kettle.search.result import SearchResult
from kettle.search.searcher import Searcher
from kettle.search.settings import SearchSettings
from kettle.sweep.config import ModelTable
from kettle.sweep.disk import hold
from kettle.sweep.limits import Budget
from kettle.sweep.model_limiter import ModelLimiter, open_priced
from kettle.sweep.searching import bench_opener, book_search, proposer_of
from kettle.tools.workbench import Workbench


def optimize(
    problem: ProblemSource,
    models: Sequence[ModelOptions],
    out: Path,
    options: JudgeOptions,
    settings: SearchSettings,
    start: Path | None = None,
    backend: Backend | None = None,
    jobs: int | None = None,
    remote: Remote = None,
    say: Callable[[str], None] = lambda line: None,
) -> SearchResult:
    """The same call goes on with a search that was stopped. Raises StatusError.

    With no model, the start is only tuned and judged.
    """
    for each in models:
        split_model(each.model)
    tables = [ModelTable(**each.model_dump(exclude_none=True)) for each in models]
    if not (tables or start):
        raise usage_error("A search needs --model, or a kernel to tune as --start.")
    if twice := [name for name, count in Counter(t.name for t in tables).items() if count > 1]:
        raise usage_error(f"Two models are called {twice[0]!r}; name each once, or give labels.")
    code = resolve_candidate(start, travels=True).code if start else None
    if code is not None and not code.strip():
        raise usage_error(f"The file to start from, {start}, is empty.")
    plan = Plan(problem=problem.name, model=ModelOptions(model=""), judge=options, backend=backend)
    options, folder, budget = judge_options(plan), RunFolder(out), Budget(settings.cost_usd)
    with contextlib.ExitStack() as stack:
        limiters = []
        for table in tables:
            provider = open_priced(table, "--max-cost" if settings.cost_usd else None)
            stack.callback(provider.close)
            limiters.append(ModelLimiter(table, provider, budget, say))
        executor = open_executor(jobs or (None if remote else usual_jobs(options)), remote)
        task = Workbench(problem, options, stack.enter_context(executor)).task()
        stack.enter_context(hold(folder))
        stack.enter_context(writing(out, "the same command goes on from there"))
        episodes = SearchEpisodes(folder, plan, task, bench_opener(problem, executor))
        proposers = {each.model.name: proposer_of(each) for each in limiters}
        searcher = Searcher(episodes, proposers, settings, code, say, own_contents(problem))
        book_search(budget, searcher.steps.values())
        if searcher.steps:
            say(f"Resuming, with {len(searcher.history.evaluations):,} evaluations made.")

        def break_off() -> None:
            for limiter in limiters:
                limiter.provider.close()

        result = searcher.conclude(searcher.search(break_off))
        replace_file(folder.search_result, result.model_dump_json(indent=2).encode())
        if result.code is not None:
            replace_file(folder.best_kernel, result.code.encode())
        for episode in searcher.steps.values():
            trace = render_trace(episode, basis=Basis(settings.clock))
            replace_file(folder.page(episode.name), trace.encode())
        write_search_page(folder, folder)
    return result

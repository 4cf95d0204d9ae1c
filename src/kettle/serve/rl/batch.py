"""Rewards for a batch of completions, in the shape that TRL calls."""

import asyncio
import logging
import operator
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, Unpack, get_args

from kettle.api.inputs import Given, Options, Source, read_options
from kettle.api.pool import Pool, check_job, choose_pool
from kettle.executor.choice import Remote
from kettle.record.bench import Backend
from kettle.record.verdict import Status, Verdict
from kettle.serve.rl.answers import Completion, candidate_in, opened_reasoning
from kettle.serve.rl.reward import DEFAULT_REWARD, Rule, read_rule, verdict_reward
from kettle.serve.rl.streak import MAX_UNJUDGED, UnjudgedStreak

_LOG = logging.getLogger("kettle.rl")

_Row = tuple[Given, Source, Backend]
_Backends = Sequence[Backend | None] | None


class RewardFunction:
    """Judges each completion on the problem that its row's `problem` column names."""

    def __init__(
        self,
        reward: Rule = DEFAULT_REWARD,
        *,
        unjudged: float | None = None,
        max_unjudged: int | None = MAX_UNJUDGED,
        backend: Backend | None = None,
        pool: Pool | None = None,
        remote: Remote = None,
        **options: Unpack[Options],
    ) -> None:
        self._options, self._timing = read_options(options)
        if backend not in (None, *get_args(Backend)):
            raise ValueError(f"backend must be one of {', '.join(get_args(Backend))}.")
        self.__name__ = "kettle"
        self._backend: Backend = backend or ("cpp" if self._options.target == "cpu" else "cuda")
        self._rule = read_rule(reward, self._options)
        self._unjudged = unjudged
        self._streak = UnjudgedStreak(max_unjudged)
        self._pool = choose_pool(pool, remote)

    def __call__(
        self,
        prompts: Sequence[object] | None = None,
        completions: Sequence[Completion] | None = None,
        **columns: Any,
    ) -> list[float | None]:
        return self._rewards(self.verdicts(*_read_batch(prompts, completions, columns)), columns)

    def verdicts(
        self,
        problems: Sequence[Given],
        completions: Sequence[Completion],
        backends: _Backends = None,
    ) -> list[Verdict]:
        """The same code for the same problem is judged once, so noise cannot rank its copies."""
        rows, jobs = self._jobs(problems, completions, backends)
        found = self._pool.executor.map(operator.call, jobs.values())
        return _in_order(rows, dict(zip(jobs, found, strict=True)))

    async def averdicts(
        self,
        problems: Sequence[Given],
        completions: Sequence[Completion],
        backends: _Backends = None,
    ) -> list[Verdict]:
        """As `verdicts`. Cancelling it kills the candidates."""
        rows, jobs = await asyncio.to_thread(self._jobs, problems, completions, backends)
        found = await asyncio.gather(*map(self._pool.executor.run, jobs.values()))
        return _in_order(rows, dict(zip(jobs, found, strict=True)))

    def reward_for(self, verdict: Verdict) -> float | None:
        reward = verdict_reward(self._rule, verdict)
        return self._unjudged if reward is None else reward

    def _jobs(
        self, problems: Sequence[Given], completions: Sequence[Completion], backends: _Backends
    ) -> tuple[list[_Row], dict[_Row, Callable[[], Verdict]]]:
        if isinstance(problems, str) or isinstance(completions, str):
            raise TypeError("Problems and completions are lists, with one of each for a row.")
        if len(problems) != len(completions):
            raise ValueError(f"{len(problems)} problems came with {len(completions)} completions.")
        codes = [Source(candidate_in(each).code.lstrip("\n").rstrip()) for each in completions]
        # A dataset of the user's own may have a column of this name, with other words in it.
        given = [None] * len(problems) if backends is None else backends
        languages = [
            each if each and each in get_args(Backend) else self._backend for each in given
        ]
        rows = list(zip(problems, codes, languages, strict=True))

        def job(problem: Given, code: Source, language: Backend) -> Callable[[], Verdict]:
            options = self._options.model_copy(update={"language": language})
            return check_job(self._pool.executor, problem, code, options, self._timing)

        # In order of problem, as a judge that stays with one keeps its referee.
        distinct = sorted(dict.fromkeys(rows), key=lambda row: str(row[0]))
        return rows, {row: job(*row) for row in distinct}

    def _rewards(self, verdicts: list[Verdict], hooks: dict[str, Any]) -> list[float | None]:
        _tell_trainer(verdicts, hooks)
        self._streak.add(verdicts)
        return [self.reward_for(verdict) for verdict in verdicts]


class AsyncRewardFunction(RewardFunction):
    """The same, to be awaited. TRL then runs it beside its other async reward functions."""

    async def __call__(  # type: ignore[override]
        self,
        prompts: Sequence[object] | None = None,
        completions: Sequence[Completion] | None = None,
        **columns: Any,
    ) -> list[float | None]:
        verdicts = await self.averdicts(*_read_batch(prompts, completions, columns))
        return self._rewards(verdicts, columns)


def _read_batch(
    prompts: Sequence[object] | None,
    completions: Sequence[Completion] | None,
    columns: dict[str, Any],
) -> tuple[Sequence[Given], Sequence[Completion], _Backends]:
    if completions is None or "problem" not in columns:
        raise TypeError("It takes completions= and problem=: give the dataset that column.")
    if prompts is not None:
        completions = [
            opened_reasoning(prompt) + each if isinstance(each, str) else each
            for prompt, each in zip(prompts, completions, strict=True)
        ]
    return columns["problem"], completions, columns.get("backend")


def _in_order(rows: list[_Row], judged: dict[_Row, Verdict]) -> list[Verdict]:
    verdicts = [judged[row] for row in rows]
    causes = Counter((each.status, each.message) for each in verdicts if not each.status.is_judged)
    for (status, message), count in causes.items():
        _LOG.warning("%d of %d completions are %s: %r", count, len(rows), status, message)
    return verdicts


def _tell_trainer(verdicts: Sequence[Verdict], hooks: dict[str, Any]) -> None:
    """Every process logs the same names, since TRL gathers each of them across processes."""
    statuses = [verdict.status for verdict in verdicts]
    if statuses and (log_metric := hooks.get("log_metric")):
        for status in (Status.CORRECT, Status.NOT_JUDGED, Status.BAD_PROBLEM):
            log_metric(f"kettle/{status}", statuses.count(status) / len(statuses))
    if log_extra := hooks.get("log_extra"):
        log_extra("kettle_status", [status.value for status in statuses])

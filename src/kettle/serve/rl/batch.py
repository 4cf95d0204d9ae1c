"""Rewards for a batch of completions, in the shape that TRL calls."""

import logging
from collections import Counter
from collections.abc import Sequence
from typing import Any, Unpack

from kettle.api.inputs import Given, Options, Source, read_options
from kettle.api.pool import Pool, choose_pool
from kettle.executor.choice import Remote
from kettle.record.verdict import Status, Verdict
from kettle.serve.rl.answers import Completion, candidate_in, opened_reasoning
from kettle.serve.rl.reward import DEFAULT_REWARD, Rule, read_rule, verdict_reward

_LOG = logging.getLogger("kettle.rl")


class RewardFunction:
    """Judges each completion on the problem that its row's `problem` column names."""

    def __init__(
        self,
        reward: Rule = DEFAULT_REWARD,
        *,
        unjudged: float | None = None,
        pool: Pool | None = None,
        remote: Remote = None,
        **options: Unpack[Options],
    ) -> None:
        read_options(options)
        self.__name__ = "kettle"
        self._rule = read_rule(reward)
        self._unjudged = unjudged
        self._pool = choose_pool(pool, remote)
        self._options = options

    def __call__(
        self,
        prompts: Sequence[object] | None = None,
        completions: Sequence[Completion] | None = None,
        **columns: Any,
    ) -> list[float | None]:
        if completions is None or "problem" not in columns:
            raise TypeError("It takes completions= and problem=: give the dataset that column.")
        if prompts is not None:
            completions = [
                opened_reasoning(prompt) + each if isinstance(each, str) else each
                for prompt, each in zip(prompts, completions, strict=True)
            ]
        verdicts = self.verdicts(columns["problem"], completions)
        _tell_trainer(verdicts, columns)
        return [self.reward_for(verdict) for verdict in verdicts]

    def verdicts(
        self, problems: Sequence[Given], completions: Sequence[Completion]
    ) -> list[Verdict]:
        """The same code for the same problem is judged once, so noise cannot rank its copies."""
        if isinstance(problems, str) or isinstance(completions, str):
            raise TypeError("Problems and completions are lists, with one of each for a row.")
        if len(problems) != len(completions):
            raise ValueError(f"{len(problems)} problems came with {len(completions)} completions.")
        pairs = [
            (problem, Source(candidate_in(completion).code.lstrip("\n").rstrip()))
            for problem, completion in zip(problems, completions, strict=True)
        ]
        # In order of problem, as a judge that stays with one keeps its referee.
        distinct = sorted(dict.fromkeys(pairs), key=lambda pair: str(pair[0]))
        judged = dict(zip(distinct, self._pool.check_many(distinct, **self._options), strict=True))
        verdicts = [judged[pair] for pair in pairs]
        causes = Counter(
            (each.status, each.message) for each in verdicts if not each.status.is_judged
        )
        for (status, message), count in causes.items():
            _LOG.warning("%d of %d completions are %s: %r", count, len(pairs), status, message)
        return verdicts

    def reward_for(self, verdict: Verdict) -> float | None:
        reward = verdict_reward(self._rule, verdict)
        return self._unjudged if reward is None else reward


def _tell_trainer(verdicts: Sequence[Verdict], hooks: dict[str, Any]) -> None:
    """Every process logs the same names, since TRL gathers each of them across processes."""
    statuses = [verdict.status for verdict in verdicts]
    if statuses and (log_metric := hooks.get("log_metric")):
        for status in (Status.CORRECT, Status.NOT_JUDGED, Status.BAD_PROBLEM):
            log_metric(f"kettle/{status}", statuses.count(status) / len(statuses))
    if log_extra := hooks.get("log_extra"):
        log_extra("kettle_status", [status.value for status in statuses])

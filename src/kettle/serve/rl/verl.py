"""Rewards in the shapes that verl's reward managers call."""

import statistics
from collections.abc import Mapping, Sequence
from typing import Any

from kettle.api.pool import shared_pool
from kettle.executor.choice import Remote
from kettle.record.verdict import Status
from kettle.serve.rl.batch import RewardFunction
from kettle.serve.rl.reward import Reward

Score = dict[str, float | str]

# What the managers also pass. Any other keyword is an option, so that a misspelt one is refused.
_UNUSED = ("data_sources", "extra_infos", "reward_router_address", "reward_model_tokenizer")


def compute_score(
    data_source: object = None,
    solution_str: str | None = None,
    ground_truth: str | None = None,
    extra_info: object = None,
    *,
    solution_strs: Sequence[str] | None = None,
    ground_truths: Sequence[str] | None = None,
    reward: Mapping[str, float] | None = None,
    unjudged: float | None = None,
    remote: Remote = None,
    size: int | None = None,
    **options: Any,
) -> Score | list[Score]:
    """One score for the naive manager, and a list for the batch one. The truth is the problem."""
    rule = Reward(**(reward or {}))
    options = {name: value for name, value in options.items() if name not in _UNUSED}
    function = RewardFunction(
        rule, unjudged=unjudged, pool=shared_pool(size, remote=remote), **options
    )
    if solution_strs is not None and ground_truths is not None:
        return _scores(function, list(ground_truths), list(solution_strs), rule.wrong)
    if solution_str is None or ground_truth is None:
        raise TypeError("It takes solution_str and ground_truth, or a list of each for a batch.")
    return _scores(function, [ground_truth], [solution_str], rule.wrong)[0]


def _scores(
    function: RewardFunction, problems: list[str], solutions: list[str], wrong: float
) -> list[Score]:
    """verl needs a number for every row, and the same keys in each."""
    verdicts = function.verdicts(problems, solutions)
    rewards = [function.reward_for(verdict) for verdict in verdicts]

    def neutral(problem: str) -> float:
        """The mean of a group has no advantage in it, so it teaches nothing."""
        pairs = zip(problems, rewards, strict=True)
        return statistics.fmean([r for p, r in pairs if p == problem and r is not None] or [wrong])

    return [
        {
            "score": neutral(problem) if reward is None else float(reward),
            "acc": float(verdict.status is Status.CORRECT),
            "not_judged": float(verdict.status is Status.NOT_JUDGED),
            "bad_problem": float(verdict.status is Status.BAD_PROBLEM),
            "status": verdict.status.value,
        }
        for problem, verdict, reward in zip(problems, verdicts, rewards, strict=True)
    ]

"""Rewards in the shapes that verl's reward managers call."""

import functools
import inspect
import statistics
from collections.abc import Mapping, Sequence
from typing import Any

from kettle.api.pool import shared_pool
from kettle.executor.choice import Remote
from kettle.record.verdict import Status, Verdict
from kettle.serve.rl.batch import RewardFunction
from kettle.serve.rl.reward import Reward
from kettle.serve.rl.streak import MAX_UNJUDGED, UnjudgedStreak

Score = dict[str, float | str]

# What the managers also pass. Any other keyword is an option, so that a misspelt one is refused.
_UNUSED = ("data_sources", "reward_router_address", "reward_model_tokenizer")
# verl calls a plain function, so the count belongs to the process.
_streak = functools.cache(UnjudgedStreak)


def compute_score(*args: Any, **kwargs: Any) -> Score | list[Score]:
    """One score for the naive manager, and a list for the batch one. The truth is the problem."""
    call = _ScoreCall(*args, **kwargs)
    return call.scores(call.function.verdicts(call.problems, call.solutions, call.backends))


async def acompute_score(*args: Any, **kwargs: Any) -> Score | list[Score]:
    """As `compute_score`. verl's reward loop awaits it, and needs no thread for each row."""
    call = _ScoreCall(*args, **kwargs)
    return call.scores(await call.function.averdicts(call.problems, call.solutions, call.backends))


class _ScoreCall:
    def __init__(
        self,
        data_source: object = None,
        solution_str: str | None = None,
        ground_truth: str | None = None,
        extra_info: object = None,
        *,
        solution_strs: Sequence[str] | None = None,
        ground_truths: Sequence[str] | None = None,
        extra_infos: Sequence[object] | None = None,
        reward: Mapping[str, Any] | None = None,
        unjudged: float | None = None,
        max_unjudged: int | None = MAX_UNJUDGED,
        remote: Remote = None,
        size: int | None = None,
        **options: Any,
    ) -> None:
        self._rule, self._streak = Reward(**(reward or {})), _streak(max_unjudged)
        options = {name: value for name, value in options.items() if name not in _UNUSED}
        pool = shared_pool(size, remote=remote)
        self.function = RewardFunction(self._rule, unjudged=unjudged, pool=pool, **options)
        self._is_batch = solution_strs is not None and ground_truths is not None
        if solution_strs is not None and ground_truths is not None:
            self.problems, self.solutions = list(ground_truths), list(solution_strs)
        elif solution_str is not None and ground_truth is not None:
            self.problems, self.solutions = [ground_truth], [solution_str]
        else:
            raise TypeError(
                "It takes solution_str and ground_truth, or a list of each for a batch."
            )
        infos = [extra_info] * len(self.problems) if extra_infos is None else extra_infos
        self.backends = [each.get("backend") if isinstance(each, dict) else None for each in infos]

    def scores(self, verdicts: list[Verdict]) -> Score | list[Score]:
        """verl needs a number for every row, and the same keys in each."""
        self._streak.add(verdicts)
        rewards = [self.function.reward_for(verdict) for verdict in verdicts]

        def neutral(problem: str) -> float:
            """The mean of a group has no advantage in it, so it teaches nothing."""
            pairs = zip(self.problems, rewards, strict=True)
            judged = [r for p, r in pairs if p == problem and r is not None]
            return statistics.fmean(judged or [self._rule.wrong])

        scores: list[Score] = [
            {
                "score": neutral(problem) if reward is None else float(reward),
                "acc": float(verdict.status is Status.CORRECT),
                "not_judged": float(verdict.status is Status.NOT_JUDGED),
                "bad_problem": float(verdict.status is Status.BAD_PROBLEM),
                "status": verdict.status.value,
            }
            for problem, verdict, reward in zip(self.problems, verdicts, rewards, strict=True)
        ]
        return scores if self._is_batch else scores[0]


for _function in (compute_score, acompute_score):
    vars(_function)["__signature__"] = inspect.signature(_ScoreCall).replace(
        return_annotation=Score | list[Score]
    )

"""From a verdict to a number."""

import functools
import logging
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import get_args

from kettle.judge.options import JudgeOptions
from kettle.record.episode import Episode
from kettle.record.speedup import (
    DEFAULT_BASIS,
    EAGER,
    FASTEST,
    Absent,
    Basis,
    read_basis,
    speedup_of,
)
from kettle.record.verdict import Clock, Status, Verdict

Rule = Callable[[Verdict], float | None]

_NO_SUBMISSION = Verdict(status=Status.NO_MODEL, message="No kernel was submitted.")


@dataclass(frozen=True, kw_only=True)
class Reward:
    """`wrong` for any failure. For a correct kernel, `correct` and up to `bonus` for its speed.

    The bonus starts where the lower bound of the speedup's interval passes `bonus_from`. Half of
    it is paid at twice that, and each doubling after it pays less than the one before.
    """

    wrong: float = 0.0
    correct: float = 0.5
    bonus: float = 0.5
    # Above 1, since one 95% interval in forty lies wholly above the true speedup.
    bonus_from: float = 1.05
    clock: Clock = "latency"
    baseline: str = EAGER
    """A baseline that the judge is asked to time, or `fastest` for the best of all."""

    def __post_init__(self) -> None:
        amounts = (self.wrong, self.correct, self.bonus, self.bonus_from)
        if not all(isinstance(n, int | float) and math.isfinite(n) for n in amounts):
            raise ValueError(f"Each amount must be a finite number: {self}.")
        if self.clock not in get_args(Clock) or not isinstance(self.baseline, str):
            raise ValueError(f"clock is 'latency' or 'device', and baseline is a name: {self}.")
        if self.correct <= self.wrong or self.bonus < 0 or self.bonus_from <= 0:
            raise ValueError(f"It takes correct > wrong, bonus >= 0 and bonus_from > 0: {self}.")

    def __repr__(self) -> str:
        """The clock and the baseline show only where they are chosen."""
        usual = vars(DEFAULT_BASIS).items()
        shown = (f"{each[0]}={each[1]!r}" for each in vars(self).items() if each not in usual)
        return f"{type(self).__qualname__}({', '.join(shown)})"

    def __call__(self, verdict: Verdict) -> float | None:
        """None where the verdict says nothing about the candidate."""
        if not verdict.status.is_judged:
            return None
        if verdict.status is not Status.CORRECT:
            return self.wrong
        if isinstance(found := speedup_of(verdict, self.basis), Absent):
            if verdict.timing:
                _warn_once(found.reason)
            return self.correct
        doublings = max(0.0, math.log2(found.ci95[0]) - math.log2(self.bonus_from))
        return self.correct + self.bonus * (1 - 1 / (1 + doublings))

    @property
    def basis(self) -> Basis:
        return read_basis(self.clock, self.baseline)


@functools.cache
def _warn_once(reason: str) -> None:
    logging.getLogger("kettle.rl").warning("A correct kernel gets no bonus, because %s.", reason)


DEFAULT_REWARD = Reward()


def read_rule(given: Rule, options: JudgeOptions) -> Rule:
    """A slip would otherwise show only after the first batch was generated and judged."""
    if isinstance(given, type) or not callable(given):
        raise TypeError(f"reward must be a function of a verdict, such as Reward(), not {given!r}.")
    if isinstance(given, Reward):
        name, files = given.basis.baseline, [each.name for each in options.baseline_files]
        if name not in (EAGER, FASTEST, *options.baselines, *files):
            raise ValueError(
                f"The reward is against {name}, which is not timed: add it to baselines."
            )
        if given.clock == "device" and options.target == "cpu":
            raise ValueError("The reward is on the device's clock, and the cpu target has none.")
    return given


def verdict_reward(rule: Rule, verdict: Verdict) -> float | None:
    """A user's rule never sees the fault of a machine or a problem, so it cannot punish one."""
    reward = rule(verdict) if verdict.status.is_judged else None
    return None if reward is None else float(reward)


def episode_reward(rule: Rule, episode: Episode) -> float | None:
    if not episode.scored:
        return None
    submission = episode.submission
    return verdict_reward(rule, submission.verdict if submission else _NO_SUBMISSION)

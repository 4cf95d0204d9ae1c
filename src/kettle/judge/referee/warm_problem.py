"""All that a referee keeps of one problem between requests."""

import functools
import time
from collections.abc import Callable, Iterator

from kettle.judge import device_lock
from kettle.judge.commands import ProblemSetup
from kettle.judge.referee.footprint import forecast_bytes
from kettle.judge.referee.lint import Linter
from kettle.judge.referee.prepared_problem import Announce, PreparedProblem, prepare_workloads
from kettle.judge.referee.reference_profile import ReferenceProfile
from kettle.judge.runner_factory import RunnerFactory
from kettle.judge.stopwatch import phase
from kettle.problems.self_contained import is_self_contained
from kettle.targets.base import Target

_POLL_S = 0.005


class WarmProblem:
    def __init__(
        self,
        setup: ProblemSetup,
        target: Target,
        announce: Announce,
        factory: RunnerFactory,
        may_forecast: bool,
    ) -> None:
        source, options, fatal = setup
        assert source is not None
        self.source = source
        self._total_bytes = target.facts().memory_bytes
        self._forecast_bytes = 0
        if may_forecast and is_self_contained(source.text):
            self._forecast_bytes = forecast_bytes(source, options, self._total_bytes)
        self.workloads = prepare_workloads(source, target, options, announce, fatal)
        self.linters = {each: Linter(each) for each in self.workloads}
        self.spare_time: Iterator[None] = iter(())
        self.prepared_seed: int | None = None
        self._factory = factory

    @property
    def first(self) -> PreparedProblem:
        """The workload whose trials are kept, and which profiles show."""
        return self.workloads[0]

    @property
    def need_bytes(self) -> int:
        known = [each.footprint for each in self.workloads if each.footprint]
        found = [each.need_bytes(self._total_bytes) for each in known]
        return max(found if len(known) == len(self.workloads) else [self._forecast_bytes, *found])

    @functools.cached_property
    def reference_profile(self) -> ReferenceProfile:
        return ReferenceProfile(self.first, self._factory)

    def close(self) -> None:
        if "reference_profile" in vars(self):
            self.reference_profile.close()

    def preparation(
        self, seed: int, with_profile: bool, has_room: Callable[[], bool], *more: Iterator[None]
    ) -> Iterator[None]:
        """Work that may be put down after any step. It starts none that would have to wait.

        `more` are further steps on the first workload.
        """
        first, *others = self.workloads
        stages = [(first, first.prepare(seed)), (first, self.linters[first].steps())]
        stages += [(each, _at_once(self.linters[each])) for each in others]
        for each, steps in [*stages, *((first, steps) for steps in more)]:
            goes_on = True
            while goes_on:
                if not has_room():
                    return
                if device_lock.is_open(each.device):
                    with device_lock.hold(each.device), phase("reference"):
                        with each.in_use():
                            goes_on = next(steps, False) is None
                        each.target.settle()
                else:
                    time.sleep(_POLL_S)
                yield
        if with_profile and first.target.asynchronous:
            yield from self.reference_profile.steps()


def _at_once(linter: Linter) -> Iterator[None]:
    """For a workload that gives up its tensors after each step."""
    linter.flaws()
    yield from ()

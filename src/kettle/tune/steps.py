"""Tuning a whole file: its shared constants, and then those that it has for each workload."""

import hashlib
from collections.abc import Collection
from typing import Protocol

from kettle.judge.candidate import Candidate
from kettle.problems.sizes import derive_seed
from kettle.record.errors import StatusError
from kettle.record.wording import listed
from kettle.tune.progress import Progress
from kettle.tune.result import Tuning
from kettle.tune.space import Space, steps_of
from kettle.tune.tuner import Tuner, TuningJudge, TuningOptions


class WorkloadJudge(TuningJudge, Protocol):
    def at(self, workload: str) -> TuningJudge: ...
    def workloads(self) -> Collection[str]: ...


def tune_candidate(
    candidate: Candidate, judge: WorkloadJudge, progress: Progress, options: TuningOptions
) -> Tuning:
    """Raises DeclarationError, or StatusError where the problem or the machine is at fault."""
    steps: list[Tuning] = []
    planned = steps_of(candidate, judge.workloads)
    if others := [each for each in Space(candidate).workloads if each and each not in planned]:
        options.on_step(f"Note: the entries for {listed(others)} stay: no such workload is judged.")
    for workload in planned:
        space = Space(candidate, workload)
        if workload:
            options.on_step(f"At the workload {workload}:")
        key = hashlib.sha256(repr((candidate.code, workload)).encode()).hexdigest()[:16]
        records = progress.records.setdefault(key, [])
        at = judge.at(workload) if workload else judge
        steps.append(step := Tuner(space, at, progress.seed, records, options).run())
        if not step.status.passed:
            break
        candidate = space.candidate(space.setting(step.values))
    if len(steps) == 1 and not (step.workload and step.status.passed):
        return step
    # Nothing makes a file use a value only at the workload that it was tuned for. So a later step
    # can fail too, and that is a failure of the file with the values so far.
    seed = derive_seed(progress.seed, "tuned")
    verdict = judge.measure(candidate, seed) if step.status.passed else step.verdict
    if not verdict.status.is_judged:
        raise StatusError(verdict.status, verdict.message)
    return Tuning(
        status=verdict.status,
        improved=verdict.status.passed and any(step.improved for step in steps),
        start={name: value for step in steps for name, value in step.start.items()},
        values={name: value for step in steps for name, value in step.values.items()},
        verdict=verdict,
        grid=sum(step.grid for step in steps),
        tried=[each for step in steps for each in step.tried],
        steps=steps,
    )


def tuned(candidate: Candidate, tuning: Tuning) -> Candidate:
    """The file with the values that were kept."""
    for step in tuning.steps or [tuning]:
        space = Space(candidate, step.workload)
        candidate = space.candidate(space.setting(step.values))
    return candidate

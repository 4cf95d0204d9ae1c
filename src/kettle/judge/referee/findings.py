"""What is learnt about a candidate along the way, so that a failure's verdict has it too."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from kettle.judge.compare import Errors
from kettle.judge.messages import Audit
from kettle.judge.referee.trials import Trial
from kettle.record.verdict import BenchmarkAnswer, Correctness, FailedTrial, Memory, Profile, Timing
from kettle.record.wording import gathered


@dataclass
class Findings:
    warnings: list[str] = field(default_factory=list)
    trials: int = 0
    passed: int = 0
    errors: Errors = field(default_factory=Errors)
    error_to_limit: float = 0.0
    plain_pass: bool | None = None
    benchmark: str | None = None
    benchmark_answers: list[BenchmarkAnswer] = field(default_factory=list)
    failure: FailedTrial | None = None
    other_sizes: str | None = None
    audits: list[tuple[Trial, Audit]] = field(default_factory=list)
    timing: Timing | None = None
    memory: Memory | None = None
    profile: Profile | None = None
    own_time_share: float | None = None
    zeros_pass: bool = False
    """Whether they would have passed every trial."""

    @classmethod
    def total(cls, workloads: Mapping[str | None, "Findings"]) -> "Findings":
        """The trials and warnings of all, with the measurements of the first."""
        each = list(workloads.values())
        answers = [one.plain_pass for one in each if one.plain_pass is not None]
        failures = [
            one.failure.model_copy(update={"workload": name})
            for name, one in workloads.items()
            if one.failure
        ]
        return replace(
            each[0],
            warnings=gathered({name: one.warnings for name, one in workloads.items()}),
            trials=sum(one.trials for one in each),
            passed=sum(one.passed for one in each),
            errors=sum((one.errors for one in each), Errors()),
            error_to_limit=max(one.error_to_limit for one in each),
            plain_pass=all(answers) if answers else None,
            benchmark_answers=[answer for one in each for answer in one.benchmark_answers],
            failure=next(iter(failures), None),
        )

    def warn(self, warning: str) -> None:
        if warning not in self.warnings:
            self.warnings.append(warning)

    def note_answer(self, answer: BenchmarkAnswer) -> None:
        """One workload has one answer, over all its calls."""
        earlier = self.benchmark_answers
        self.benchmark_answers = [earlier[0].joined(answer) if earlier else answer]

    def correctness(self) -> Correctness | None:
        if not self.trials:
            return None
        errors, answers = self.errors, self.benchmark_answers
        return Correctness(
            trials=self.trials,
            passed=self.passed,
            max_abs_error=errors.max_abs if errors.count else None,
            mean_abs_error=errors.sum_abs / errors.count if errors.count else None,
            max_rel_error=errors.max_rel if errors.count else None,
            mean_rel_error=errors.sum_rel / errors.count if errors.count else None,
            error_to_limit=self.error_to_limit if errors.count else None,
            kernelbench_pass=self.plain_pass,
            benchmark=self.benchmark,
            benchmark_pass=not any(each.refusal for each in answers) if answers else None,
            benchmark_answers=answers,
            failure=self.failure,
            other_sizes=self.other_sizes,
        )

"""The verdict: what the judge says about one candidate."""

from enum import StrEnum
from typing import Any, Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from kettle.record.base import Record
from kettle.record.escaping import showable
from kettle.record.profile import Counters, Energy, Hint, KernelCounters, Previous, Roofline, Work

TargetName = Literal["cuda", "cpu"]
Precision = Literal["fp32", "tf32", "fp16", "bf16"]
Phase = Literal["start", "load", "reference", "trials", "timing", "trace", "waiting", "other"]
Clock = Literal["latency", "device"]


class Status(StrEnum):
    CORRECT = "correct"
    BUILT = "built"
    SYNTAX_ERROR = "syntax_error"
    NO_MODEL = "no_model"
    COMPILE_ERROR = "compile_error"
    RUNTIME_ERROR = "runtime_error"
    TIMEOUT = "timeout"
    OUT_OF_MEMORY = "out_of_memory"
    INCORRECT = "incorrect"
    INVALID = "invalid"
    BAD_PROBLEM = "bad_problem"
    NOT_JUDGED = "not_judged"

    @property
    def passed(self) -> bool:
        return self in (Status.CORRECT, Status.BUILT)

    @property
    def is_judged(self) -> bool:
        """Whether it says anything about the candidate."""
        return self not in (Status.NOT_JUDGED, Status.BAD_PROBLEM)

    @property
    def exit_code(self) -> int:
        if self.passed:
            return 0
        return {Status.BAD_PROBLEM: 2, Status.NOT_JUDGED: 3}.get(self, 1)


class Diagnostic(Record):
    """One error. `line` counts in the candidate file, and is None where no line is known."""

    line: PositiveInt | None = None
    message: str
    source: str | None = None


class Extension(Record):
    """How one `load_inline` call was built."""

    name: str
    path: Literal["fast", "stock"]
    fallback_reason: str | None = None
    cached: bool
    seconds: NonNegativeFloat


class Element(Record):
    """One wrong element. Values are text, since they may be NaN or infinite."""

    index: list[int]
    expected: str
    got: str


class Mismatch(Record):
    """Where one output differs from the reference's."""

    output: str
    shape: list[int]
    wrong: PositiveInt
    total: PositiveInt
    not_finite: NonNegativeInt
    limit: NonNegativeFloat
    first: Element
    worst: Element
    wrong_ranges: list[tuple[int, int]]
    """For each dimension, the lowest and the highest index of a wrong element."""
    failed_tests: list[str] = Field(default_factory=list)
    """Of `whole`, `scale`, `row`, `column`, `tile` and `element`."""
    rms_error: NonNegativeFloat | None = None
    """Over the output's own rms."""


class FailedTrial(Record):
    trial: str
    inputs: list[str]
    mismatch: Mismatch | None = None
    workload: str | None = None


class BenchmarkAnswer(Record):
    """What another benchmark's rule for values says at one workload, with errors as it counts."""

    workload: str | None = None
    refusal: str | None = None
    """None where it passes."""
    max_abs_error: NonNegativeFloat | None = None
    max_rel_error: NonNegativeFloat | None = None

    def joined(self, other: "BenchmarkAnswer") -> "BenchmarkAnswer":
        """Over two outputs or two calls. An error that is not finite in one is absent."""

        def larger(ours: float | None, theirs: float | None) -> float | None:
            return None if ours is None or theirs is None else max(ours, theirs)

        return BenchmarkAnswer(
            workload=self.workload,
            refusal=self.refusal or other.refusal,
            max_abs_error=larger(self.max_abs_error, other.max_abs_error),
            max_rel_error=larger(self.max_rel_error, other.max_rel_error),
        )


class Correctness(Record):
    """Trials stop at the first failure. Errors are None where no values could be compared."""

    trials: NonNegativeInt
    passed: NonNegativeInt
    max_abs_error: NonNegativeFloat | None = None
    mean_abs_error: NonNegativeFloat | None = None
    max_rel_error: NonNegativeFloat | None = None
    mean_rel_error: NonNegativeFloat | None = None
    error_to_limit: NonNegativeFloat | None = None
    """The error over its limit, in the test of any trial that came nearest to failing."""
    kernelbench_pass: bool | None = None
    benchmark: str | None = None
    """For a problem in another benchmark's format, its name."""
    benchmark_pass: bool | None = None
    benchmark_answers: list[BenchmarkAnswer] = Field(default_factory=list)
    failure: FailedTrial | None = None
    other_sizes: str | None = None
    """For a problem with fixed sizes: what happened at another size. It decides nothing."""


class Times(Record):
    """The candidate's or the reference's latency for one call."""

    median_us: PositiveFloat
    mean_us: PositiveFloat
    std_us: NonNegativeFloat
    samples: PositiveInt
    min_us: PositiveFloat | None = None
    max_us: PositiveFloat | None = None
    queued_us: PositiveFloat | None = None
    precision: str | None = None
    device_us: PositiveFloat | None = None
    """The median time of one call on the GPU alone, without the host's time to launch it."""


class Baseline(Record):
    """A further reference that was asked for, such as `torch.compile`."""

    times: Times
    speedup: PositiveFloat
    speedup_ci95: tuple[PositiveFloat, PositiveFloat]
    device_speedup: PositiveFloat | None = None
    device_speedup_ci95: tuple[PositiveFloat, PositiveFloat] | None = None


class Timing(Record):
    candidate: Times
    reference: Times
    speedup: PositiveFloat
    speedup_ci95: tuple[PositiveFloat, PositiveFloat]
    inputs: list[str] = Field(default_factory=list)
    floor_us: NonNegativeFloat | None = None
    baselines: dict[str, Baseline] = Field(default_factory=dict)
    device_speedup: PositiveFloat | None = None
    device_speedup_ci95: tuple[PositiveFloat, PositiveFloat] | None = None


class Memory(Record):
    """The most memory that one call holds beyond its inputs and weights."""

    candidate_peak_bytes: NonNegativeInt
    reference_peak_bytes: NonNegativeInt


class WorkloadResult(Record):
    """What was measured at one of a problem's named workloads."""

    name: str
    timing: Timing | None = None
    memory: Memory | None = None
    own_time_share: float | None = Field(default=None, ge=0, le=1)


class Geomean(Record):
    """The geometric mean of the workloads' speedups over the reference."""

    speedup: PositiveFloat
    speedup_ci95: tuple[PositiveFloat, PositiveFloat]
    device_speedup: PositiveFloat | None = None
    device_speedup_ci95: tuple[PositiveFloat, PositiveFloat] | None = None


class Launch(Record):
    """One launch on the device. On the CPU target, one operator or call of the candidate's code."""

    name: str
    kind: Literal["kernel", "copy", "memset"] = "kernel"
    own: bool
    start_us: NonNegativeFloat
    duration_us: NonNegativeFloat
    grid: tuple[int, int, int] | None = None
    block: tuple[int, int, int] | None = None
    registers: int | None = Field(default=None, ge=0, le=255)
    shared_bytes: NonNegativeInt | None = None
    host_waits: NonNegativeInt = 0
    """How often the host waited for the device between this launch and the next."""


class Profile(Record):
    """The launches of one forward call. `launches` may be cut short; the totals never are."""

    inputs: list[str]
    launches: list[Launch]
    launch_count: NonNegativeInt
    device_us: NonNegativeFloat
    own_us: NonNegativeFloat
    gaps_us: NonNegativeFloat | None = None
    """The device's idle time between launches, which tracing lengthens."""
    copies: NonNegativeInt | None = None
    host_waits: NonNegativeInt | None = None
    reference_launch_count: NonNegativeInt | None = None
    fusion_ratio: NonNegativeFloat | None = None
    """The reference's launches for each of the candidate's."""
    work: Work | None = None
    roofline: Roofline | None = None
    kernels: list[KernelCounters] = Field(default_factory=list)
    """The heaviest first."""
    totals: Counters | None = None
    """Over `kernels`, weighted by time."""
    energy: Energy | None = None
    hints: list[Hint] = Field(default_factory=list, max_length=3)
    previous: Previous | None = None
    absent: dict[str, str] = Field(default_factory=dict)
    """For each part that was not measured, the reason."""


class Seconds(Record):
    build: NonNegativeFloat = 0.0
    total: NonNegativeFloat = 0.0
    phases: dict[str, NonNegativeFloat] = Field(default_factory=dict)
    """By `Phase`. They add up to the total, and a build counts for whatever went on beside it."""


class Verdict(Record):
    format: Literal[1] = 1
    status: Status
    message: str
    diagnostics: list[Diagnostic] = Field(default_factory=list)
    warnings: list[str] = Field(default_factory=list)
    correctness: Correctness | None = None
    timing: Timing | None = None
    """This, `memory`, `profile` and `own_time_share` are those of the first workload."""
    workloads: list[WorkloadResult] = Field(default_factory=list)
    """Empty where the problem names none, or the candidate failed."""
    geomean: Geomean | None = None
    memory: Memory | None = None
    profile: Profile | None = None
    own_time_share: float | None = Field(default=None, ge=0, le=1)
    extensions: list[Extension] = Field(default_factory=list)
    target: TargetName | None = None
    device: str | None = None
    precision: Precision | None = None
    seed: int | None = None
    guards: list[str] = Field(default_factory=list)
    output: str = ""
    """The start and the end of what the candidate printed."""
    seconds: Seconds = Seconds()
    reused: bool = False
    """Whether it is a stored verdict, which the caller asked for."""

    def __str__(self) -> str:
        lines = [f"{self.status}: {self.message}"]
        for each in self.diagnostics:
            lines.append(f"line {each.line}: {each.message}" if each.line else each.message)
        lines += [f"Note: {warning}" for warning in self.warnings]
        return showable("\n".join(lines))

    def _repr_pretty_(self, printer: Any, _cycle: bool) -> None:
        """How a notebook shows it."""
        printer.text(str(self))

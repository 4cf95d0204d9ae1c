"""The figures of a profile. One that is impossible cannot be stored; one not measured is None."""

import re
from typing import Annotated, Literal, Self

from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from kettle.record.base import Record

Percent = Annotated[float, Field(ge=0, le=100)]
Bound = Literal["memory", "compute", "latency"]
NOT_ASKED = "it was not asked for"

_BRACKETS = re.compile(r"<[^<>()]*>|\([^<>()]*\)")


def function_name(signature: str) -> str:
    """`void ns::scan<4>(float*)` gives `scan`, which is how NVIDIA's tools select a kernel."""
    name, removed = signature, 1
    while removed:
        name, removed = _BRACKETS.subn("", name)
    words = re.findall(r"[\w$]+", re.split(r"[<(]", name)[0])
    return str(words[-1]) if words else signature


class Rate(Record):
    value: NonNegativeFloat
    peak: PositiveFloat

    @model_validator(mode="after")
    def _within_peak(self) -> Self:
        if self.value > self.peak:
            raise ValueError(f"a rate of {self.value} is over the device's peak of {self.peak}")
        return self

    @property
    def pct(self) -> float:
        return 100 * (self.value / self.peak)


class Work(Record):
    """What one call of the reference needs."""

    product_flops: NonNegativeInt
    """In matrix products, convolutions and attention, which tensor cores can take."""
    other_flops: NonNegativeInt
    moved_bytes: NonNegativeInt
    """What it uses of the inputs and weights, read once, and the outputs, written once."""
    written_bytes: NonNegativeInt = 0
    """The part of `moved_bytes` that is written."""
    byte_product_flops: NonNegativeInt = 0
    """The part of `product_flops` whose operands have one byte, as in fp8."""

    @property
    def flops(self) -> int:
        return self.product_flops + self.other_flops


class Peaks(Record):
    bandwidth_gb_s: PositiveFloat
    tflops: dict[str, PositiveFloat]
    launch_us: PositiveFloat
    """The device's time for the smallest kernel."""
    l2_bytes: NonNegativeInt = 0
    """A call can end with this much of its output still in the cache."""
    under_load: bool = False
    """Other programs used the device while these were measured, so they may be too low."""


class Roofline(Record):
    work: Work
    precision: str
    peaks: Literal["datasheet", "measured"]
    peak_gb_s: PositiveFloat
    peak_tflops: PositiveFloat
    """For this problem's mix of products and other arithmetic."""
    intensity: NonNegativeFloat
    """FLOPs for each byte, as is `ridge`."""
    ridge: PositiveFloat
    bound: Bound
    least_us: PositiveFloat
    """Never above the candidate's time. The format needs a number here; show `floor_us`."""
    attainable_us: PositiveFloat | None = None
    """The least time at the measured peaks, where `least_us` is at the datasheet's."""
    sol_pct: Percent | None = None
    """`least_us` over the median latency."""
    bandwidth_gb_s: Rate | None = None
    """The necessary bytes over the time without the host. `tflops` is its like."""
    tflops: Rate | None = None

    @property
    def floor_us(self) -> float | None:
        """None where the candidate beat the peaks, which shows that they give no floor."""
        return None if self.sol_pct is None else self.least_us


class Stall(Record):
    reason: str
    pct: Percent
    """Of all the cycles that the kernel's warps were resident."""


class Counters(Record):
    """Figures that mean the same for one kernel and, weighted by time, for several."""

    dram_gb_s: Rate | None = None
    memory_pct: Percent | None = None
    """The busiest part of the memory system, against its peak."""
    compute_pct: Percent | None = None
    l1_hit_pct: Percent | None = None
    l2_hit_pct: Percent | None = None
    occupancy_pct: Percent | None = None
    fp32_pipe_pct: Percent | None = None
    tensor_pipe_pct: Percent | None = None
    stalls: list[Stall] = Field(default_factory=list, max_length=5)


class KernelCounters(Counters):
    name: str
    own: bool
    launches: PositiveInt
    time_us: NonNegativeFloat
    """Of all its launches with this grid and block. The counters are those of the first."""
    blocks: PositiveInt | None = None
    registers: Annotated[int, Field(ge=0, le=255)] | None = None
    theoretical_occupancy_pct: Percent | None = None
    occupancy_limiter: str | None = None
    sectors_per_request: Annotated[float, Field(ge=0, le=32)] | None = None
    excess_sectors_pct: Percent | None = None
    """The global sectors that coalesced accesses would not have touched."""
    bank_conflict_pct: Percent | None = None
    """The shared-memory wavefronts that are replays."""
    local_traffic_pct: Percent | None = None
    """Spills and local arrays, as a share of the sectors that go through L1."""
    active_threads_pct: Percent | None = None
    """The threads of a warp that take part in an instruction."""
    divergent_branch_pct: Percent | None = None
    lines: dict[str, PositiveInt] = Field(default_factory=dict)
    """The candidate's line with most `time`, `sectors`, `conflicts`, `local` or `divergence`."""


class Draw(Record):
    """The whole card's energy while one model is called again and again."""

    energy_mj: PositiveFloat
    """For one call, idle power included."""
    power_w: PositiveFloat
    calls: PositiveInt


class Energy(Record):
    candidate: Draw
    reference: Draw
    idle_w: PositiveFloat
    ratio: PositiveFloat
    """The reference's energy over the candidate's."""


class Hint(Record):
    kind: str
    win_us: PositiveFloat
    """An estimate, by which hints are ranked."""
    evidence: str
    advice: str
    line: PositiveInt | None = None


class Previous(Record):
    """The episode's profile before this one."""

    median_us: PositiveFloat
    device_us: NonNegativeFloat
    launch_count: NonNegativeInt
    sol_pct: Percent | None = None

"""What the judge's processes say to each other. A runner's side is checked on arrival."""

from dataclasses import dataclass
from enum import StrEnum
from typing import Any, Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat

from kettle.build.spec import ExtensionSpec
from kettle.record.base import Record
from kettle.record.verdict import Launch, Status


@dataclass(frozen=True)
class Call:
    """One forward call: its packed arguments, and the part of the arena for its outputs."""

    arguments: bytes
    outputs_start: int
    outputs_end: int
    seed: int | None
    state_paths: tuple[str, ...] = ()
    """The inputs that are read after the call, as its outputs are."""


class Strategy(StrEnum):
    """Ways to give a candidate the reference's weights, in the order that they are tried."""

    COPY = "copy"
    KEEP_EDITS = "keep_edits"
    LIKE_NAMES = "like_names"
    SEED_ONLY = "seed_only"
    TRANSPOSED = "transposed"


class Failure(Record):
    kind: Literal["error", "memory", "build", "compile", "gpu", "no_model", "subclass"]
    message: str = Field(max_length=4000)
    line: int | None = None


class Reply(Record):
    result: Any = None
    failure: Failure | None = None
    build: ExtensionSpec | None = None
    """The runner waits for this extension before it answers."""
    interpreting: bool = False
    """It is about to start Triton's interpreter, and answers later."""


class Started(Record):
    guards: list[str]
    folder: str


class Instance(Record):
    """How a new instance got its weights."""

    alternatives: list[Strategy]
    """Other strategies that could give it different weights."""
    missing: list[str]
    """The reference's weights that it has no place for."""
    redraw_arrived: bool
    """Whether everything that it derives from redrawn weights is sure to have seen them."""


class Output(Record):
    """One leaf of a call's result: a tensor in the arena, or a plain value as text."""

    text: str | None = None
    dtype: str = ""
    device: str = ""
    shape: list[NonNegativeInt] = Field(default_factory=list)
    order: list[int] = Field(default_factory=list)
    """The dimensions from the outermost in memory to the innermost."""
    offset: NonNegativeInt | None = None
    """None where it did not fit."""
    address: int = 0
    """Where the candidate had it."""
    materialised: bool = True
    """False for a view of an input, or a broadcast, which take no time to make."""


class Audit(Record):
    """What a closely watched call showed."""

    own_calls: int
    contributed: bool | None
    """Whether the result depends on memory that code other than PyTorch wrote. None: unknown."""
    scalars: str
    """A digest of the plain numbers that went into PyTorch's operators."""
    overrun: str | None


class Ran(Record):
    outputs: list[dict[str, Output]]
    times_us: list[PositiveFloat] = Field(default_factory=list)
    launch_us: NonNegativeFloat = 0
    """The longest that a timed call took to return, before any wait for the device."""
    audit: Audit | None = None


class Usage(Record):
    peak_bytes: NonNegativeInt | None


class Traced(Record):
    launches: list[Launch]
    unjoined: str | None
    own_are_empty: bool = False
    """A library was called directly, and none of the own kernels can write to memory."""


class TamperCheck(Record):
    """What the candidate did to its process."""

    settings: dict[str, str]
    replaced: list[str]
    interpreted: bool
    """Whether a Triton kernel ran in the interpreter."""
    uses_tf32: bool
    calls_leaving_threads: int = 0
    """How many of the latest calls, one after another, each left a new thread running."""


class RefereeReply(Record):
    """From the referee to the coordinator."""

    final: bool = True
    risk: str | None = None
    """Before the final reply: the step that is starting, in case it ends the referee."""
    result: Any = None
    status: Status | None = None
    message: str = ""
    spent: bool = False
    """The referee is not fit for another request."""
    was_crowded: bool = False
    """It may have suffered for the memory that other judges hold."""

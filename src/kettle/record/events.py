"""The events of an episode's log. Every later release must read what is defined here.

Within one format, a field with a default or a type of event may be added, since readers skip what
they do not know. Any other change, a new member of an enum too, needs a new format. A file states
the lowest format that can hold it, so that older releases read all that they can.
"""

from datetime import UTC, datetime
from enum import StrEnum
from typing import Any, Final, Literal

from pydantic import (
    AwareDatetime,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
)

from kettle.record.base import Record
from kettle.record.bench import Backend, Task, ToolResult

FORMAT: Final = 2
BEST_KNOWN: Final = "replay/best-known"
"""The model whose episodes are the bar for the others."""

TEXT: Final = "text"
"""The tool set of a model that calls no tools: the code in each of its replies is judged."""


def format_for(*tool_sets: str) -> Literal[1, 2]:
    """Format 2 adds `text`, and tool sets that are a list of names with commas between."""
    return 1 if set(tool_sets) <= {"default", "all", "single-turn"} else 2


class Limits(Record):
    """None is no limit."""

    turns: PositiveInt | None = None
    tool_calls: PositiveInt | None = None
    tokens: PositiveInt | None = None
    seconds: PositiveFloat | None = None


class Agent(Record):
    """Who writes the kernels."""

    model: str
    replay: bool = False
    base_url: str | None = None
    """Without credentials or a query."""
    reasoning_effort: str | None = None
    max_output_tokens: PositiveInt | None = None
    temperature: NonNegativeFloat | None = None
    """None, as for the other settings, leaves it to the server."""
    top_p: NonNegativeFloat | None = None
    extra_body: dict[str, Any] | None = None
    header_names: list[str] | None = None
    """Of the extra HTTP headers. Their values may be secrets, and are never stored."""
    request_timeout_s: PositiveFloat | None = None
    keep_turns: PositiveInt | None = None
    """How many of the latest turns the model is shown, at most. None shows all."""


class ToolSpec(Record):
    name: str
    description: str
    parameters: dict[str, Any]


class Prompt(Record):
    """What the model is shown before its first turn."""

    system: str
    user: str
    tools: list[ToolSpec]


class Tokens(Record):
    """The first four counts do not overlap."""

    input: NonNegativeInt = 0
    cached: NonNegativeInt = 0
    output: NonNegativeInt = 0
    reasoning: NonNegativeInt = 0
    cache_write: NonNegativeInt = 0
    """The part of `input` that was written to the provider's cache, which has its own price."""

    @property
    def total(self) -> int:
        return self.input + self.cached + self.output + self.reasoning

    def __add__(self, other: "Tokens") -> "Tokens":
        return Tokens(**{name: count + getattr(other, name) for name, count in self})


class ToolCall(Record):
    id: str
    name: str
    arguments: str
    """As the model wrote them, so not always JSON."""
    implied: bool = False
    """True for a call that kettle made with code from a plain reply."""


class Stop(StrEnum):
    """Why a reply ended."""

    DONE = "done"
    CUT_OFF = "cut_off"
    REFUSED = "refused"


class Handling(StrEnum):
    """What became of a tool call."""

    RAN = "ran"
    REJECTED = "rejected"
    SKIPPED = "skipped"


class FaultKind(StrEnum):
    RATE_LIMIT = "rate_limit"
    SERVER = "server"
    CONNECTION = "connection"
    BAD_REPLY = "bad_reply"
    AUTH = "auth"
    QUOTA = "quota"
    NOT_FOUND = "not_found"
    BAD_REQUEST = "bad_request"
    CONTEXT_FULL = "context_full"


class Ending(StrEnum):
    SUBMITTED = "submitted"
    TURN_LIMIT = "turn_limit"
    TOOL_CALL_LIMIT = "tool_call_limit"
    TOKEN_LIMIT = "token_limit"
    TIME_LIMIT = "time_limit"
    CONTEXT_FULL = "context_full"
    REFUSED = "refused"
    STOPPED = "stopped"
    PROVIDER_FAULT = "provider_fault"
    NOT_JUDGED = "not_judged"
    BAD_PROBLEM = "bad_problem"
    INTERRUPTED = "interrupted"

    @property
    def scored(self) -> bool:
        """Whether the ending is the model's doing. Any other episode can be taken up again."""
        return self not in (
            Ending.PROVIDER_FAULT,
            Ending.NOT_JUDGED,
            Ending.BAD_PROBLEM,
            Ending.INTERRUPTED,
        )


class Cell(Record):
    """An episode's place in a sweep, beyond what its header says anyway."""

    label: str
    """The model's name in the config. Two labels may be one model at two reasoning efforts."""
    sample: PositiveInt


class Rejudging(Record):
    """In the copy of an episode whose submission was judged again. Its turns are as played."""

    kettle: str
    """The release that gave the new verdict."""
    digest: str
    """Of the log that was copied."""
    device: str
    variant: str | None = None
    """Both are what the episode was played on."""


StepKind = Literal["start", "explore", "refine", "tune", "final"]


class SearchStep(Record):
    """An episode's place in a search."""

    number: PositiveInt
    kind: StepKind
    line: PositiveInt
    """The number of the episode that began the design that this one works on."""
    model: str | None = None
    """None where kettle plays the episode itself."""
    parent: str | None = None
    """The episode that first tried the kernel that this one starts from."""
    parent_code: str | None = None


class Stamped(Record):
    type: str
    at: AwareDatetime = Field(default_factory=lambda: datetime.now(UTC))


class Header(Stamped):
    """The first line: all that is fixed before the first turn."""

    type: Literal["episode"] = "episode"
    format: Literal[1, 2] = 1
    kettle: str
    agent: Agent
    backend: Backend
    tool_set: str
    limits: Limits
    judge: dict[str, Any]
    """The judge's options, by name."""
    task: Task
    prompt: Prompt | None = None
    """None where the agent is not kettle's own, or the problem could not be set."""
    prompt_name: str | None = None
    """What tells a user's prompt from others. None for kettle's own."""
    cell: Cell | None = None
    """None outside a sweep."""
    rejudged: Rejudging | None = None
    step: SearchStep | None = None
    """None outside a search."""


class ModelReply(Stamped):
    """One finished model call. It opens a turn."""

    type: Literal["reply"] = "reply"
    text: str = ""
    reasoning: str = ""
    calls: list[ToolCall] = Field(default_factory=list)
    stop: Stop = Stop.DONE
    tokens: Tokens | None = None
    cost_usd: NonNegativeFloat | None = None
    seconds: NonNegativeFloat = 0.0
    served_model: str | None = None
    native: list[dict[str, Any]] = Field(default_factory=list)
    """The reply in the provider's own form, to be handed back in later requests."""
    dropped_turns: PositiveInt | None = None
    """How many of the first turns the request left out."""
    max_output_tokens: PositiveInt | None = None
    """The request's limit, where it had to be lowered to fit the context."""
    oversize: Literal[True] | None = None
    """The reply was over kettle's size limits, so only the start of its text is kept."""


class Result(Stamped):
    """The answer to the turn's next call. Order pairs them, as servers may repeat or omit ids."""

    type: Literal["result"] = "result"
    handling: Handling = Handling.RAN
    seconds: NonNegativeFloat = 0.0
    result: ToolResult


class AutoSubmit(Stamped):
    """Closes a `text` episode: it adds the submission of one of its kernels to the last turn."""

    type: Literal["auto_submit"] = "auto_submit"
    call: ToolCall
    cause: Ending
    """How the episode would have ended without it."""


class Notice(Stamped):
    """What the model is told after a turn's results."""

    type: Literal["notice"] = "notice"
    text: str


class Fault(Stamped):
    """A model call that failed."""

    type: Literal["fault"] = "fault"
    kind: FaultKind
    message: str
    retry_in_s: NonNegativeFloat | None = None


class End(Stamped):
    type: Literal["end"] = "end"
    ending: Ending
    message: str


class Resume(Stamped):
    """The episode was taken up again, after a crash or an ending that is not scored."""

    type: Literal["resume"] = "resume"


Step = ModelReply | Result | AutoSubmit | Notice | Fault | End | Resume

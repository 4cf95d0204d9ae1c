"""What an executor takes. A request carries all that it needs, so any judge can answer it."""

from abc import abstractmethod
from typing import Annotated, ClassVar, Generic, TypeVar

from pydantic import AfterValidator, ConfigDict, Field, ValidationInfo

from kettle.judge.client import secret_seed
from kettle.judge.options import JudgeOptions
from kettle.judge.pool import JudgePool
from kettle.problems.source import ProblemSource
from kettle.profile.profiler import Profiler
from kettle.record.base import Record
from kettle.record.text import normalise
from kettle.record.verdict import Verdict

R = TypeVar("R", bound=Record)

MAX_NAME_CHARS = 1000


def _not_from_json(value: str | None, info: ValidationInfo) -> str | None:
    if info.mode == "json":
        raise ValueError("only text travels to a server")
    return value


NotSent = Annotated[str | None, Field(exclude=True), AfterValidator(_not_from_json)]
"""A field that a client never sends and a server never takes, such as a path."""


class Request(Record, Generic[R]):
    """Its JSON is the body of its route of `kettle serve`. `R` is the type of its reply."""

    # A field that this version does not know is refused, since it might change the verdict.
    model_config = ConfigDict(extra="forbid")

    route: ClassVar[str]
    reply_type: ClassVar[type[Record]]

    problem: str
    name: str = Field(default="problem", max_length=MAX_NAME_CHARS)
    level: int | None = None
    variant: str | None = Field(default=None, max_length=MAX_NAME_CHARS)
    options: JudgeOptions = JudgeOptions()
    problem_file: NotSent = None
    working_folder: NotSent = None
    episode: NotSent = None
    """The same for the requests of one workbench, which gain from meeting the same builds."""

    @property
    def source(self) -> ProblemSource:
        return ProblemSource(
            name=self.name,
            text=normalise(self.problem),
            path=self.problem_file,
            level=self.level,
            variant=self.variant,
            working_folder=self.working_folder,
        )

    def verdict_in(self, reply: R) -> Verdict | None:
        return reply if isinstance(reply, Verdict) else None

    def run(self, judges: JudgePool) -> R:
        """Do the work, on the machine that has the judges."""
        source, options = self.source, self.options
        with judges.lend(source, options) as judge:
            seed = secret_seed() if options.seed is None else options.seed
            return self.answer(Profiler(judge, source, options, seed))

    @abstractmethod
    def answer(self, profiler: Profiler) -> R: ...

"""What an executor takes. A request carries all that it needs, so any judge can answer it."""

from abc import abstractmethod
from typing import Annotated, ClassVar, Generic, Self, TypeVar

from pydantic import AfterValidator, Base64Bytes, ConfigDict, Field

from kettle.judge.client import secret_seed
from kettle.judge.options import JudgeOptions
from kettle.judge.pool import JudgePool
from kettle.problems.own_files import MAX_DATA_FILES, MAX_MODULES, OwnFiles, is_inside
from kettle.problems.source import ProblemSource
from kettle.problems.travel import data_paths, laid_out, why_too_large
from kettle.profile.profiler import Profiler
from kettle.record.base import NotSent, Record, not_from_json
from kettle.record.errors import usage_error
from kettle.record.text import normalise
from kettle.record.verdict import Verdict

R = TypeVar("R", bound=Record)

MAX_NAME_CHARS = 1000


def _inside(name: str) -> str:
    if not is_inside(name):
        raise ValueError("a file's name must be relative, without `..`")
    return name


_FileName = Annotated[str, Field(max_length=MAX_NAME_CHARS), AfterValidator(_inside)]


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
    modules: dict[_FileName, str] = Field(default_factory=dict, max_length=MAX_MODULES)
    data: dict[_FileName, Base64Bytes] = Field(default_factory=dict, max_length=MAX_DATA_FILES)
    """Both are the problem's own files, by their paths from its folder, once it is `packed`."""
    own_files: Annotated[OwnFiles | None, Field(exclude=True), AfterValidator(not_from_json)] = None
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
            files=self.own_files or OwnFiles(modules=tuple(self.modules.items())),
        )

    def packed(self, may_share_files: bool = False) -> Self:
        """For another machine. What is too large may still be there, on a shared file system."""
        source = self.source
        if reason := why_too_large(source):
            if may_share_files:
                return self
            raise usage_error(f"{reason} for a remote judge: run kettle on that machine.")
        data = {name: path.read_bytes() for name, path in data_paths(source).items()}
        return self.model_copy(update={"modules": dict(source.files.modules), "data": data})

    def verdict_in(self, reply: R) -> Verdict | None:
        return reply if isinstance(reply, Verdict) else None

    def run(self, judges: JudgePool) -> R:
        """Do the work, on the machine that has the judges."""
        source, options = laid_out(self.source, self.data), self.options
        with judges.lend(source, options) as judge:
            seed = secret_seed() if options.seed is None else options.seed
            return self.answer(Profiler(judge, source, options, seed))

    @abstractmethod
    def answer(self, profiler: Profiler) -> R: ...

"""A sweep's config file."""

import unicodedata
from collections import Counter
from pathlib import Path
from typing import Annotated, Any, Final, Literal, Self, TypeVar

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    NonNegativeFloat,
    PositiveFloat,
    PositiveInt,
    field_validator,
    model_validator,
)

from kettle.agent.providers.choice import ModelOptions, split_model
from kettle.agent.tool_sets import name_tool_set
from kettle.executor.http import read_url
from kettle.judge.options import TargetChoice
from kettle.record.bench import Backend
from kettle.record.errors import StatusError, usage_error
from kettle.record.events import BEST_KNOWN, Limits, Tokens
from kettle.record.text import read_source
from kettle.record.toml_text import Mistakes, parse
from kettle.record.verdict import Precision
from kettle.search.settings import SearchLimits
from kettle.sweep.tables import AnyCase, Many, Some, Table, Text, validate
from kettle.tools.registry import TOOLS

CONFIG_FORMAT: Final = 1
DEFAULT_PROMPT: Final = "default"


def _as_it_reads(name: str) -> str:
    """Names that look alike are one, or a config that was pasted anew would be paid again."""
    return " ".join(unicodedata.normalize("NFC", name).split())


def _tool_set(given: object) -> str:
    """A flat list of tools would pass for one set, and run as many sets of one tool."""
    if isinstance(given, str) and given.strip().lower() in TOOLS:
        raise ValueError('is a tool; a choice of tools is a list of its own: [["compile_kernel"]]')
    return name_tool_set(given)


_File = TypeVar("_File", bound=Table)
_Count = Annotated[int, Field(ge=1, le=1024)]
_Name = Annotated[Text, AfterValidator(_as_it_reads)]


class Prices(Table):
    """US dollars for a million tokens."""

    input: NonNegativeFloat
    output: NonNegativeFloat
    cached: NonNegativeFloat | None = None
    cache_write: NonNegativeFloat | None = None

    def cost_usd(self, tokens: Tokens) -> float:
        cached = self.input if self.cached is None else self.cached
        cache_write = self.input if self.cache_write is None else self.cache_write
        return (
            (tokens.input - tokens.cache_write) * self.input
            + tokens.cache_write * cache_write
            + tokens.cached * cached
            + (tokens.output + tokens.reasoning) * self.output
        ) / 1e6


class SearchTable(Table, SearchLimits):
    pass


class ModelTable(Table, ModelOptions):
    label: _Name | None = None
    base_url: Text | None = Field(default=None, repr=False)
    api_key_env: Text | None = Field(default=None, repr=False)
    reasoning_effort: Text | None = None
    concurrency: _Count = 8
    requests_per_minute: PositiveFloat | None = None
    tokens_per_minute: PositiveFloat | None = None
    retries: Annotated[int, Field(ge=0, le=100)] = 8
    prices: Prices | None = None
    search: SearchTable | None = None
    """With it, each sample is a whole search."""

    @field_validator("model")
    @classmethod
    def _has_provider(cls, model: str) -> str:
        prefix, slash, name = model.strip().partition("/")
        try:
            return "/".join(split_model(prefix.lower() + slash + name))
        except StatusError as error:
            raise ValueError(str(error)) from None

    @property
    def name(self) -> str:
        effort = f" ({self.reasoning_effort})" if self.reasoning_effort else ""
        return self.label or self.model + effort + " with search" * bool(self.search)

    @property
    def is_replay(self) -> bool:
        return self.model.startswith("replay/")

    @property
    def is_free(self) -> bool:
        return self.is_replay or (
            self.prices is not None and not any(price for _, price in self.prices)
        )

    @property
    def options(self) -> ModelOptions:
        return ModelOptions(**self.model_dump(include=set(ModelOptions.model_fields)))


class ProblemTable(Table):
    """One selection. Text alone stands for its `source`."""

    source: Some[Text] = Field(default_factory=list)
    levels: Some[int] = Field(default_factory=list)
    ids: Some[str] = Field(default_factory=list)
    variants: Some[Text] = Field(default_factory=list)

    @model_validator(mode="before")
    @classmethod
    def _from_text(cls, value: Any) -> Any:
        if not isinstance(value, str | dict):
            raise ValueError("should be a name or a path in quotes, or a table")
        return {"source": value} if isinstance(value, str) else value

    @field_validator("ids", mode="before")
    @classmethod
    def _as_text(cls, ids: Any) -> list[str]:
        return [str(each) for each in (ids if isinstance(ids, list) else [ids])]


class ExampleTable(Table):
    problem: Text
    answer: Text


class PromptTable(Table):
    name: _Name
    system_prompt: str | None = None
    task_template: Text | None = None
    examples: Some[ExampleTable] = Field(default_factory=list)

    @property
    def is_default(self) -> bool:
        return self.name.lower() == DEFAULT_PROMPT

    @model_validator(mode="after")
    def _default_is_kettles(self) -> Self:
        if self.is_default != (self.model_fields_set == {"name"}):
            raise ValueError(
                f"the name {DEFAULT_PROMPT!r} is for kettle's own prompt, and any other needs "
                "system_prompt, task_template or examples"
            )
        return self


class LimitsTable(Table, Limits):
    pass


class JudgeTable(Table):
    target: AnyCase[TargetChoice] = "auto"
    allow_pytorch: bool = False
    allow_output_reuse: bool = False
    allow_model_class: bool = False
    sanitize: bool = False
    timeout_s: PositiveFloat = 120
    memory_gb: PositiveFloat | None = None
    backward: bool = False
    baselines: Many[Text] = Field(default_factory=list)
    """Names, and the paths of files."""
    workloads: Many[Text] = Field(default_factory=list)
    measure: Many[AnyCase[Literal["sol", "energy"]]] = Field(default=["sol"])


class MachinesTable(Table):
    judges: _Count | None = None
    scheduler: Text | None = None
    remote: Some[Text] = Field(default_factory=list)
    calls_per_gpu: _Count = 8
    disk_wait_s: NonNegativeFloat = 600

    @field_validator("remote")
    @classmethod
    def _are_urls(cls, urls: list[str]) -> list[str]:
        """The settings are stored, so a URL with a credential must not get that far."""
        try:
            return [read_url(url) for url in urls]
        except StatusError as error:
            raise ValueError(str(error)) from None

    @model_validator(mode="after")
    def _one_place(self) -> Self:
        if self.remote and self.scheduler:
            raise ValueError("give remote or scheduler, not both")
        return self

    @property
    def are_local(self) -> bool:
        return not (self.remote or self.scheduler)


class Config(Table):
    format: Literal[1] = CONFIG_FORMAT
    models: Some[ModelTable]
    problems: Some[ProblemTable]
    variants: Some[Text] = Field(default_factory=list)
    tools: Some[Annotated[str, BeforeValidator(_tool_set)]] = Field(default=["default"])
    prompts: Some[PromptTable] = Field(default=[PromptTable(name=DEFAULT_PROMPT)])
    backends: Some[AnyCase[Backend]] = Field(default_factory=list)
    precisions: Some[AnyCase[Precision]] = Field(default=["fp32"])
    samples: PositiveInt = 1
    max_cost_usd: PositiveFloat | None = None
    seed: int | None = None
    limits: LimitsTable = LimitsTable()
    judge: JudgeTable = JudgeTable()
    machines: MachinesTable = MachinesTable()

    @model_validator(mode="after")
    def _distinct_names(self) -> Self:
        seen: set[str] = set()
        for table in self.models:
            if table.name in seen:
                raise ValueError(f"two models are called {table.name!r}; give one another label")
            if table.label == BEST_KNOWN != table.model:
                raise ValueError(f"the label {BEST_KNOWN!r} is kept for that replay; give another")
            seen.add(table.name)
        names = Counter(table.name for table in self.prompts)
        if twice := [name for name, count in names.items() if count > 1]:
            raise ValueError(f"two prompts are called {twice[0]!r}; give one another name")
        return self


class ModelsFile(Table):
    models: Some[ModelTable]


def read_config(path: Path) -> Config:
    return _read(Config, path, "config")


def read_models(path: Path) -> list[ModelTable]:
    return _read(ModelsFile, path, "list of models").models


def _read(kind: type[_File], path: Path, what: str) -> _File:
    text = read_source(path, what)
    try:
        document = parse(text)
        version = document.get("format")
        if isinstance(version, int) and version > CONFIG_FORMAT:
            reads = f"this kettle reads up to {CONFIG_FORMAT}"
            raise Mistakes(f"it has format {version} and {reads}; upgrade kettle")
        return validate(kind, text, document)
    except Mistakes as mistakes:
        raise usage_error(f"{path}: {mistakes}.") from None

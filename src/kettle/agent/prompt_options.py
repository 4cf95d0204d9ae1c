"""A user's own prompt: Jinja templates for its two messages, and few-shot examples."""

import hashlib
import json
import os
from collections.abc import Iterable, Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any

from jinja2 import StrictUndefined, Template, TemplateSyntaxError, meta
from jinja2.sandbox import SandboxedEnvironment

from kettle.record.base import Record
from kettle.record.errors import StatusError, usage_error
from kettle.record.text import normalise, read_source

FilePath = str | os.PathLike[str]
TextOrFile = str | os.PathLike[str]
"""A `str` is the text itself, unless it is `@` and a file's path."""

_JINJA = SandboxedEnvironment(undefined=StrictUndefined, keep_trailing_newline=True)
_SYSTEM, _TASK = "system prompt", "task template"


class Example(Record):
    problem: str
    answer: str


class TemplateVariables(Record):
    """The defaults stand in for a task while a template is tried."""

    problem: str = "name"
    source: str = "source"
    device: str = "device"
    precision: str = "fp32"
    inputs: list[str] = ["float32[1]"]  # noqa: RUF012
    notes: list[str] = ["note"]  # noqa: RUF012
    workloads: dict[str, list[str]] = {"name": ["float32[1]"]}  # noqa: RUF012
    modules: dict[str, str] = {"name.py": "source"}  # noqa: RUF012
    backend: str = "cuda"
    limits: str = "1 turn"
    examples: list[Example]


class PromptOptions(Record):
    """What is left out is kettle's own."""

    name: str | None = None
    system_prompt: str | None = None
    task_template: str | None = None
    examples: tuple[Example, ...] = ()

    @property
    def digest(self) -> str:
        text = json.dumps(self.model_dump(exclude={"name"}))
        return hashlib.sha256(text.encode()).hexdigest()[:10]

    def system(self, default: str, variables: TemplateVariables) -> str:
        text = _render(self.system_prompt, _SYSTEM, dict(variables, default=default))
        return text if text.strip() else ""

    def task(self, default: str, variables: TemplateVariables) -> str:
        text = _render(self.task_template, _TASK, dict(variables, default=default))
        if not text.strip():
            raise _mistake(f"The {_TASK} gives no text")
        return text


def read_prompt(
    system_prompt: TextOrFile | None = None,
    task_template: TextOrFile | None = None,
    examples: Iterable[tuple[FilePath, FilePath]] = (),
    *,
    name: str | None = None,
    base: Path = Path(),
) -> PromptOptions:
    """Reads the files, and tries the templates. Raises StatusError for wrong usage."""

    def read(path: FilePath) -> str:
        return read_source(base / os.path.expanduser(path), "example")

    options = PromptOptions(
        system_prompt=_text(system_prompt, _SYSTEM, base),
        task_template=_text(task_template, _TASK, base),
        examples=tuple(Example(problem=read(p), answer=read(a)) for p, a in examples),
    )
    if options == PromptOptions():
        return options.model_copy(update={"name": name})
    _check(options)
    return options.model_copy(update={"name": name or f"custom-{options.digest}"})


def _text(given: TextOrFile | None, what: str, base: Path) -> str | None:
    if given is None:
        return None
    if not isinstance(given, str):
        return read_source(base / Path(given).expanduser(), what)
    if given.startswith("@"):
        return read_source(base / os.path.expanduser(given[1:]), what)
    if os.path.isfile(base / given):
        raise _mistake(f"The {what} is a file's name; write @{given} to use the file's text")
    return normalise(given)


def _check(options: PromptOptions) -> None:
    """A study must not be paid for before it shows that a template lost the problem."""
    in_system, in_task = _used(options.system_prompt, _SYSTEM), _used(options.task_template, _TASK)
    if "default" not in in_task and "source" not in in_system | in_task:
        raise _mistake(f"The {_TASK} does not show the problem; put {{{{ source }}}} in it")
    if options.examples and "default" not in in_system and "examples" not in in_system | in_task:
        raise _mistake("No template shows the examples; loop over `examples` in one of them")
    examples = options.examples or (Example(problem="problem", answer="answer"),)
    variables = TemplateVariables(examples=list(examples))
    options.system("text", variables)
    options.task("text", variables)


def _used(template: str | None, what: str) -> set[str]:
    if template is None:
        return {"default"}
    try:
        used = meta.find_undeclared_variables(_JINJA.parse(template))
    except TemplateSyntaxError as error:
        cause = f"The {what} is not valid Jinja at line {error.lineno} ({error.message})"
        raise _mistake(f"{cause}; put code between {{% raw %}} and {{% endraw %}}") from None
    except RecursionError:
        raise _mistake(f"The {what} is nested too deeply") from None
    known = [*TemplateVariables.model_fields, "default"]
    if unknown := sorted(used.difference(known)):
        raise _mistake(f"The {what} uses {unknown[0]!r}; the variables are {', '.join(known)}")
    return used


def _render(template: str | None, what: str, variables: Mapping[str, Any]) -> str:
    try:
        return _compiled("{{ default }}" if template is None else template).render(variables)
    except Exception as error:  # A template's expressions can raise anything.
        raise _mistake(f"The {what} fails: {str(error).rstrip('.')}") from None


@lru_cache(maxsize=64)
def _compiled(template: str) -> Template:
    return _JINJA.from_string(template)


def _mistake(message: str) -> StatusError:
    return usage_error(f"{message}.")

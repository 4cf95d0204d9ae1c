"""Problems as the rows of a trainer's dataset."""

import os
from collections.abc import Sequence
from typing import Any, Unpack

from kettle.agent.prompt_options import FilePath, TextOrFile, read_prompt
from kettle.agent.providers.chat import opening
from kettle.agent.tool_sets import SINGLE_TURN
from kettle.api.inputs import Options, one_or_many, read_options
from kettle.api.pool import Pool, choose_pool
from kettle.executor.choice import Remote
from kettle.problems.source import ProblemSource, find_problems
from kettle.record.bench import Backend, Task
from kettle.record.errors import StatusError
from kettle.record.events import TEXT
from kettle.serve.outside import outside_header, outside_name, outside_plan, prompt_of
from kettle.tools.workbench import Workbench

Spec = str | os.PathLike[str]


def dataset_rows(
    problems: Spec | Sequence[Spec] = (),
    *,
    levels: int | Sequence[int] = (),
    variants: str | Sequence[str] = (),
    backend: Backend | None = None,
    tools: str = SINGLE_TURN,
    system_prompt: TextOrFile | None = None,
    task_template: TextOrFile | None = None,
    examples: Sequence[tuple[FilePath, FilePath]] = (),
    pool: Pool | None = None,
    remote: Remote = None,
    **options: Unpack[Options],
) -> list[dict[str, Any]]:
    """A row for each problem, for TRL or verl. Its prompt names the judge's own device."""
    if tools not in (SINGLE_TURN, TEXT):
        raise ValueError(f"A row is one turn, so tools is {SINGLE_TURN!r} or {TEXT!r}.")
    prompt = read_prompt(system_prompt, task_template, examples)
    choices = {"backend": backend, "tool_set": tools, "prompt": prompt, "limits": {"turns": 1}}
    plan = outside_plan("policy", read_options(options)[0], None, **choices)
    specs = [problems] if isinstance(problems, str | os.PathLike) else problems
    sources = find_problems(
        [os.fspath(spec) for spec in specs], one_or_many(levels), one_or_many(variants)
    )
    executor = choose_pool(pool, remote).executor
    names = [outside_name(source) for source in sources]

    def task_of(source: ProblemSource) -> Task:
        try:
            return Workbench(source, plan.judge, executor).task()
        except StatusError as error:
            raise StatusError(error.status, f"{outside_name(source)}: {error}") from None

    headers = [outside_header(plan, task) for task in executor.map(task_of, sources)]
    return [
        {
            "prompt": opening(prompt_of(header)),
            "problem": name,
            "backend": header.backend,
            "extra_info": {"backend": header.backend},
            "data_source": "kettle",
            "reward_model": {"style": "rule", "ground_truth": name},
        }
        for name, header in zip(names, headers, strict=True)
    ]

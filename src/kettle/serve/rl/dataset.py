"""Problems as the rows of a trainer's dataset."""

import os
from collections.abc import Sequence
from functools import partial
from typing import Any, Unpack

from kettle.api.inputs import Options, one_or_many, read_options
from kettle.api.pool import Pool
from kettle.problems.source import find_problems
from kettle.record.bench import Backend, Task
from kettle.record.errors import StatusError
from kettle.serve.outside import outside_header, outside_name, outside_plan, prompt_of
from kettle.serve.rl.chat import opening
from kettle.serve.rl.pools import choose_pool

Spec = str | os.PathLike[str]


def dataset_rows(
    problems: Spec | Sequence[Spec] = (),
    *,
    levels: int | Sequence[int] = (),
    variants: str | Sequence[str] = (),
    backend: Backend | None = None,
    pool: Pool | None = None,
    remote: str | None = None,
    **options: Unpack[Options],
) -> list[dict[str, Any]]:
    """A row for each problem, for TRL or verl. Its prompt names the judge's own device."""
    plan = outside_plan("policy", read_options(options)[0], backend=backend, tool_set="single-turn")
    specs = [problems] if isinstance(problems, str | os.PathLike) else problems
    sources = find_problems(
        [os.fspath(spec) for spec in specs], one_or_many(levels), one_or_many(variants)
    )
    benches = choose_pool(pool, remote).benches
    opened = [benches.open(source, plan.judge) for source in sources]
    names = [outside_name(source) for source in sources]

    def task_of(index: int) -> Task:
        try:
            return opened[index].task()
        except StatusError as refusal:
            raise StatusError(refusal.status, f"{names[index]}: {refusal}") from None

    tasks = benches.run_all((bench, partial(task_of, index)) for index, bench in enumerate(opened))
    return [
        {
            "prompt": opening(prompt_of(outside_header(plan, task))),
            "problem": name,
            "data_source": "kettle",
            "reward_model": {"style": "rule", "ground_truth": name},
        }
        for name, task in zip(names, tasks, strict=True)
    ]

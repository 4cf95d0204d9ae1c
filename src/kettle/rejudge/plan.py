"""What each episode of a run is to be judged on. All that can be refused is refused here."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from pydantic import ValidationError

from kettle import __version__
from kettle.judge.options import JudgeOptions
from kettle.problems.own_files import OwnFiles
from kettle.problems.source import ProblemSource, find_problems
from kettle.record.bench import UNKNOWN_DEVICE, Task
from kettle.record.errors import StatusError, describe_errors, usage_error
from kettle.record.events import Header
from kettle.record.folder import RunFolder
from kettle.record.log import LogError, read_header


@dataclass(frozen=True)
class NewTerms:
    """What is to differ from the stored run. All else is as each episode's log has it."""

    options: dict[str, Any] = field(default_factory=dict)
    variant: str | None = None
    problems: Sequence[str] = ()
    """Where the problems come from. With a variant, the default is the library."""


@dataclass(frozen=True)
class RejudgeJob:
    episode: str
    problem: ProblemSource
    options: JudgeOptions


@dataclass(frozen=True)
class RejudgePlan:
    jobs: list[RejudgeJob]
    """Those of one problem stand together, so that a judge prepares it once."""
    unreadable: dict[str, str]
    devices: set[str]
    """Those of the verdicts that the new folder already has."""


def plan_rejudge(run: RunFolder, out: RunFolder, terms: NewTerms) -> RejudgePlan:
    if os.path.realpath(run.root) == os.path.realpath(out.root) or out.plan.exists():
        raise usage_error(
            f"{out.root} is a run of its own, which must stay as it is; change --out."
        )
    headers, options, unreadable = {}, {}, {}
    for log in run.logs():
        name = log.parent.name
        try:
            header = read_header(log)
            options[name], headers[name] = _options(header, terms), header
        except LogError as error:
            unreadable[name] = error.reason
        except ValidationError as error:
            unreadable[name] = f"its options are unknown ({describe_errors(error, 'judge')[:-1]})"
    if not headers:
        raise usage_error(
            f"{run.root} holds no episode that can be read; give the folder of a run."
        )
    tasks = [header.task for header in headers.values()]
    problems = zip(headers, _problems(tasks, terms), strict=True)
    jobs = {name: RejudgeJob(name, problem, options[name]) for name, problem in problems}
    order = sorted(jobs.values(), key=lambda job: (job.problem.text, job.options.precision))
    return RejudgePlan(order, unreadable, _devices_so_far(out, jobs))


def stored_options(options: JudgeOptions) -> dict[str, Any]:
    return options.model_dump(mode="json", exclude={"language"})


def other_terms(out: RunFolder, what: str) -> StatusError:
    return usage_error(f"{out.root} holds verdicts {what}, which must not be mixed; change --out.")


def _options(header: Header, terms: NewTerms) -> JudgeOptions:
    """The stored target may be `auto`, and a kernel for a GPU must not fall back to the CPU."""
    played = {"target": header.task.target, "precision": header.task.precision}
    return JudgeOptions.model_validate(header.judge | played | terms.options)


def _problems(tasks: Sequence[Task], terms: NewTerms) -> list[ProblemSource]:
    if not (terms.variant or terms.problems):
        return [
            ProblemSource(
                name=task.problem,
                text=task.source,
                level=task.level,
                variant=task.variant,
                files=OwnFiles(modules=tuple(task.modules.items())),
            )
            for task in tasks
        ]
    variants = [terms.variant] if terms.variant else sorted({t.variant for t in tasks if t.variant})
    offered: dict[str, list[ProblemSource]] = {}
    for each in find_problems(terms.problems, variants=variants, every_variant=bool(terms.variant)):
        offered.setdefault(each.name, []).append(each)
    return [_match(task, offered.get(task.problem, []), terms) for task in tasks]


def _match(task: Task, namesakes: list[ProblemSource], terms: NewTerms) -> ProblemSource:
    """A file of the user's own has no level, so it is not taken for the library's of that name."""
    found = [
        each
        for each in namesakes
        if (each.level == task.level or (each.path and None in (each.level, task.level)))
        and (terms.variant or each.variant in (None, task.variant) or not task.variant)
    ]
    if len(found) != 1:
        where = ", ".join(terms.problems) or "the library"
        raise usage_error(
            f"The run has the problem {task.problem}, and {where} has "
            f"{len(found) or 'none'} of that name and level; say where it is with --problems."
        )
    level = task.level if found[0].level is None else found[0].level
    return found[0].model_copy(update={"level": level})


def _devices_so_far(out: RunFolder, jobs: dict[str, RejudgeJob]) -> set[str]:
    """Raises StatusError unless all that the folder holds is an earlier part of this same work."""
    devices = set()
    for log in out.logs():
        try:
            header, job = read_header(log), jobs.get(log.parent.name)
        except LogError as error:
            raise usage_error(f"{error} Delete that log, or change --out.") from None
        if header.rejudged is None:
            raise usage_error(
                f"{out.root} is a run of its own, which must stay as it is; change --out."
            )
        if header.task.device == UNKNOWN_DEVICE:
            continue
        if header.rejudged.kettle != __version__:
            raise other_terms(out, f"of kettle {header.rejudged.kettle}")
        if job and _options(header, NewTerms()) != job.options:
            raise other_terms(out, "reached with other options")
        source = (header.task.source, tuple(header.task.modules.items()))
        if job and source != (job.problem.text, job.problem.files.modules):
            raise other_terms(out, f"on another source or size of {job.problem.name}")
        devices.add(header.task.device)
    return devices

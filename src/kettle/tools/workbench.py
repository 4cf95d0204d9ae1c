"""The tools on one problem, with all the state that an episode has between its calls."""

import contextlib
import copy
import secrets
import time
from collections.abc import Mapping
from typing import Any

from kettle.executor.base import Executor
from kettle.executor.local import LocalExecutor
from kettle.executor.request import MAX_NAME_CHARS
from kettle.judge.candidate import Candidate
from kettle.judge.client import secret_seed
from kettle.judge.options import JudgeOptions
from kettle.problems.source import ProblemSource
from kettle.record.bench import Backend, Task, ToolResult
from kettle.record.errors import StatusError, verdict_of
from kettle.record.lint import LintReport
from kettle.record.profile import Previous
from kettle.record.screening import Screening
from kettle.record.text import MAX_SOURCE_BYTES, normalise
from kettle.record.verdict import Verdict
from kettle.tools import requests
from kettle.tools.handlers import answer_without_judge, result_with
from kettle.tools.registry import TOOLS, TUNE
from kettle.tools.tuning import tune_kernel


class Workbench(contextlib.AbstractContextManager["Workbench"]):
    """Every practice run has the same inputs. The submission has ones that were never shown.

    It holds no judge between calls. To cancel a call, make it in a `stoppable` block.
    """

    def __init__(
        self, problem: ProblemSource, options: JudgeOptions, executor: Executor | None = None
    ) -> None:
        """With no executor it has a judge of its own, until it is left."""
        if executor and executor.closed.is_set():
            raise RuntimeError("The pool is closed.")
        self.last_call_s = 0.0
        """How long a judge worked on the last tool call, without the wait for one."""
        self._executor = executor or LocalExecutor(1)
        self._owns_executor = executor is None
        self._previous: Previous | None = None
        self._options = options
        self._seed = secret_seed() if options.seed is None else options.seed
        self._episode_options = options.model_copy(update={"seed": self._seed})
        self._fields: dict[str, Any] = {
            "problem": problem.text,
            "name": normalise(problem.name)[:MAX_NAME_CHARS],
            "level": problem.level,
            "variant": problem.variant,
            "problem_file": problem.path,
            "working_folder": problem.working_folder,
            "own_files": problem.files,
            "episode": secrets.token_hex(8),
        }

    def __exit__(self, *_details: object) -> None:
        if self._owns_executor:
            self._executor.close()

    def expect(self, language: Backend) -> None:
        """The language of the episode's prompt, which may follow from the task's device."""
        self._episode_options = self._episode_options.model_copy(update={"language": language})

    def task(self) -> Task:
        """Raises StatusError for a bad problem, or a judge that cannot work."""
        request = requests.TaskRequest(**self._fields, options=self._episode_options)
        return self._executor.execute(request)

    def lint(self) -> LintReport:
        request = requests.LintRequest(**self._fields, options=self._options)
        try:
            return self._executor.execute(request)
        except StatusError as error:
            return LintReport(problem=request.name, findings=[], not_linted=str(error))

    def call(self, name: str, arguments: Mapping[str, object]) -> ToolResult:
        if name == TUNE:
            return self._tune(_sendable(name, arguments))
        request = requests.CallRequest(
            **self._fields,
            options=self._episode_options,
            tool=_fit(name, MAX_NAME_CHARS),
            arguments=_sendable(name, arguments),
            previous=self._previous,
        )
        started_s = time.monotonic()
        try:
            reply = self._executor.execute(request)
        except StatusError as error:
            given = request.arguments.get("kernel_code")
            code = given if isinstance(given, str) else None
            result = result_with(request.tool, code, verdict_of(error))
            reply = requests.CallReply(result=result, previous=self._previous, seconds=0)
        self._previous = reply.previous
        self.last_call_s = time.monotonic() - started_s if reply.seconds is None else reply.seconds
        return reply.result

    def check(self, candidate: Candidate, timing: bool = True) -> Verdict:
        """As `kettle check`: on the options' own seed, or else a new one."""
        return self._verdict(requests.VerdictRequest(**self._with(candidate), timing=timing))

    def profile(self, candidate: Candidate, counters: bool, energy: bool) -> Verdict:
        """As `kettle profile`."""
        fields = self._with(candidate)
        return self._verdict(requests.ProfileRequest(**fields, counters=counters, energy=energy))

    def measure(self, candidate: Candidate, seed: int) -> Verdict:
        """A whole verdict on this seed, from any thread."""
        return self._verdict(requests.VerdictRequest(**self._seeded(candidate, seed)))

    def screen(self, candidate: Candidate, seed: int, slow_us: float | None) -> Screening:
        """One trial and a few timed calls, from any thread. Over `slow_us`, only two calls."""
        request = requests.ScreenRequest(**self._seeded(candidate, seed), slow_us=slow_us)
        try:
            return self._executor.execute(request)
        except StatusError as error:
            return Screening.of_failure(error)

    def workloads(self) -> list[str]:
        return list(self.task().workloads)

    def at(self, workload: str) -> "Workbench":
        """The same problem and seed, with only this workload judged."""
        other, only = copy.copy(self), {"workloads": (workload,)}
        other._options = self._options.model_copy(update=only)
        other._episode_options = self._episode_options.model_copy(update=only)
        return other

    def _seeded(self, candidate: Candidate, seed: int) -> dict[str, Any]:
        return self._with(candidate, self._episode_options.model_copy(update={"seed": seed}))

    def _tune(self, arguments: Mapping[str, object]) -> ToolResult:
        """Each setting is a request of its own, so other episodes get their turns in between."""
        started_s = time.monotonic()
        result = answer_without_judge(TUNE, arguments, self._options) or tune_kernel(
            Candidate.from_text(str(arguments["kernel_code"])),
            self,
            self._seed,
            self._executor.size,
        )
        self.last_call_s = time.monotonic() - started_s
        return result

    def _with(self, candidate: Candidate, options: JudgeOptions | None = None) -> dict[str, Any]:
        waived = {"allow_pytorch": True} if candidate.needs_no_kernel else {}
        return self._fields | {
            "options": (options or self._options).model_copy(update=waived),
            "candidate": _fit(candidate.code, MAX_SOURCE_BYTES),
            "note": candidate.note,
            "candidate_file": candidate.path,
        }

    def _verdict(self, request: requests.CandidateRequest[Verdict]) -> Verdict:
        try:
            return self._executor.execute(request)
        except StatusError as error:
            return verdict_of(error)


def _fit(text: str, limit_chars: int) -> str:
    """Text over its limit stays over it, so it fails as the candidate's fault and not ours."""
    return normalise(text)[: limit_chars + 1]


def _sendable(tool: str, arguments: Mapping[str, object]) -> dict[str, Any]:
    """Nothing that a model sends may break the request. A value of a wrong type stays one."""
    options = TOOLS[tool].options if tool in TOOLS else ()
    limits = {"kernel_code": MAX_SOURCE_BYTES, **{each.name: MAX_NAME_CHARS for each in options}}
    sent: dict[str, Any] = {}
    for name, limit_chars in limits.items():
        if isinstance(value := arguments.get(name), str):
            sent[name] = _fit(value, limit_chars)
        elif value is not None:
            sent[name] = value if isinstance(value, bool) else 0
    return sent

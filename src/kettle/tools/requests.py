"""The kinds of request, and what each does with a judge."""

import functools
import time
from dataclasses import replace

from pydantic import Field, JsonValue, PositiveFloat

from kettle.executor.request import MAX_NAME_CHARS, R, Request
from kettle.judge.candidate import Candidate
from kettle.judge.pool import JudgePool
from kettle.profile.profiler import Profiler, as_previous
from kettle.record.base import NotSent, Record
from kettle.record.bench import Task, ToolResult
from kettle.record.lint import LintReport
from kettle.record.profile import Previous
from kettle.record.screening import Screening
from kettle.record.text import normalise
from kettle.record.verdict import Verdict
from kettle.tools.handlers import answer_without_judge, final_verdict, for_purpose, run_tool
from kettle.tools.stored_verdicts import stored_verdict


class TaskRequest(Request[Task]):
    route, reply_type = "task", Task

    def answer(self, profiler: Profiler) -> Task:
        if (task := profiler.judge.task()).target == "cuda":
            profiler.judge.prepare(for_purpose(profiler, "practice").seed)
        return task


class LintRequest(Request[LintReport]):
    route, reply_type = "lint", LintReport

    def answer(self, profiler: Profiler) -> LintReport:
        return profiler.judge.lint()


class CallReply(Record):
    result: ToolResult
    previous: Previous | None = None
    """The profile that the next one is to be compared with."""
    seconds: float | None = None
    """How long a judge worked on it, without the wait for one."""


class CallRequest(Request[CallReply]):
    route, reply_type = "call", CallReply

    tool: str
    arguments: dict[str, JsonValue]
    previous: Previous | None = None

    def verdict_in(self, reply: CallReply) -> Verdict | None:
        return reply.result.verdict

    def run(self, judges: JudgePool) -> CallReply:
        if result := answer_without_judge(self.tool, self.arguments, self.options):
            return CallReply(result=result, previous=self.previous, seconds=0)
        return super().run(judges)

    def answer(self, profiler: Profiler) -> CallReply:
        started_s, previous = time.monotonic(), self.previous
        result = run_tool(replace(profiler, previous=previous), self.tool, self.arguments)
        if self.tool == "profile_kernel" and result.verdict:
            previous = as_previous(result.verdict) or previous
        return CallReply(result=result, previous=previous, seconds=time.monotonic() - started_s)


class CandidateRequest(Request[R]):
    candidate: str
    note: str | None = Field(default=None, max_length=MAX_NAME_CHARS)
    """What the client stripped from the text. With it, nothing more is stripped."""
    candidate_file: NotSent = None

    @property
    def code(self) -> Candidate:
        if not self.note:
            return Candidate.from_text(self.candidate, self.candidate_file)
        return Candidate(code=normalise(self.candidate), path=self.candidate_file, note=self.note)


class VerdictRequest(CandidateRequest[Verdict]):
    route, reply_type = "check", Verdict

    timing: bool = True

    def answer(self, profiler: Profiler) -> Verdict:
        code, timing = self.code, self.timing
        judge = functools.partial(final_verdict, profiler, code, timing)
        if not self.options.reuse_verdict:
            return judge()
        device = profiler.judge.device
        return stored_verdict(profiler.problem, code, self.options, timing, device, judge)


class ScreenRequest(CandidateRequest[Screening]):
    route, reply_type = "screen", Screening

    slow_us: PositiveFloat | None = None

    def answer(self, profiler: Profiler) -> Screening:
        return profiler.judge.screen(self.code, profiler.seed, self.slow_us)


class ProfileRequest(CandidateRequest[Verdict]):
    route, reply_type = "profile", Verdict

    counters: bool
    energy: bool

    def answer(self, profiler: Profiler) -> Verdict:
        code = self.code
        return profiler.sanitized(profiler.profile(code, self.counters, self.energy), code)

"""The kinds of request, and what each does with a judge."""

import time

from pydantic import Field, JsonValue

from kettle.executor.request import MAX_NAME_CHARS, NotSent, Request
from kettle.judge.candidate import Candidate
from kettle.judge.pool import JudgePool
from kettle.record.base import Record
from kettle.record.bench import Task, ToolResult
from kettle.record.lint import LintReport
from kettle.record.profile import Previous
from kettle.record.text import normalise
from kettle.record.verdict import Verdict
from kettle.tools.handlers import ToolHandler, answer_without_judge


class TaskRequest(Request[Task]):
    route, reply_type = "task", Task

    def run(self, judges: JudgePool) -> Task:
        with judges.lend(self.source, self.options) as judge:
            return ToolHandler(judge, self.source, self.options).task()


class LintRequest(Request[LintReport]):
    route, reply_type = "lint", LintReport

    def run(self, judges: JudgePool) -> LintReport:
        with judges.lend(self.source, self.options) as judge:
            return judge.lint()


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
        if result := answer_without_judge(self.tool, self.arguments):
            return CallReply(result=result, previous=self.previous, seconds=0)
        with judges.lend(self.source, self.options) as judge:
            started_s = time.monotonic()
            handler = ToolHandler(judge, self.source, self.options, self.previous)
            result = handler.call(self.tool, self.arguments)
            seconds = time.monotonic() - started_s
        return CallReply(result=result, previous=handler.previous, seconds=seconds)


class CandidateRequest(Request[Verdict]):
    reply_type = Verdict

    candidate: str
    note: str | None = Field(default=None, max_length=MAX_NAME_CHARS)
    """What the client stripped from the text. With it, nothing more is stripped."""
    candidate_file: NotSent = None

    @property
    def code(self) -> Candidate:
        if not self.note:
            return Candidate.from_text(self.candidate, self.candidate_file)
        return Candidate(code=normalise(self.candidate), path=self.candidate_file, note=self.note)


class VerdictRequest(CandidateRequest):
    route = "check"

    timing: bool = True

    def run(self, judges: JudgePool) -> Verdict:
        with judges.lend(self.source, self.options) as judge:
            return ToolHandler(judge, self.source, self.options).check(self.code, self.timing)


class ProfileRequest(CandidateRequest):
    route = "profile"

    counters: bool
    energy: bool

    def run(self, judges: JudgePool) -> Verdict:
        with judges.lend(self.source, self.options) as judge:
            handler = ToolHandler(judge, self.source, self.options)
            return handler.profile(self.code, self.counters, self.energy)

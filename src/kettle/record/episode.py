"""An episode's state, folded from its events."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from kettle.record.bench import ToolResult
from kettle.record.events import (
    AutoSubmit,
    End,
    Ending,
    Fault,
    Handling,
    Header,
    ModelReply,
    Notice,
    Prompt,
    Result,
    Resume,
    Step,
    Tokens,
    ToolCall,
)
from kettle.record.speedup import DEFAULT_BASIS, Basis, speedup_of, value_of
from kettle.record.verdict import Status, Verdict


@dataclass
class Turn:
    number: int
    reply: ModelReply
    faults: list[Fault]
    """The failed model calls that came before the reply."""
    results: list[Result] = field(default_factory=list)
    notice: str | None = None

    @property
    def tool_s(self) -> float:
        return sum(result.seconds for result in self.results)

    def answered(self) -> Iterator[tuple[ToolCall, ToolResult]]:
        for call, event in zip(self.reply.calls, self.results, strict=False):
            yield call, event.result

    def tool_replies(self) -> list[tuple[ToolCall, ToolResult]]:
        """Those of the model's own calls. Servers refuse a tool's message that answers no call."""
        return [(call, result) for call, result in self.answered() if not call.implied]

    @property
    def user_text(self) -> str:
        """All else that the model is told after its reply."""
        results = [result.text for call, result in self.answered() if call.implied]
        return "\n\n".join(filter(None, [*results, self.notice]))


@dataclass(frozen=True)
class Attempt:
    """A candidate that a tool gave a verdict on."""

    turn: int
    code: str
    verdict: Verdict
    submitted: bool

    @property
    def speedup(self) -> float | None:
        return self.speedup_on(DEFAULT_BASIS)

    def speedup_on(self, basis: Basis) -> float | None:
        return value_of(speedup_of(self.verdict, basis))


class Episode:
    def __init__(self, name: str, header: Header) -> None:
        self.name = name
        self.header = header
        self.turns: list[Turn] = []
        self.faults: list[Fault] = []
        """The failed model calls since the last reply."""
        self.end: End | None = None
        self.wall_s = 0.0
        self._latest = header.at

    def apply(self, event: Step) -> None:
        """Raises ValueError for an event that cannot follow the ones before it."""
        match event:
            case ModelReply():
                self.turns.append(Turn(len(self.turns) + 1, event, self.faults))
                self.faults = []
            case Result() if self.pending:
                self.turns[-1].results.append(event)
            case AutoSubmit() if self.turns and not self.pending:
                turn = self.turns[-1]
                calls = [*turn.reply.calls, event.call]
                # No model call follows, so a notice that the turn has was never answered.
                turn.reply, turn.notice = turn.reply.model_copy(update={"calls": calls}), None
            case Notice() if self.turns:
                self.turns[-1].notice = event.text
            case Fault():
                self.faults.append(event)
            case End():
                self.end = event
            case Resume():
                self._reopen()
            case _:
                raise ValueError(f"a {event.type} follows no call or reply")
        if not isinstance(event, Resume):
            self.wall_s += max(0.0, (event.at - self._latest).total_seconds())
        self._latest = event.at

    def _reopen(self) -> None:
        """Calls that the machine failed are open again, unless the model has been told of it."""
        self.end = None
        if not self.turns or self.turns[-1].notice is not None:
            return
        results = self.turns[-1].results
        for index, event in enumerate(results):
            verdict = event.result.verdict
            if verdict and not verdict.status.is_judged:
                del results[index:]
                return

    @property
    def prompt(self) -> Prompt:
        if self.header.prompt is None:
            raise ValueError("the episode was played by another agent, so it has no prompt")
        return self.header.prompt

    @property
    def pending(self) -> ToolCall | None:
        """The next call that has no result yet."""
        if not self.turns:
            return None
        turn = self.turns[-1]
        return next(iter(turn.reply.calls[len(turn.results) :]), None)

    @property
    def scored(self) -> bool:
        return self.end is not None and self.end.ending.scored

    @property
    def tool_calls(self) -> int:
        return sum(e.handling is not Handling.SKIPPED for t in self.turns for e in t.results)

    @property
    def tokens(self) -> Tokens | None:
        counts = [turn.reply.tokens for turn in self.turns if turn.reply.tokens]
        return sum(counts, Tokens()) if counts else None

    @property
    def cost_usd(self) -> float | None:
        """None unless every turn has a price: a part of the cost would pass for the whole."""
        costs = [turn.reply.cost_usd for turn in self.turns if turn.reply.cost_usd is not None]
        return sum(costs) if costs and len(costs) == len(self.turns) else None

    @property
    def model_s(self) -> float:
        return sum(turn.reply.seconds for turn in self.turns)

    @property
    def tool_s(self) -> float:
        return sum(turn.tool_s for turn in self.turns)

    @property
    def attempts(self) -> list[Attempt]:
        return [
            Attempt(turn.number, result.code or "", result.verdict, result.submitted)
            for turn in self.turns
            for _, result in turn.answered()
            if result.verdict
        ]

    @property
    def submission(self) -> Attempt | None:
        return next((attempt for attempt in self.attempts if attempt.submitted), None)

    @property
    def sound_attempts(self) -> list[Attempt]:
        """Without any of a source that failed a check, whichever others it passed."""
        attempts = self.attempts
        failed = {attempt.code for attempt in attempts if attempt.verdict.status.exit_code == 1}
        return [attempt for attempt in attempts if attempt.code not in failed]

    @property
    def best(self) -> Attempt | None:
        return self.best_on(DEFAULT_BASIS)

    def best_on(self, basis: Basis) -> Attempt | None:
        """The fastest correct candidate, or the latest if none was timed. It is no submission."""
        correct = [a for a in reversed(self.sound_attempts) if a.verdict.status is Status.CORRECT]
        return max(correct, key=lambda attempt: attempt.speedup_on(basis) or 0.0, default=None)

    @property
    def exit_code(self) -> int:
        if self.end is None:
            return Status.NOT_JUDGED.exit_code
        if submission := self.submission:
            return submission.verdict.status.exit_code
        if self.scored:
            return 1
        return {Ending.BAD_PROBLEM: 2, Ending.INTERRUPTED: 130}.get(self.end.ending, 3)

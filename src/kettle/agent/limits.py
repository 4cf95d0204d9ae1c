"""What is left of an episode's limits, and whether the episode is over."""

from dataclasses import dataclass

from kettle.record.episode import Episode
from kettle.record.events import TEXT, End, Ending, Handling, Stop
from kettle.record.verdict import Status

_MAX_IDLE_TURNS = 3


@dataclass(frozen=True)
class Left:
    """None is no limit."""

    turns: int | None
    tool_calls: int | None
    tokens: int | None
    seconds: float | None


def left_in(episode: Episode) -> Left:
    limits, tokens = episode.header.limits, episode.tokens
    return Left(
        turns=limits.turns and max(0, limits.turns - len(episode.turns)),
        tool_calls=limits.tool_calls and max(0, limits.tool_calls - episode.tool_calls),
        tokens=limits.tokens and max(0, limits.tokens - (tokens.total if tokens else 0)),
        seconds=limits.seconds and max(0.0, limits.seconds - episode.model_s - episode.tool_s),
    )


def end_of(episode: Episode) -> End | None:
    """The end that is due once every call of the last turn has its result."""
    attempts = episode.attempts
    if faulty := next((a for a in attempts if a.verdict.status is Status.BAD_PROBLEM), None):
        return End(ending=Ending.BAD_PROBLEM, message=faulty.verdict.message)
    if submission := episode.submission:
        return fair_end(episode, Ending.SUBMITTED, submission.verdict.message)
    if reason := _reason_to_stop(episode):
        lack = "" if episode.header.step else ", with no submission"
        return fair_end(episode, reason[0], f"{reason[1]}{lack}.")
    return None


def fair_end(episode: Episode, ending: Ending, message: str) -> End:
    """The end, unless the last candidate went unjudged: then the model is not to blame for it."""
    attempts = episode.attempts
    if ending.scored and attempts and attempts[-1].verdict.status is Status.NOT_JUDGED:
        return End(ending=Ending.NOT_JUDGED, message=attempts[-1].verdict.message)
    return End(ending=ending, message=message)


def _reason_to_stop(episode: Episode) -> tuple[Ending, str] | None:
    if not episode.turns:
        return None
    left, limits = left_in(episode), episode.header.limits
    if episode.turns[-1].reply.stop is Stop.REFUSED:
        return Ending.REFUSED, "The model declined the task"
    if left.turns == 0:
        return Ending.TURN_LIMIT, f"The turn limit of {limits.turns} was reached"
    if left.tokens == 0:
        return Ending.TOKEN_LIMIT, f"The token limit of {limits.tokens:,} was reached"
    if left.seconds == 0:
        return Ending.TIME_LIMIT, f"The time limit of {limits.seconds:g} s was reached"
    if limits.tool_calls and _calls_before_last_turn(episode) >= limits.tool_calls:
        return Ending.TOOL_CALL_LIMIT, f"The tool call limit of {limits.tool_calls} was reached"
    last = episode.turns[-1].reply
    if episode.header.step and not last.calls and last.stop is Stop.DONE:
        return Ending.STOPPED, "The model had nothing more to try"
    recent = [turn.reply for turn in episode.turns[-_MAX_IDLE_TURNS:]]
    if sum(not reply.calls and reply.stop is Stop.DONE for reply in recent) == _MAX_IDLE_TURNS:
        return Ending.STOPPED, f"The model called no tool in {_MAX_IDLE_TURNS} turns in a row"
    return None


def _calls_before_last_turn(episode: Episode) -> int:
    """A model that has tools gets one turn to submit in after its calls are used up."""
    submits = episode.header.tool_set != TEXT and not episode.header.step
    last_turn = episode.turns[-1].results if submits else []
    return episode.tool_calls - sum(event.handling is not Handling.SKIPPED for event in last_turn)

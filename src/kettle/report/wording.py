"""An episode's figures and outcome in words, alike on pages and in the terminal."""

from typing import Literal

from kettle.record.events import Ending, Tokens
from kettle.record.speedup import DEFAULT_BASIS, Basis, speedup_of, value_of
from kettle.record.summary import Summary
from kettle.record.units import format_ratio
from kettle.record.verdict import Status

Tone = Literal["good", "bad", "open"]


_CAUSES: dict[str, str] = {
    Ending.TURN_LIMIT: "Out of turns",
    Ending.TOOL_CALL_LIMIT: "Out of tool calls",
    Ending.TOKEN_LIMIT: "Out of tokens",
    Ending.TIME_LIMIT: "Out of time",
    Status.NO_MODEL: "No ModelNew",
}


def words(name: str) -> str:
    return name.replace("_", " ").capitalize()


def cause(outcome: str) -> str:
    """A status or an ending."""
    return _CAUSES.get(outcome) or words(outcome)


def outcome(summary: Summary, basis: Basis = DEFAULT_BASIS) -> str:
    verdict = summary.verdict
    if verdict is None:
        return cause(summary.ending or "unfinished")
    if verdict.status is Status.CORRECT and (found := value_of(speedup_of(verdict, basis))):
        clock = " on the device" * (basis.clock == "device")
        return f"Correct, {format_ratio(found)} {basis.rival}'s speed{clock}"
    return cause(verdict.status)


def tone(summary: Summary) -> Tone:
    if summary.status is Status.CORRECT:
        return "good"
    return "bad" if summary.scored else "open"


def best_candidate(summary: Summary) -> str | None:
    """Worth a sentence only where the submission is missing or wrong."""
    if summary.best is None or summary.status is Status.CORRECT:
        return None
    speed = format_ratio(summary.best.speedup) if summary.best.speedup else "not timed"
    return (
        f"The best correct candidate is from turn {summary.best.turn} ({speed}); it is not scored."
    )


def format_usd(cost_usd: float) -> str:
    if cost_usd < 0.0001:
        return "under $0.0001"
    return f"${cost_usd:,.2f}" if cost_usd >= 1 else f"${cost_usd:.4f}"


def token_parts(tokens: Tokens, separator: str = ", ") -> str:
    return separator.join(
        f"{count:,} {name}" for name, count in tokens if count and name != "cache_write"
    )

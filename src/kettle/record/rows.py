"""An episode as one light row: all that sweeps, scores and reports need of it."""

import zlib
from dataclasses import dataclass, field, replace

from kettle.record.episode import Episode
from kettle.record.events import BEST_KNOWN, Ending, Header, Tokens
from kettle.record.log import LogError
from kettle.record.plan import Planned
from kettle.record.verdict import Status

UNFINISHED, NOT_BEGUN = "unfinished", "not_begun"


@dataclass(slots=True)
class EpisodeRow:
    """Plain values only, since a cache holds thousands as JSON. None is not known."""

    episode: str
    model: str
    replay: bool
    problem: str
    level: int | None
    variant: str | None
    tool_set: str | None
    backend: str | None
    precision: str | None
    device: str | None = None
    allow_pytorch: bool | None = None
    source_crc: int | None = None
    terms: str = ""
    """Its limits, and what its kernel had to do, in words."""
    judged: bool = False
    outcome: str = NOT_BEGUN
    """The submission's status where there is one to score, or else the ending."""
    speedup: float | None = None
    median_us: float | None = None
    sol_pct: float | None = None
    energy_ratio: float | None = None
    turns: int = 0
    tokens: int | None = None
    cost_usd: float | None = None
    seconds: float | None = None
    gains: list[tuple[int, float]] = field(default_factory=list)
    """Each turn whose candidate beat the reference and all before it, with its speedup."""
    ending: str | None = None
    message: str = ""
    """Why it ended, where that is not the model's doing."""
    pending: bool = False
    """A tool call waits, which costs nothing to finish."""
    priced_usd: float = 0.0
    """The cost of the replies that have a price, even where others have none."""
    unpriced: list[list[int] | None] = field(default_factory=list)
    """The token counts of each reply that has no price."""
    damaged: bool = False
    over_best_known: float | None = None
    """It depends on the other episodes, so it is set when a run is read."""

    @property
    def correct(self) -> bool:
        return self.outcome == "correct"

    @property
    def scored(self) -> bool:
        return self.ending is not None and Ending(self.ending).scored

    @property
    def failed(self) -> bool:
        """A fault of the provider, the machine or the problem ended it."""
        return not self.scored and self.ending not in (None, Ending.INTERRUPTED)

    @property
    def begun(self) -> bool:
        """A log with no turn and no score is worth nothing, and a sweep starts it again."""
        return self.turns > 0 or self.scored or self.damaged

    @property
    def unpriced_tokens(self) -> list[Tokens | None]:
        return [
            Tokens(**dict(zip(Tokens.model_fields, counts, strict=True))) if counts else None
            for counts in self.unpriced
        ]

    @property
    def task(self) -> tuple[str, int, str]:
        """The problem, then its variant, in a form that sorts."""
        return self.problem, -1 if self.level is None else self.level, self.variant or ""


def row_of(episode: Episode) -> EpisodeRow:
    header, task, tokens = episode.header, episode.header.task, episode.tokens
    submission = episode.submission if episode.scored else None
    ending = episode.end.ending if episode.end else UNFINISHED
    verdict = submission.verdict if submission and ending is Ending.SUBMITTED else None
    replies = [turn.reply for turn in episode.turns]
    unpriced = [r.tokens for r in replies if r.cost_usd is None and not header.agent.replay]
    row = EpisodeRow(
        episode=episode.name,
        model=_label(header),
        replay=header.agent.replay,
        problem=task.problem,
        level=task.level,
        variant=task.variant,
        tool_set=header.tool_set,
        backend=header.backend,
        precision=task.precision,
        device=None if task.device == "unknown" else task.device,
        allow_pytorch=bool(header.judge.get("allow_pytorch")),
        source_crc=zlib.crc32(task.source.encode(errors="replace")),
        terms=_terms(header),
        judged=episode.scored and (verdict is None or verdict.status.is_judged),
        outcome=str(verdict.status if verdict else ending),
        turns=len(episode.turns),
        tokens=tokens.total if tokens else None,
        cost_usd=episode.cost_usd,
        seconds=round(episode.wall_s, 3),
        gains=_gains(episode),
        ending=episode.end.ending if episode.end else None,
        message=episode.end.message if episode.end and not episode.scored else "",
        pending=episode.pending is not None,
        priced_usd=sum(reply.cost_usd or 0.0 for reply in replies),
        unpriced=[[count for _, count in each] if each else None for each in unpriced],
    )
    if verdict and verdict.status is Status.CORRECT:
        if timing := verdict.timing:
            row.speedup, row.median_us = timing.speedup, timing.candidate.median_us
        if profile := verdict.profile:
            row.sol_pct = profile.roofline.sol_pct if profile.roofline else None
            row.energy_ratio = profile.energy.ratio if profile.energy else None
    return row


def planned_row(planned: Planned) -> EpisodeRow:
    return EpisodeRow(
        episode=planned.episode,
        model=BEST_KNOWN if planned.model == BEST_KNOWN else planned.label,
        replay=planned.model.startswith("replay/"),
        problem=planned.problem,
        level=planned.level,
        variant=planned.variant,
        tool_set=planned.tool_set,
        backend=planned.backend,
        precision=planned.precision,
    )


def damaged_row(planned: Planned, error: LogError) -> EpisodeRow:
    message = f"{error} Mend the log, or delete it to start the episode again."
    return replace(planned_row(planned), ending=Ending.NOT_JUDGED, message=message, damaged=True)


def _label(header: Header) -> str:
    agent = header.agent
    if agent.model == BEST_KNOWN:
        return BEST_KNOWN
    if header.cell:
        return header.cell.label
    return f"{agent.model} ({agent.reasoning_effort})" if agent.reasoning_effort else agent.model


def _terms(header: Header) -> str:
    limits = [f"{name} = {limit:.10g}" for name, limit in header.limits if limit] or ["no limits"]
    return ", ".join(limits + ["gradients"] * bool(header.judge.get("backward")))


def _gains(episode: Episode) -> list[tuple[int, float]]:
    """A candidate counts from the turn it first appeared in, with the last time taken of it."""
    attempts = episode.sound_attempts
    timed = {attempt.code: attempt.speedup for attempt in attempts if attempt.speedup}
    gains, best = [], 1.0
    for attempt in attempts:
        if (speedup := timed.get(attempt.code, 0.0)) > best:
            best = speedup
            gains.append((attempt.turn, speedup))
    return gains

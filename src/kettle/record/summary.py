"""An episode in figures: what lists, scores and `--json` show."""

from typing import Literal

from kettle.record.base import Record
from kettle.record.bench import Backend
from kettle.record.episode import Episode
from kettle.record.events import Ending, Limits, Tokens
from kettle.record.speedup import DEFAULT_BASIS, Basis
from kettle.record.verdict import Precision, Status, TargetName, Verdict


class Best(Record):
    turn: int
    speedup: float | None


class EpisodeSeconds(Record):
    model: float
    tools: float
    total: float


class Summary(Record):
    format: Literal[1] = 1
    episode: str
    problem: str
    level: int | None
    variant: str | None
    model: str
    replay: bool
    target: TargetName
    backend: Backend
    precision: Precision
    ending: Ending | None
    """None while the episode runs, or after its process was killed."""
    scored: bool
    status: Status | None
    """The submission's, as is `verdict`."""
    message: str
    verdict: Verdict | None
    best: Best | None
    turns: int
    tool_calls: int
    limits: Limits
    tokens: Tokens | None
    cost_usd: float | None
    seconds: EpisodeSeconds


def summarize(episode: Episode, basis: Basis = DEFAULT_BASIS) -> Summary:
    header, end, submission = episode.header, episode.end, episode.submission
    best = episode.best_on(basis)
    return Summary(
        episode=episode.name,
        problem=header.task.problem,
        level=header.task.level,
        variant=header.task.variant,
        model=header.agent.model,
        replay=header.agent.replay,
        target=header.task.target,
        backend=header.backend,
        precision=header.task.precision,
        ending=end.ending if end else None,
        scored=episode.scored,
        status=submission.verdict.status if submission else None,
        message=end.message if end else "The episode is still running, or its process was killed.",
        verdict=submission.verdict if submission else None,
        best=Best(turn=best.turn, speedup=best.speedup_on(basis)) if best else None,
        turns=len(episode.turns),
        tool_calls=episode.tool_calls,
        limits=header.limits,
        tokens=episode.tokens,
        cost_usd=episode.cost_usd,
        seconds=EpisodeSeconds(model=episode.model_s, tools=episode.tool_s, total=episode.wall_s),
    )

"""An episode as one light row: all that sweeps, scores and reports need of it."""

import json
import re
import zlib
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from kettle.record.bench import UNKNOWN_DEVICE
from kettle.record.episode import Attempt, Episode
from kettle.record.events import BEST_KNOWN, Agent, Ending, Handling, Header, Tokens
from kettle.record.log import MAX_FIGURE, LogError, logged_costs
from kettle.record.plan import Planned
from kettle.record.speedup import (
    DEFAULT_BASIS,
    EAGER,
    FASTEST,
    Absent,
    Basis,
    mean_us,
    speedup_in,
    speedup_of,
    time_us,
    value_of,
)
from kettle.record.verdict import Status, Verdict
from kettle.record.wording import listed

UNFINISHED, NOT_BEGUN = "unfinished", "not_begun"
REJECTED = "rejected"
"""It stands for the tool of a call that did not run, whose name may be anything."""

_MAX_TEXT_CHARS, _MAX_SETTING_CHARS = 2000, 60
_RULES = {
    "backward": "gradients",
    "allow_output_reuse": "output reuse allowed",
    "allow_model_class": "a class Model allowed",
    "sanitize": "sanitizers",
}
_SAMPLING = ("temperature", "top_p", "max_output_tokens", "keep_turns", "extra_body")
_FIGURES = (
    *("level", "sample", "speedup", "median_us", "energy_ratio", "practice"),
    *("tokens", "cost_usd", "priced_usd", "seconds"),
)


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
    prompt_name: str | None = None
    """None is kettle's own prompt."""
    sampling: dict[str, str] = field(default_factory=dict)
    """The settings that shape the model's replies, of those that were given."""
    source_crc: int | None = None
    terms: str = ""
    """Its limits, and what its kernel had to do, in words."""
    judged: bool = False
    outcome: str = NOT_BEGUN
    """The submission's status where there is one to score, or else the ending."""
    speedup: float | None = None
    median_us: float | None = None
    """Both are on the basis that the row was read with, and means over the workloads."""
    no_speedup: str | None = None
    """Why a submission that was timed has none on that basis."""
    workloads: list[tuple[str, float | None, float | None]] = field(default_factory=list)
    """Each one's name, speedup and time."""
    sol_pct: float | None = None
    energy_ratio: float | None = None
    turns: int = 0
    tokens: int | None = None
    cost_usd: float | None = None
    seconds: float | None = None
    gains: list[tuple[int, float]] = field(default_factory=list)
    """Each turn whose candidate beat the reference and all before it, with its speedup."""
    sample: int | None = None
    practice: float | None = None
    """What the submitted source did before it was submitted: its last speedup, or 0 where it was
    correct but not timed, or -1 where it failed. None where it was never run."""
    tool_calls: dict[str, int] = field(default_factory=dict)
    stalls: dict[str, float] = field(default_factory=dict)
    """Percentages by reason, from the last profile that has hardware counters."""
    roofline: tuple[float, float, float, float] | None = None
    """The submission's FLOPs a byte and TFLOP/s, then the device's peak GB/s and TFLOP/s."""
    ending: str | None = None
    message: str = ""
    """Why it ended, where that is not the model's doing."""
    pending: bool = False
    """A tool call waits, which costs nothing to finish."""
    priced_usd: float = 0.0
    """The cost of the replies that have a price, even where others have none."""
    dearest_usd: float = 0.0
    """The cost of the dearest reply."""
    unpriced: list[list[int] | None] = field(default_factory=list)
    """The token counts of each reply that has no price."""
    damaged: bool = False
    over_best_known: float | None = None
    """It depends on the other episodes, so it is set when a run is read."""
    run: str | None = None
    """The run's name, where several runs are read together."""
    workload: str | None = None
    """Set where the row stands for one workload of its episode."""

    @property
    def contender(self) -> str:
        """Who is ranked: a model, in one run."""
        return self.model if self.run is None else f"{self.run}: {self.model}"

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


def row_of(episode: Episode, basis: Basis = DEFAULT_BASIS) -> EpisodeRow:
    header, task, tokens = episode.header, episode.header.task, episode.tokens
    submission = _scored_submission(episode)
    verdict = submission.verdict if submission else None
    replies = [turn.reply for turn in episode.turns]
    unpriced = [r.tokens for r in replies if r.cost_usd is None and not header.agent.replay]
    attempts = episode.attempts
    code = submission.code if submission else None
    tried = [each.verdict for each in attempts if each.code == code and not each.submitted]
    # In a copy that was judged again, the other verdicts are of another device or other sizes.
    measured = [each for each in attempts if each.submitted or not header.rejudged]
    row = EpisodeRow(
        episode=episode.name,
        model=label_of(header),
        replay=header.agent.replay,
        problem=task.problem,
        level=task.level,
        variant=task.variant,
        tool_set=header.tool_set,
        backend=header.backend,
        precision=task.precision,
        device=None if task.device == UNKNOWN_DEVICE else task.device,
        allow_pytorch=bool(header.judge.get("allow_pytorch")),
        source_crc=zlib.crc32(
            "".join([task.source, *task.modules.values()]).encode(errors="replace")
        ),
        prompt_name=header.prompt_name,
        sampling=sampling_of(header.agent),
        terms=_terms(header, basis),
        # An episode of a search that only tries kernels has not failed by submitting none.
        judged=episode.scored and (verdict.status.is_judged if verdict else not header.step),
        outcome=outcome_of(episode),
        turns=len(episode.turns),
        tokens=tokens.total if tokens else None,
        cost_usd=episode.cost_usd,
        seconds=round(episode.wall_s, 3),
        gains=_gains(episode, measured, basis),
        workloads=[(name, None, None) for name in task.workloads],
        sample=sample_of(episode),
        practice=_practice(tried, basis),
        tool_calls=_tool_calls(episode),
        stalls=_stalls(measured),
        ending=episode.end.ending if episode.end else None,
        message=episode.end.message[:_MAX_TEXT_CHARS] if episode.end and not episode.scored else "",
        pending=episode.pending is not None,
        priced_usd=sum(reply.cost_usd or 0.0 for reply in replies),
        dearest_usd=max((reply.cost_usd or 0.0 for reply in replies), default=0.0),
        unpriced=[[count for _, count in each] if each else None for each in unpriced],
    )
    if verdict and verdict.status is Status.CORRECT:
        if verdict.timing:
            _add_times(row, verdict, basis)
        if profile := verdict.profile:
            row.sol_pct = profile.roofline.sol_pct if profile.roofline else None
            row.energy_ratio = profile.energy.ratio if profile.energy else None
        roofs = (_roofline(each.verdict) for each in reversed(measured) if each.code == code)
        row.roofline = next(filter(None, roofs), None)
    return row


def _add_times(row: EpisodeRow, verdict: Verdict, basis: Basis) -> None:
    found = speedup_of(verdict, basis)
    row.speedup, row.median_us = value_of(found), time_us(verdict, basis.clock)
    row.no_speedup = found.reason if isinstance(found, Absent) else None
    timed = {
        each.name: (value_of(speedup_in(timing, basis)), mean_us([timing.candidate], basis.clock))
        for each in verdict.workloads
        if (timing := each.timing)
    }
    row.workloads = [(name, *timed.get(name, (None, None))) for name, _, _ in row.workloads]


def outcome_of(episode: Episode) -> str:
    if submission := _scored_submission(episode):
        return str(submission.verdict.status)
    return str(episode.end.ending) if episode.end else UNFINISHED


def _scored_submission(episode: Episode) -> Attempt | None:
    return episode.submission if episode.end and episode.end.ending is Ending.SUBMITTED else None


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
        prompt_name=planned.prompt_name,
        sample=planned.sample,
    )


def damaged_row(planned: Planned, error: LogError) -> EpisodeRow:
    message = f"{error} Mend the log, or delete it to start the episode again."
    row = replace(planned_row(planned), ending=Ending.NOT_JUDGED, message=message, damaged=True)
    costs = logged_costs(error.path)
    row.priced_usd, row.dearest_usd = sum(costs), max(costs, default=0.0)
    return row


def require_plausible(row: EpisodeRow) -> None:
    """Raises ValueError for a value that would spoil the means and tables of a whole run."""
    figures = [(name, getattr(row, name)) for name in _FIGURES]
    figures += [("speedup", speedup) for _, speedup in row.gains]
    figures += [("a workload's figure", figure) for _, *pair in row.workloads for figure in pair]
    figures += [("roofline", figure) for figure in row.roofline or ()]
    for name, figure in figures:
        if figure and not 1 / MAX_FIGURE <= abs(figure) <= MAX_FIGURE:
            raise ValueError(f"{name} is not between {1 / MAX_FIGURE:g} and {MAX_FIGURE:g}")
    names: tuple[str | None, ...] = (
        row.model,
        row.problem,
        row.variant,
        row.device,
        row.tool_set,
        row.prompt_name,
    )
    names += (*row.tool_calls, *row.stalls, *(name for name, _, _ in row.workloads))
    if max(len(name or "") for name in names) > _MAX_TEXT_CHARS:
        raise ValueError(f"a name has over {_MAX_TEXT_CHARS:,} characters")


def sampling_of(agent: Agent) -> dict[str, str]:
    """A long value is cut, and a checksum keeps it apart from others that start alike."""
    found = {}
    for name in _SAMPLING:
        if (value := getattr(agent, name)) not in (None, {}):
            text = json.dumps(value, sort_keys=True)
            cut = f"{text[:_MAX_SETTING_CHARS]}… ({zlib.crc32(text.encode()):08x})"
            found[name] = text if len(text) <= _MAX_SETTING_CHARS else cut
    return found


def describe_sampling(sampling: dict[str, str]) -> str:
    return ", ".join(f"{name} {value}" for name, value in sampling.items())


def sample_of(episode: Episode) -> int | None:
    """Outside a sweep, episodes of one problem and model are numbered in their names."""
    if episode.header.cell:
        return episode.header.cell.sample
    number = re.search(r"--([0-9]{1,9})$", episode.name)
    return int(number[1]) if number else None


def label_of(header: Header) -> str:
    agent = header.agent
    if agent.model == BEST_KNOWN:
        return BEST_KNOWN
    if header.cell:
        return header.cell.label
    return f"{agent.model} ({agent.reasoning_effort})" if agent.reasoning_effort else agent.model


def _terms(header: Header, basis: Basis) -> str:
    limits = [f"{name} = {limit:.10g}" for name, limit in header.limits if limit] or ["no limits"]
    rules = [words for name, words in _RULES.items() if header.judge.get(name)]
    if header.judge.get("workloads"):
        rules.append(f"only the workloads {listed(header.task.workloads)}")
    if basis.baseline != EAGER:
        rules += _baselines(header.judge, basis)
    return ", ".join(limits + rules)


def _baselines(judge: Mapping[str, Any], basis: Basis) -> list[str]:
    """Those that the speedups depend on. Two files may have had one name."""
    timed = {name: name for name in judge.get("baselines", ())}
    for file in judge.get("baseline_files", ()):
        crc = zlib.crc32(file["code"].encode(errors="replace"))
        timed[file["name"]] = f"{file['name']} ({crc:08x})"
    return [f"the baseline {timed[n]}" for n in sorted(timed) if basis.baseline in (n, FASTEST)]


def _practice(verdicts: list[Verdict], basis: Basis) -> float | None:
    if any(verdict.status.exit_code == 1 for verdict in verdicts):
        return -1.0
    correct = [verdict for verdict in verdicts if verdict.status is Status.CORRECT]
    speedups = [found for each in correct if (found := value_of(speedup_of(each, basis)))]
    return speedups[-1] if speedups else 0.0 if correct else None


def _tool_calls(episode: Episode) -> dict[str, int]:
    events = (event for turn in episode.turns for event in turn.results)
    return Counter(
        event.result.tool if event.handling is Handling.RAN else REJECTED
        for event in events
        if event.handling is not Handling.SKIPPED
    )


def _stalls(attempts: list[Attempt]) -> dict[str, float]:
    for attempt in reversed(attempts):
        if (profile := attempt.verdict.profile) and profile.totals and profile.totals.stalls:
            return {stall.reason: round(stall.pct, 2) for stall in profile.totals.stalls}
    return {}


def _roofline(verdict: Verdict) -> tuple[float, float, float, float] | None:
    """None with no arithmetic, and with no SOL score: the kernel did less than was counted."""
    roof = verdict.profile.roofline if verdict.profile else None
    if not (verdict.timing and roof and roof.work.flops and roof.intensity and roof.sol_pct):
        return None
    tflops = roof.work.flops / verdict.timing.candidate.median_us / 1e6
    return roof.intensity, tflops, roof.peak_gb_s, roof.peak_tflops


def _gains(episode: Episode, measured: list[Attempt], basis: Basis) -> list[tuple[int, float]]:
    """A candidate counts from the turn it first appeared in, with the last time taken of it."""
    attempts = episode.sound_attempts
    timed = {each.code: found for each in measured if (found := each.speedup_on(basis))}
    gains, best = [], 1.0
    for attempt in attempts:
        if (speedup := timed.get(attempt.code, 0.0)) > best:
            best = speedup
            gains.append((attempt.turn, speedup))
    return gains

"""How the new verdicts differ from the stored ones."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import Literal

from kettle.record.base import Record
from kettle.record.episode import Episode
from kettle.record.rows import label_of, outcome_of
from kettle.record.speedup import Speedup, speedup_of
from kettle.record.tables import format_table
from kettle.record.units import format_ratio
from kettle.record.verdict import Status

ChangeKind = Literal["status", "speedup", "none", "no_submission", "not_judged"]

_LEAST_CHANGE = 1.05
_MAX_LISTED, _MAX_MESSAGE_CHARS = 20, 160
_NO_VERDICT = (Status.NOT_JUDGED, Status.BAD_PROBLEM)


class EpisodeOutcome(Record):
    status: str
    """The submission's status, or the ending of an episode that has none."""
    message: str
    speedup: float | None = None
    speedup_ci95: tuple[float, float] | None = None


class VerdictChange(Record):
    episode: str
    model: str
    problem: str
    kind: ChangeKind
    before: EpisodeOutcome
    after: EpisodeOutcome


class RejudgeReport(Record):
    format: Literal[1] = 1
    episodes: int
    unchanged: int
    no_submission: int
    changes: list[VerdictChange]
    not_judged: list[VerdictChange]
    unreadable: dict[str, str]

    @property
    def exit_code(self) -> int:
        return max((Status(each.after.status).exit_code for each in self.not_judged), default=0)


def compare(stored: Episode, copy: Episode) -> VerdictChange:
    before, after = _outcome(stored), _outcome(copy)
    kind: ChangeKind
    if after.status in _NO_VERDICT and (stored.submission or stored.scored):
        kind = "not_judged"
    elif stored.submission is None:
        kind = "no_submission"
    elif before.status != after.status:
        kind = "status"
    else:
        kind = "speedup" if _speedup_moved(before, after) else "none"
    return VerdictChange(
        episode=stored.name,
        model=label_of(stored.header),
        problem=stored.header.task.problem,
        kind=kind,
        before=before,
        after=after,
    )


def report_of(compared: Sequence[VerdictChange], unreadable: dict[str, str]) -> RejudgeReport:
    ordered = sorted(compared, key=lambda each: each.episode)
    counts = Counter(each.kind for each in ordered)
    return RejudgeReport(
        episodes=len(ordered),
        unchanged=counts["none"],
        no_submission=counts["no_submission"],
        changes=[each for each in ordered if each.kind in ("status", "speedup")],
        not_judged=[each for each in ordered if each.kind == "not_judged"],
        unreadable=dict(sorted(unreadable.items())),
    )


def describe_report(report: RejudgeReport) -> str:
    statuses = [each for each in report.changes if each.kind == "status"]
    speedups = sorted((each for each in report.changes if each.kind == "speedup"), key=_size)[::-1]
    counts = {
        "with another status": len(statuses),
        "with another speedup": len(speedups),
        "unchanged within noise": report.unchanged,
        "with no submission": report.no_submission,
        "not judged": len(report.not_judged),
    }
    told = ", ".join(f"{count:,} {what}" for what, count in counts.items() if count)
    parts = [f"Episodes: {report.episodes:,}" + f" ({told})" * bool(told) + "."]
    if statuses:
        parts.append(f"Another status:\n{_table(statuses, why=True)}")
    if speedups:
        cut = f", the {_MAX_LISTED} largest changes" * (len(speedups) > _MAX_LISTED)
        parts.append(f"Another speedup{cut}:\n{_table(speedups[:_MAX_LISTED], why=False)}")
    if causes := Counter(each.after.message for each in report.not_judged):
        lines = (f"  {count:,} × {_line(message)}" for message, count in causes.most_common())
        parts.append("\n".join(["Not judged; the same command tries them again:", *lines]))
    parts += [f"Unreadable, and left out: {n}: {why}." for n, why in report.unreadable.items()]
    return "\n\n".join(parts)


def describe_outcome(outcome: EpisodeOutcome) -> str:
    return outcome.status + (f" {format_ratio(outcome.speedup)}" if outcome.speedup else "")


def _outcome(episode: Episode) -> EpisodeOutcome:
    status, submission = outcome_of(episode), episode.submission
    found = speedup_of(submission.verdict) if submission and status == Status.CORRECT else None
    return EpisodeOutcome(
        status=status,
        message=episode.end.message if episode.end else "",
        speedup=found.value if isinstance(found, Speedup) else None,
        speedup_ci95=found.ci95 if isinstance(found, Speedup) else None,
    )


def _speedup_moved(before: EpisodeOutcome, after: EpisodeOutcome) -> bool:
    """By more than the noise of either timing, and by enough to matter."""
    if not (before.speedup and after.speedup and before.speedup_ci95 and after.speedup_ci95):
        return before.speedup != after.speedup
    lows, highs = zip(before.speedup_ci95, after.speedup_ci95, strict=True)
    slower, faster = sorted((before.speedup, after.speedup))
    return max(lows) > min(highs) and faster >= _LEAST_CHANGE * slower


def _size(change: VerdictChange) -> float:
    before, after = change.before.speedup, change.after.speedup
    return abs(math.log(after) - math.log(before)) if before and after else math.inf


def _table(changes: Sequence[VerdictChange], why: bool) -> str:
    rows = (
        [_line(each.episode), *map(describe_outcome, (each.before, each.after))]
        + [_line(each.after.message)] * why
        for each in changes
    )
    return format_table(["Episode", "Before", "After", *["Why"] * why], rows)


def _line(text: str) -> str:
    line = " ".join(text.split())
    return line if len(line) <= _MAX_MESSAGE_CHARS else f"{line[:_MAX_MESSAGE_CHARS]}…"

"""A run's episodes as chat-format JSONL, one at a time."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from kettle.agent.json_values import sendable
from kettle.agent.providers.chat import opening, tool_schemas
from kettle.agent.tool_sets import SINGLE_TURN
from kettle.record.episode import Episode
from kettle.record.errors import usage_error, writing
from kettle.record.events import TEXT
from kettle.record.folder import LOG_NAME, RunFolder
from kettle.record.log import LogError, read_episode, read_header
from kettle.record.replacing import replace_file
from kettle.record.speedup import DEFAULT_BASIS, Basis
from kettle.record.verdict import Status
from kettle.serve.outside import prompt_of
from kettle.serve.rl import chat
from kettle.serve.rl.reward import Reward, episode_reward

FORMAT = 1


@dataclass(frozen=True)
class Selection:
    correct: bool = False
    min_speedup: float | None = None
    models: Sequence[str] = ()
    replays: bool = False
    basis: Basis = DEFAULT_BASIS

    def objection(self, episode: Episode) -> str | None:
        """Why the episode is left out."""
        agent, submission = episode.header.agent, episode.submission
        if agent.replay and not self.replays:
            return "replayed (see --replays)"
        model, patterns = agent.model.lower(), [each.lower() for each in self.models]
        if patterns and not any(model == each or fnmatchcase(model, each) for each in patterns):
            return "by another model"
        if not episode.scored or not episode.turns:
            return "unfinished or not scored"
        if not self.correct and self.min_speedup is None:
            return None
        if submission is None or submission.verdict.status is not Status.CORRECT:
            return "with no correct submission"
        if self.min_speedup and (submission.speedup_on(self.basis) or 0) < self.min_speedup:
            return "too slow, or not timed"
        return None


@dataclass
class Export:
    folder: RunFolder
    selection: Selection
    form: chat.ArgumentForm = "object"
    exported: int = 0
    left_out: Counter[str] = field(default_factory=Counter)
    unreadable: list[str] = field(default_factory=list)

    def lines(self) -> Iterator[str]:
        rule = Reward(clock=self.selection.basis.clock, baseline=self.selection.basis.baseline)
        rows = (_row(each, self.form, rule) for each in self.episodes())
        return (json.dumps(sendable(row)) + "\n" for row in rows)

    def save_kernels(self, folder: Path) -> None:
        """Each submission as it was judged, in a file that has its episode's name."""
        for episode in self.episodes(submitted=True):
            path, submission = folder / f"{episode.name}.py", episode.submission
            assert submission is not None
            with writing(path, "change --kernels", Status.BAD_PROBLEM):
                replace_file(path, submission.code.encode(errors="backslashreplace"))

    def episodes(self, submitted: bool = False) -> Iterator[Episode]:
        """One damaged log costs its own episode only. Raises StatusError if none is left."""
        if not (logs := self.folder.logs()):
            message = f"{self.folder.root} holds no episodes; give the folder of a run."
            raise usage_error(message)
        for log in sorted(logs, key=_has_one_tool):
            try:
                episode = read_episode(log)
            except LogError as error:
                self.unreadable.append(str(error))
                self.left_out["unreadable"] += 1
                continue
            if objection := self.selection.objection(episode):
                self.left_out[objection] += 1
            elif submitted and episode.submission is None:
                self.left_out["with no submission"] += 1
            else:
                self.exported += 1
                yield episode
        if not self.exported:
            raise usage_error(self.summary)

    @property
    def summary(self) -> str:
        reasons = ", ".join(f"{count:,} {reason}" for reason, count in self.left_out.items())
        done = f"Exported {self.exported:,} of {self.exported + self.left_out.total():,} episodes."
        return "\n".join([f"{done} Left out: {reasons}." if reasons else done, *self.unreadable])


def save(lines: Iterable[str], path: Path) -> None:
    """A file is replaced whole or not at all. A pipe or a device is written as it is."""
    if path.name == LOG_NAME:
        raise usage_error(f"{LOG_NAME} is the name of a record; change --out.")
    data = (line.encode("ascii") for line in lines)
    with writing(path, "change --out", Status.BAD_PROBLEM):
        if path.exists() and not path.is_file():
            with path.open("wb") as file:
                file.writelines(data)
        else:
            replace_file(path.resolve(), data)


def _has_one_tool(log: Path) -> bool:
    """These go last. `datasets` fixes its types from a file's start, which must be the richest."""
    try:
        return read_header(log).tool_set in (SINGLE_TURN, TEXT)
    except LogError:
        return True


def _row(episode: Episode, form: chat.ArgumentForm, rule: Reward) -> dict[str, Any]:
    header, submission = episode.header, episode.submission
    prompt = prompt_of(header)
    messages = opening(prompt)
    for turn in episode.turns:
        # With a key that others lack, `datasets` always takes messages for free-form JSON.
        messages.append({**chat.assistant_message(turn.reply, form), "weight": 1})
        # Nothing is learnt from what follows the last reply, and some trainers refuse it.
        if turn is not episode.turns[-1]:
            messages += chat.feedback(turn)
    return {
        "format": FORMAT,
        "messages": messages,
        "tools": tool_schemas(prompt),
        "episode": episode.name,
        "problem": header.task.problem,
        "model": header.agent.model,
        "status": submission.verdict.status if submission else "no_submission",
        "reward": episode_reward(rule, episode),
    }

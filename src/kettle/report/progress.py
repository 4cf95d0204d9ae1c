"""Shows an episode in the terminal while it runs."""

import io
import json
import sys
import time
from typing import Self

from rich.console import Console
from rich.live import Live
from rich.spinner import Spinner
from rich.text import Text

from kettle.record.episode import Episode
from kettle.record.escaping import showable
from kettle.record.events import End, Fault, Header, ModelReply, Result, Step, Stop
from kettle.record.folder import RunFolder
from kettle.record.summary import Summary
from kettle.record.units import format_s
from kettle.report import wording

_COLOURS: dict[wording.Tone, str] = {"good": "green", "bad": "red", "open": "yellow"}
_MAX_LINE_CHARS = 200


class EpisodeProgress:
    """A line for each step, and in a terminal a spinner for the step under way.

    All text goes through `Text`, so that nothing a model wrote is read as markup.
    """

    def __init__(self, console: Console) -> None:
        self._console = console
        self._spinner = Spinner("dots")
        self._doing, self._since = "Loading the problem", time.monotonic()
        self._live = Live(console=console, transient=True, get_renderable=self._status)

    def __enter__(self) -> Self:
        if self._console.is_terminal:
            self._live.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._live.stop()

    def __call__(self, episode: Episode, event: Header | Step) -> None:
        if line := _line(episode, event):
            self._console.print(line, soft_wrap=True)
        self._doing, self._since = _doing(episode, event), time.monotonic()

    def _status(self) -> Spinner:
        self._spinner.text = Text(f"{self._doing} ({time.monotonic() - self._since:.0f} s)", "dim")
        return self._spinner


def print_closing(summary: Summary, folder: RunFolder, *, as_json: bool) -> None:
    """The outcome on stdout, with the page's path as the last line."""
    page = folder.page(summary.episode)
    if as_json:
        paths = {"log": str(folder.log(summary.episode)), "page": str(page)}
        print(json.dumps(summary.model_dump() | paths, indent=2))
        return
    if isinstance(sys.stdout, io.TextIOWrapper):
        # In an ASCII locale, a × must not cost the user the page's path.
        sys.stdout.reconfigure(errors="replace")
    console = Console(soft_wrap=True)
    console.print(_closing_lines(summary))
    console.print(Text(showable(str(page))))


def _closing_lines(summary: Summary) -> Text:
    used = [f"Turns: {summary.turns}", f"tool calls: {summary.tool_calls}"]
    if summary.tokens:
        used.append(f"tokens: {summary.tokens.total:,}")
    if summary.cost_usd is not None:
        used.append(f"cost: {wording.format_usd(summary.cost_usd)}")
    used.append(f"time: {format_s(summary.seconds.total)}")
    lines = [
        showable(summary.message),
        wording.best_candidate(summary),
        None if summary.scored else "This is not scored against the model.",
        ", ".join(used),
    ]
    title = wording.outcome(summary) + (" (replay)" if summary.replay else "")
    style = f"bold {_COLOURS[wording.tone(summary)]}"
    return Text.assemble((title, style), *(f"\n{line}" for line in lines if line))


def _line(episode: Episode, event: Header | Step) -> Text | None:
    match event:
        case Header(task=task, agent=agent):
            who = agent.model + (" (a replay: no model is called)" if agent.replay else "")
            setting = f"{who}, {event.backend}, {task.precision}, {task.device}"
            return Text.assemble((_short(task.problem), "bold"), "  ", (_short(setting), "dim"))
        case ModelReply():
            return _reply_line(episode, event)
        case Result(result=result):
            word, colour = ("PASSED", "green") if result.passed else ("FAILED", "red")
            rest = result.text.removeprefix(f"{result.tool} {word}").lstrip(":. \n")
            cause = result.verdict.message if result.verdict else rest.partition("\n")[0]
            took = (f" {format_s(event.seconds)}  ", "dim")
            return Text.assemble(f"  {_short(result.tool)} ", (word, colour), took, _short(cause))
        case Fault(retry_in_s=float(wait_s)):
            return Text(f"  {_short(event.message)} (retry in {wait_s:.0f} s)", "yellow")
    return None


def _reply_line(episode: Episode, reply: ModelReply) -> Text:
    limit = episode.header.limits.turns
    title = f"Turn {len(episode.turns)}" + (f" of {limit}" if limit else "")
    facts = [] if episode.header.agent.replay else [format_s(reply.seconds)]
    if reply.tokens:
        facts.append(f"{reply.tokens.total:,} tokens")
    if reply.stop is not Stop.DONE:
        facts.append(wording.words(reply.stop).lower())
    aside = f" ({', '.join(facts)})" if facts else ""
    said = _short(reply.text or reply.reasoning)
    return Text.assemble((title, "bold"), (aside, "dim"), f"  {said}".rstrip())


def _doing(episode: Episode, event: Header | Step) -> str:
    if isinstance(event, End):
        return "Finishing"
    call = episode.pending
    return f"Running {_short(call.name)}" if call else "Waiting for the model"


def _short(text: str) -> str:
    line = showable(" ".join(text.split()))
    return line if len(line) <= _MAX_LINE_CHARS else line[:_MAX_LINE_CHARS] + "…"

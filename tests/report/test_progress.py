"""What the terminal shows."""

import io

import pytest
from rich.console import Console

from kettle.report.progress import EpisodeProgress
from tests.support.episodes import ListProvider, play, turn

TEXT = "[bold]x[/nothing] \x1b]0;title\x07 \x9b2J \ud800 :smile:"


def shown(tmp_path, terminal):
    screen = io.StringIO()
    console = Console(file=screen, force_terminal=terminal, _environ={"TERM": "xterm"})
    replies = (
        turn("compile_kernel compile_error", "\x1b[2J", text=TEXT),
        turn("submit_kernel correct"),
    )
    with EpisodeProgress(console) as progress:
        play(tmp_path, ListProvider(*replies), watch=progress)
    return screen.getvalue()


@pytest.mark.parametrize("terminal", [False, True])
def test_model_text_is_neither_markup_nor_escape_codes(tmp_path, terminal):
    text = shown(tmp_path, terminal)
    assert "[bold]x[/nothing] \\x1b]0;title\\x07 \\x9b2J \\ud800 :smile:" in text
    assert "\x1b[2J" not in text
    assert ("Loading the problem" in text) == terminal


def test_without_a_terminal_each_step_is_one_plain_line(tmp_path):
    text = shown(tmp_path, terminal=False)
    assert "\x1b" not in text
    assert [line.split()[:2] for line in text.splitlines()] == [
        ["Turn", "1"],
        ["compile_kernel", "FAILED"],
        ["\\x1b[2J", "FAILED"],
        ["Turn", "2"],
        ["submit_kernel", "PASSED"],
    ]

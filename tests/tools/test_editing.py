"""Edits, and calls that name an earlier candidate."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kettle.agent.loop import Loop
from kettle.agent.tool_sets import name_tool_set, tool_specs
from kettle.record.events import ModelReply, ToolCall
from kettle.record.log import EpisodeLog
from kettle.tools.editing import candidate_name, edited
from tests.support.episodes import ListProvider, WordBench, header


def reply(tool, **arguments):
    return ModelReply(calls=[ToolCall(id="c", name=tool, arguments=json.dumps(arguments))])


def played(path, *replies):
    start, tools = header(), tool_specs(name_tool_set("profile_kernel,edit_kernel"))
    start = start.model_copy(update={"prompt": start.prompt.model_copy(update={"tools": tools})})
    with EpisodeLog.create(path / "log", start) as log:
        return Loop(log, ListProvider(*replies), WordBench()).play()


def test_a_call_with_no_such_candidate_submits_nothing(tmp_path):
    episode = played(
        tmp_path,
        reply("edit_kernel", edits=[{"old": "2", "new": "3"}]),
        reply("submit_kernel", candidate="k0"),
        reply("submit_kernel", candidate="k0", kernel_code="correct"),
    )
    none, unknown, both = (turn.results[0].result for turn in episode.turns)
    assert "no candidate to edit" in none.text
    assert "No candidate is called k0" in unknown.text
    assert "either kernel_code or candidate" in both.text
    assert not (unknown.submitted or both.submitted)


def test_edits_follow_the_latest_or_a_named_candidate(tmp_path):
    episode = played(
        tmp_path,
        reply("profile_kernel", kernel_code="correct 2"),
        reply("edit_kernel", edits=[{"old": "2", "new": "3"}]),
        reply(
            "edit_kernel", edits=[{"old": "2", "new": "4"}], candidate=candidate_name("correct 2")
        ),
        reply("submit_kernel", candidate=f" {candidate_name('correct 3').upper()}"),
    )
    assert [each.speedup for each in episode.attempts] == [2, 3, 4, 3]
    name = candidate_name(episode.submission.code)
    assert episode.submission.code == "correct 3"
    assert episode.turns[1].results[0].result.text == (
        f"edit_kernel PASSED\nIt is correct.\nThis candidate is called {name}."
    )


@pytest.mark.parametrize(
    ("edits", "words"),
    [
        ([{"old": "aa", "new": ""}], "at line 1 and again at line 1"),
        ([{"old": "b", "new": "c"}, {"old": "b", "new": ""}], "edit 2, 'b', is not in the file"),
        ([{"old": "b", "new": "x" * (1 << 20)}], "the limit of"),
        *(
            (each, "must be a list")
            for each in (None, [], "b", [{"old": "", "new": ""}], [{"old": "b"}])
        ),
    ],
)
def test_a_wrong_edit_says_what_is_wrong(edits, words):
    with pytest.raises(ValueError, match=words):
        edited("aaa\nb\n", edits)


@settings(max_examples=30, derandomize=True, deadline=None)
@given(*[st.text("ab\\1 \n", max_size=9)] * 3)
def test_an_edit_changes_only_its_own_text(before, new, after):
    edit = {"old": "x\r\ny", "new": new}
    assert edited(f"{before}x\ny{after}", [edit]) == before + new + after


def test_only_a_set_with_the_edit_tool_takes_names():
    assert not any("candidate" in each.parameters["properties"] for each in tool_specs("all"))
    submit, edit = tool_specs(name_tool_set("edit_kernel"))
    assert (submit.parameters["required"], edit.parameters["required"]) == ([], ["edits"])

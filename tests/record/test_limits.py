"""A huge or absurd log costs its own episode, and no other."""

import json

import pytest

from kettle.record.folder import RunFolder
from kettle.record.log import (
    MAX_LOG_BYTES,
    MAX_LOG_LINES,
    EpisodeLog,
    LogError,
    lacks_a_whole_line,
    logged_costs,
)
from kettle.record.rows import damaged_row
from kettle.report.pages import write_report
from kettle.score.run import read_run
from kettle.score.scores import score_run
from kettle.score.tables import as_csv, as_table
from tests.profile.recordings import full_verdict
from tests.support.episodes import planned, record

CALL = {"id": "", "name": "", "arguments": ""}


@pytest.fixture
def folder(tmp_path):
    record(tmp_path, "m", "sound", "correct 2", cost_usd=1)
    return RunFolder(tmp_path)


@pytest.fixture
def log(folder):
    return record(folder.root, "m", "odd", "correct 3", "correct 3", cost_usd=0.25, name="odd")


def test_a_huge_log_is_left_out_and_its_cost_still_counts(folder, log):
    with log.open("r+b") as file:
        file.truncate(MAX_LOG_BYTES + 1)
    assert read_run(folder).unreadable == {"odd": "it is over the limit of 64.0 MiB for a log"}
    with pytest.raises(LogError, match="over the limit") as caught:
        EpisodeLog.reopen(log)
    assert log.stat().st_size == MAX_LOG_BYTES + 1
    assert damaged_row(planned("odd", "m"), caught.value).priced_usd == 0.5


def test_a_huge_first_line_is_not_taken_for_a_log_that_was_never_begun(log):
    with log.open("wb") as file:
        file.truncate(MAX_LOG_BYTES + 1)
    assert not lacks_a_whole_line(log)


def test_costs_are_found_on_both_sides_of_damage(log):
    lines = log.read_bytes().splitlines(keepends=True)
    log.write_bytes(b"".join([*lines[:2], b'\0{"cost_usd"\n{"cost_usd": 1e999}\n', *lines[2:]]))
    assert logged_costs(log) == [0.25, 0.25]


@pytest.mark.parametrize(
    "tail",
    ["\n" * MAX_LOG_LINES, json.dumps({"type": "reply", "calls": [CALL] * MAX_LOG_LINES})],
    ids=["lines", "calls"],
)
def test_a_log_of_too_many_steps_is_left_out(folder, log, tail):
    log.write_text(log.read_text() + tail)
    assert "100,000 lines and tool calls" in read_run(folder).unreadable["odd"]


def test_a_huge_name_is_left_out(folder):
    record(folder.root, "m" * 1_000_000, "p", "correct 2", name="odd")
    assert "a name has over 2,000 characters" in read_run(folder).unreadable["odd"]


def numbers(value):
    """The container and the key of each number in a JSON value."""
    items = value.items() if isinstance(value, dict) else enumerate(value)
    for key, each in items:
        if isinstance(each, dict | list):
            yield from numbers(each)
        elif type(each) in (int, float):
            yield value, key


@pytest.mark.parametrize("absurd", [10**400, 1.7e308, 5e-324], ids=["int", "huge", "tiny"])
def test_no_absurd_number_stops_the_scores_or_the_report(folder, log, absurd):
    events = [json.loads(line) for line in log.read_text().splitlines()]
    events[0]["task"]["level"], events[0]["cell"] = 1, {"label": "odd", "sample": 1}
    events[1]["tokens"] = events[3]["tokens"] = {"input": 5}
    events[4]["result"]["verdict"] = full_verdict().model_dump(mode="json")
    profile = events[4]["result"]["verdict"]["profile"]
    del profile["launches"][1:], profile["kernels"][1:]
    log.unlink()
    places = list(numbers(events))
    for index, (container, key) in enumerate(places):
        container[key], sound = absurd, container[key]
        folder.log(str(index)).parent.mkdir()
        folder.log(str(index)).write_text("".join(json.dumps(each) + "\n" for each in events))
        container[key] = sound
    scores = score_run(read_run(folder))
    assert next(g for g in scores.groups if g.model == "m").value("speedup") == 2
    assert 0 < len(scores.unreadable) < len(places)
    json.dumps(scores.model_dump(), allow_nan=False)
    assert max(map(len, as_table(scores).splitlines())) < 300 and "inf" not in as_csv(scores)
    assert "Infinity" not in write_report(folder).index.read_text()

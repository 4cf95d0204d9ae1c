"""The log on the disk, and the run's folder."""

import errno
import json
import os
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timedelta
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import TypeAdapter

from kettle.record.events import Cell, End, Ending, Header, ModelReply, Notice, Resume, Step, Tokens
from kettle.record.folder import RunFolder
from kettle.record.log import EpisodeLog, LogError, read_episode, read_header
from kettle.record.plan import read_plan
from kettle.record.summary import summarize
from tests.support.episodes import header

FORMAT_1 = Path(__file__).parent / "format_1" / "events.jsonl"
# A high surrogate is never followed by a low one: JSON reads that pair as one character.
ANY_TEXT = st.text(st.characters() | st.sampled_from("\ud800\x00\n\r\u2028\x85"))


def write(path, *events):
    with EpisodeLog.create(path, header()) as log:
        for event in events:
            log.append(event)
    return path


@pytest.fixture
def path(tmp_path):
    return write(tmp_path / "events.jsonl", ModelReply(text="one"), ModelReply(text="two"))


def texts(path):
    return [turn.reply.text for turn in read_episode(path).turns]


def test_format_1_stays_readable():
    """The file is never written again: it stands for the logs that users have."""
    episode = read_episode(FORMAT_1)
    summary = summarize(episode)
    assert (summary.problem, summary.model, summary.ending) == (
        "row_sum",
        "chat/example",
        "submitted",
    )
    assert (summary.status, summary.verdict.timing.speedup, summary.scored) == ("correct", 41, True)
    assert (summary.turns, summary.tool_calls, summary.limits.turns) == (3, 4, 10)
    assert summary.tokens == Tokens(
        input=3600, cached=2700, output=900, reasoning=450, cache_write=300
    )
    assert summary.cost_usd == pytest.approx(0.0375)
    assert summary.seconds.model_dump() == {"model": 19.5, "tools": 9.0, "total": 56.0}
    assert episode.turns[0].faults[0].kind == "rate_limit"
    assert episode.turns[0].reply.native == [{"role": "assistant", "content": "Turn 1."}]
    assert episode.attempts[1].verdict.profile.launches[0].grid == (128, 1, 1)


def holds(read, stored):
    """Whether all that was stored was read. A later release may add fields."""
    if isinstance(stored, dict):
        return all(key in read and holds(read[key], value) for key, value in stored.items())
    if isinstance(stored, list):
        return len(read) == len(stored) and all(map(holds, read, stored))
    return read == stored


def test_a_sweep_of_format_1_opens_whole():
    """Nor are these files ever written again."""
    folder = RunFolder(FORMAT_1.parent / "sweep" / "out")
    plan = read_plan(folder)
    assert holds(plan.model_dump(), json.loads(folder.plan.read_text()))
    assert [(p.problem, p.level, p.variant, p.label, p.sample) for p in plan.episodes] == [
        ("7_ramp", 2, "popcorn", "ours", sample) for sample in (1, 2, 3)
    ]
    for planned, ending in zip(plan.episodes[:2], ("submitted", None), strict=True):
        log = folder.log(planned.episode)
        episode, stored = read_episode(log), json.loads(log.read_text().splitlines()[0])
        assert datetime.fromisoformat(stored.pop("at")) == episode.header.at
        assert holds(episode.header.model_dump(), stored)
        assert episode.header.cell == Cell(label="ours", sample=planned.sample)
        assert summarize(episode).ending == ending


@given(ANY_TEXT)
def test_any_text_survives(tmp_path_factory, text):
    reply = ModelReply(text=text, native=[{"content": [text], "nothing": None}])
    path = write(tmp_path_factory.mktemp("log") / "events.jsonl", reply)
    assert read_episode(path).turns[0].reply == reply


def test_a_field_that_is_left_out_for_having_no_value_reads_as_none():
    models = TypeAdapter(Header | Step).json_schema()["$defs"]
    optional = {
        f"{model}.{name}": field.get("default", "required")
        for model, schema in models.items()
        for name, field in schema.get("properties", {}).items()
        if {"type": "null"} in field.get("anyOf", [])
    }
    assert "Roofline.sol_pct" in optional
    assert {name: default for name, default in optional.items() if default is not None} == {}


def test_the_header_reads_alone(path):
    first = path.read_bytes().splitlines()[0]
    path.write_bytes(first + b"\nrubbish\nmore rubbish\n")
    assert read_header(path).task.problem == "ramp"


@pytest.mark.parametrize("tail", [b'{"type":"rep', b"\x00" * 40, b"\xff\xfe\n"])
def test_a_torn_last_line_is_ignored_and_then_written_over(path, tail):
    path.write_bytes(path.read_bytes() + tail)
    assert texts(path) == ["one", "two"]
    with EpisodeLog.reopen(path) as log:
        log.append(ModelReply(text="three"))
    assert texts(path) == ["one", "two", "three"]


def test_a_log_that_an_editor_saved_goes_on(path):
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n").rstrip())
    with EpisodeLog.reopen(path) as log:
        log.append(ModelReply(text="three"))
    assert texts(path) == ["one", "two", "three"]


@pytest.mark.parametrize(
    ("line", "said"),
    [
        (b"{oops", "line 2 is damaged: it is not a JSON object"),
        (b'{"type":"reply","seconds":-1}', "line 2 is damaged: seconds"),
        (b'{"type":"notice","text":""}', "line 2 is damaged: a notice follows no"),
    ],
)
def test_damage_before_the_end_is_an_error(path, line, said):
    first, rest = path.read_bytes().split(b"\n", 1)
    path.write_bytes(b"\n".join([first, line, rest]))
    with pytest.raises(LogError, match=said):
        read_episode(path)


def test_a_newer_format_is_refused_and_left_alone(path):
    path.write_text('{"format": 3, "kind": "unheard of"}\n{"half')
    for read in (read_header, read_episode, EpisodeLog.reopen):
        with pytest.raises(LogError, match=r"format 3.*upgrade kettle"):
            read(path)
    assert path.read_text().endswith('{"half')


def test_fields_and_events_of_a_later_release_are_skipped(path):
    lines = [json.loads(line) | {"later": 1} for line in path.read_text().splitlines()]
    lines.insert(2, {"type": "later"})
    path.write_text("".join(json.dumps(line) + "\n" for line in lines))
    assert texts(path) == ["one", "two"]


def test_an_episode_is_never_written_over(path):
    with pytest.raises(LogError, match="already holds an episode"):
        EpisodeLog.create(path, header())
    assert texts(path) == ["one", "two"]


def test_a_torn_header_is_no_episode_yet(path):
    path.write_bytes(path.read_bytes()[:50])
    with pytest.raises(LogError, match="not the header"):
        read_episode(path)
    assert texts(write(path, ModelReply(text="anew"))) == ["anew"]


def test_a_log_has_one_writer(path):
    with EpisodeLog.reopen(path), pytest.raises(LogError, match="another process"):
        EpisodeLog.reopen(path)


def test_a_failed_write_leaves_nothing_behind(path, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    with EpisodeLog.reopen(path) as log:
        with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
            patch.setattr(os, "fsync", full)
            log.append(ModelReply(text="lost"))
        log.append(ModelReply(text="three"))
        assert len(log.episode.turns) == 3
    assert texts(path) == ["one", "two", "three"]


def test_the_wall_clock_leaves_out_the_time_that_an_episode_lay_still(tmp_path):
    start = header()
    later = [start.at + timedelta(seconds=offset) for offset in (5, 6, 9000, 9002)]
    with EpisodeLog.create(tmp_path / "events.jsonl", start) as log:
        log.append(ModelReply(at=later[0]))
        log.append(End(at=later[1], ending=Ending.INTERRUPTED, message=""))
        log.append(Resume(at=later[2]))
        log.append(Notice(at=later[3], text=""))
    assert (log.episode.wall_s, log.episode.end) == (8, None)


def test_a_cost_that_is_known_in_part_is_unknown(tmp_path):
    path = write(tmp_path / "events.jsonl", ModelReply(cost_usd=1), ModelReply())
    assert read_episode(path).cost_usd is None


def test_claims_made_at_once_get_different_folders(tmp_path):
    with ThreadPoolExecutor(4) as pool:
        logs = set(pool.map(lambda _: RunFolder(tmp_path).claim("p", "chat/m"), range(20)))
    assert {log.parent.name for log in logs} == {f"p--chat-m--{n}" for n in range(1, 21)}


@given(ANY_TEXT | st.just("../.." + "x" * 300), ANY_TEXT)
def test_any_name_stays_inside_the_run(tmp_path_factory, problem, model):
    root = tmp_path_factory.mktemp("run")
    log = RunFolder(root).claim(problem, model)
    assert log.parent.resolve().parent == root / "episodes"
    assert log.parent.name.isascii()

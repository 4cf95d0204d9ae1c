"""`kettle export`."""

import json
import subprocess
import sys

import pytest

from kettle.record.errors import StatusError
from kettle.record.events import Agent, ModelReply, ToolCall
from kettle.record.folder import RunFolder
from kettle.serve.rl.export import Export, Selection, save
from tests.support.episodes import ListProvider, play, turn


def played(root, model, *replies, replay=False, **settings):
    provider = ListProvider(*replies)
    provider.agent = Agent(model=model, replay=replay)
    play(root, provider, **settings)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    root = tmp_path_factory.mktemp("run")
    torn = ModelReply(calls=[ToolCall(id="t", name="compile_kernel", arguments='{"kern')])
    first = turn("run_correctness incorrect", "get_gpu_specs", text="µ \ud800", reasoning="Try.")
    played(root, "a/fast", first, torn, turn("submit_kernel correct 3"))
    played(
        root, "a/slow", ModelReply(text="```\ncorrect 0.5\n```"), tool_set="single-turn", turns=1
    )
    played(root, "b/wrong", turn("submit_kernel incorrect"))
    played(root, "b/idle", turn("run_correctness correct 9"), turns=1)
    played(root, "b/unlucky", turn("submit_kernel not_judged"))
    played(root, "replay/demo", turn("submit_kernel correct 2"), replay=True)
    RunFolder(root).claim("ramp", "damaged").write_text("{")
    return RunFolder(root)


def rows(run, form="object", **filters):
    lines = Export(run, Selection(**filters), form).lines()
    return {row["model"]: row for row in map(json.loads, lines)}


@pytest.mark.parametrize(
    ("filters", "models"),
    [
        ({}, "a/fast b/idle b/wrong a/slow"),
        ({"correct": True}, "a/fast a/slow"),
        ({"min_speedup": 2}, "a/fast"),
        ({"min_speedup": 2, "replays": True}, "a/fast replay/demo"),
        ({"models": ["B/*", "a/slow"]}, "b/idle b/wrong a/slow"),
    ],
)
def test_filters(run, filters, models):
    assert list(rows(run, **filters)) == models.split()


def test_a_row_is_the_conversation_up_to_the_last_reply(run):
    row = rows(run)["a/fast"]
    roles = "system user assistant tool tool user assistant tool user assistant"
    assert [message["role"] for message in row["messages"]] == roles.split()
    first, answer = row["messages"][2:4]
    assert (first["content"], first["reasoning_content"]) == ("µ \ufffd", "Try.")
    assert first["tool_calls"][0]["function"]["arguments"] == {"kernel_code": "incorrect"}
    assert answer["tool_call_id"] == first["tool_calls"][0]["id"]
    assert row["messages"][6]["tool_calls"][0]["function"]["arguments"] == {}
    assert row["tools"][-1]["function"]["name"] == "submit_kernel"
    assert (row["format"], row["status"], round(row["reward"], 2)) == (1, "correct", 0.79)


def test_other_forms_of_reply(run):
    found = rows(run, "string")
    assert found["a/slow"]["messages"][-1] == {
        "role": "assistant",
        "content": "```\ncorrect 0.5\n```",
        "weight": 1,
    }
    (call,) = found["b/wrong"]["messages"][-1]["tool_calls"]
    assert call["function"]["arguments"] == '{"kernel_code": "incorrect"}'
    assert (found["b/idle"]["status"], found["b/idle"]["reward"]) == ("no_submission", 0)


def test_the_command_keeps_stdout_for_rows_and_says_what_it_left_out(run):
    command = [sys.executable, "-m", "kettle", "export", run.root, "--correct"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert [json.loads(line)["model"] for line in done.stdout.splitlines()] == ["a/fast", "a/slow"]
    assert "Exported 2 of 7" in done.stderr
    assert "ramp--damaged--1" in done.stderr


def test_a_file_is_replaced_whole_or_not_at_all(run, tmp_path):
    file = tmp_path / "new" / "train.jsonl"
    save(Export(run, Selection()).lines(), file)
    with pytest.raises(StatusError, match="5 by another model"):
        save(Export(run, Selection(models=["c"])).lines(), file)
    with pytest.raises(StatusError, match="no episodes"):
        save(Export(RunFolder(tmp_path), Selection()).lines(), file)
    assert len(file.read_text().splitlines()) == 4
    assert list(file.parent.iterdir()) == [file]
    for wrong in (tmp_path, run.logs()[0]):
        with pytest.raises(StatusError, match="change --out"):
            save(["\n"], wrong)


def test_datasets_gives_the_rows_back(run, tmp_path):
    datasets = pytest.importorskip("datasets")
    save(Export(run, Selection()).lines(), file := tmp_path / "train.jsonl")
    loaded = datasets.Dataset.from_json(str(file), cache_dir=str(tmp_path), chunksize=1000)
    assert loaded["messages"][:] == [row["messages"] for row in rows(run).values()]


def test_submitted_kernels_are_written_as_files(run, tmp_path):
    command = [sys.executable, "-m", "kettle", "export", run.root, "--kernels", tmp_path / "k"]
    done = subprocess.run([*command, "--model", "b/*"], capture_output=True, text=True, check=True)
    files = {path.name: path.read_text() for path in (tmp_path / "k").iterdir()}
    assert files == {"ramp--b-wrong--1.py": "incorrect"}
    assert "1 with no submission" in done.stderr

"""`kettle optimize`, with real judges and a scripted server."""

import pytest
from typer.testing import CliRunner

from kettle.cli.main import app
from kettle.record.errors import StatusError
from kettle.search.store import read_steps
from tests.api.tiny import PROBLEM, WRONG
from tests.support.searches import SearchTrial


@pytest.mark.slow
def test_a_killed_search_ends_with_each_evaluation_once(tmp_path):
    with SearchTrial(tmp_path, 9, flags=["--parallel", "2", "--turns", "2"]) as trial:
        trial.kill_after(4, 0.1)
        result = trial.finish()
        history = trial.check()
        assert len(trial.server.requests) <= 8 + 2
    assert (result["evaluations"], result["stopped"]) == (9, "evaluations")
    assert (tmp_path / "out/best.py").read_text() == history.kernels[result["best"]].code
    assert result["verdict"]["status"] == result["start_verdict"]["status"] == "correct"
    seen = {each.event.result.verdict.seed for each in history.evaluations}
    assert result["verdict"]["seed"] not in seen
    assert {each.header.step.model for each in read_steps(trial.folder)} == {
        None,
        "chat/a",
        "chat/b",
    }
    assert result["best"] in trial.folder.search_page.read_text()


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ([], "needs --model"),
        (["--model", "gpt"], "not PROVIDER/NAME"),
        (["--model", "chat/a", "--model", "chat/a"], "Two models"),
        (["--start", "empty.py"], "is empty"),
        (["--start", "absent.py"], "Cannot read"),
        (["--models", "empty.py"], "needs the key 'models'"),
        (
            ["--model", "chat/a", "--base-url", "http://127.0.0.1:9", "--max-cost", "1"],
            "no known price",
        ),
    ],
)
def test_wrong_usage_is_refused_before_anything_is_written(tmp_path, monkeypatch, flags, words):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("signal.signal", lambda *_: None)
    (tmp_path / "problem.py").write_text(PROBLEM)
    (tmp_path / "empty.py").write_text("\n")
    error = CliRunner().invoke(app, ["optimize", "problem.py", *flags]).exception
    assert isinstance(error, StatusError)
    assert words in str(error)
    assert not (tmp_path / "runs").exists()


@pytest.mark.slow
@pytest.mark.parametrize("changed", ["factor.py", "extra.txt"])
def test_a_search_does_not_go_on_after_a_file_of_its_problem_has_changed(
    tmp_path, monkeypatch, changed
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("signal.signal", lambda *_: None)
    reads = "import factor, pathlib\npathlib.Path(__file__).with_name('extra.txt').read_text()\n"
    files = {"problem.py": reads + PROBLEM, "start.py": WRONG, "factor.py": "", "extra.txt": ""}
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    words = ["optimize", "problem.py", "--start", "start.py", "--target", "cpu"]
    assert "No kernel was correct" in CliRunner().invoke(app, words).stdout
    (tmp_path / changed).write_text("3")
    assert "modules or data" in str(CliRunner().invoke(app, words).exception)

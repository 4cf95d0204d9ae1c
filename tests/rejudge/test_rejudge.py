"""Runs that the first release stored, judged again by a real judge."""

import json
import shutil
from pathlib import Path

import pytest
from typer.testing import CliRunner

from kettle.cli.main import app
from kettle.executor.local import LocalExecutor
from kettle.record.errors import StatusError
from kettle.record.folder import RunFolder
from kettle.record.log import read_episode
from kettle.record.speedup import Basis
from kettle.rejudge.changes import compare, describe_report
from kettle.rejudge.judging import rejudge_run
from kettle.rejudge.plan import NewTerms, plan_rejudge
from kettle.report.pages import render_trace
from kettle.score.run import read_runs
from kettle.score.scores import score_run
from tests.executor.live import TOKEN, serving
from tests.support.episodes import record

FORMAT_1 = Path(__file__).parents[1] / "record" / "format_1"


@pytest.fixture(scope="module")
def executor():
    with LocalExecutor(1) as executor:
        yield executor


@pytest.fixture
def run(tmp_path):
    """Three replays on `x * 2`: `right` and `wrong` submit, and `silent` does not."""
    return RunFolder(shutil.copytree(FORMAT_1 / "judged", tmp_path / "run"))


@pytest.fixture
def out(tmp_path):
    return RunFolder(tmp_path / "again")


@pytest.fixture
def rejudge(run, out, executor):
    def rejudge(**terms):
        judged = []
        report = rejudge_run(run, out, NewTerms(**terms), executor, judged.append)
        return report, {each.model: each.after.status for each in judged}

    return rejudge


def log_of(folder, label):
    return next(log for log in folder.logs() if f"--{label}--" in log.parent.name)


def edit(log, old, new):
    assert old in log.read_text()
    log.write_text(log.read_text().replace(old, new))


def test_a_stored_run_is_judged_again_and_compared_with_its_original(run, out, rejudge):
    before = [log.read_bytes() for log in run.logs()]
    report, judged = rejudge()
    assert judged == {"right": "correct", "wrong": "incorrect", "silent": "stopped"}
    assert [each for each in report.changes if each.kind == "status"] == []
    assert (report.no_submission, report.exit_code) == (1, 0)
    assert [log.read_bytes() for log in run.logs()] == before
    old, new = (read_episode(log_of(each, "right")) for each in (run, out))
    assert old.submission.verdict.timing != new.submission.verdict.timing
    assert old.submission.verdict.seed == new.submission.verdict.seed
    assert (new.turns[0].reply, new.wall_s, new.header.format) == (
        old.turns[0].reply,
        old.wall_s,
        1,
    )
    assert "judged again" in render_trace(new)
    scores = score_run(read_runs([run, out]))
    assert {
        (
            scores.groups[each.before].model,
            scores.groups[each.after].model,
            each.figures["correct"].value,
        )
        for each in scores.differences
    } == {(name, name, 0) for name in judged}


def test_it_goes_on_where_it_stopped_and_mixes_no_terms(run, out, rejudge):
    strict = {"options": {"allow_pytorch": False}}
    first, _ = rejudge(**strict)
    (change,) = [each for each in first.changes if each.model == "right"]
    assert (change.kind, change.before.status, change.after.status) == (
        "status",
        "correct",
        "invalid",
    )
    assert "correct 1.54× invalid The candidate runs no" in " ".join(describe_report(first).split())
    assert rejudge(**strict) == (first, {})
    log_of(out, "right").unlink()
    with log_of(run, "silent").open("a") as log:
        log.write('{"type":"later"}\n')
    assert rejudge(**strict)[1] == {"right": "invalid", "silent": "stopped"}
    assert log_of(out, "silent").read_text().endswith('{"type":"later"}\n')
    with pytest.raises(StatusError, match="other options"):
        rejudge()
    log_of(out, "right").unlink()
    device = read_episode(log_of(out, "wrong")).header.task.device
    for log in out.logs():
        edit(log, json.dumps(device), '"Another GPU"')
    with pytest.raises(StatusError, match="from Another GPU, not"):
        rejudge(**strict)
    assert len(out.logs()) == 2


def test_other_sizes_come_from_other_files(run, out, rejudge, tmp_path):
    """The kernel is made to fit the stored size alone."""
    edit(log_of(run, "right"), "return x + x", "return (x + x)[:4096]")
    source = read_episode(log_of(run, "right")).header.task.source
    (tmp_path / "doubling.py").write_text(source.replace("4096", "8192"))
    assert rejudge(problems=[str(tmp_path / "doubling.py")])[1]["right"] == "incorrect"
    assert {read_episode(log).header.task.inputs[0] for log in out.logs()} == {"float32[8192]"}
    with pytest.raises(StatusError, match="another source or size of doubling"):
        rejudge()


def test_a_variant_comes_from_the_library(tmp_path, out):
    run = RunFolder(tmp_path / "library")
    record(run.root, "m", "layer_norm", "correct 2", level=1, variant="small")
    (job,) = plan_rejudge(run, out, NewTerms(variant="Production")).jobs
    assert (job.problem.variant, "tokens = 16384" in job.problem.text) == ("production", True)
    record(run.root, "m", "layer_norm", "correct 2")
    with pytest.raises(StatusError, match="none of that name and level"):
        plan_rejudge(run, out, NewTerms(variant="production"))


def test_what_cannot_be_judged_counts_against_no_model_and_is_tried_again(run, out, rejudge):
    """The stored sweep's problem is a stand-in with no inputs, and its second log is unfinished."""
    shutil.rmtree(run.root)
    shutil.copytree(FORMAT_1 / "sweep" / "out", run.root)
    run.claim("damaged", "m").write_text("rubbish\n")
    for _ in range(2):
        report, judged = rejudge()
        assert (len(report.not_judged), report.exit_code, bool(judged)) == (1, 2, True)
    assert list(report.unreadable) == ["damaged--m--1"]
    (group,) = score_run(read_runs([out])).groups
    assert (group.model, group.not_judged) == ("ours", {"bad_problem": 1, "unfinished": 1})


def test_a_submission_that_had_no_verdict_gets_one(run, out, rejudge):
    log = log_of(run, "wrong")
    edit(log, '"status":"incorrect"', '"status":"not_judged"')
    log.write_text("".join(log.read_text().splitlines(keepends=True)[:-1]))
    shutil.rmtree(log_of(run, "right").parent)
    (change,) = rejudge()[0].changes
    assert (change.before.status, change.after.status) == ("unfinished", "incorrect")
    assert read_episode(log_of(out, "wrong")).scored


def test_no_run_is_written_over(run, out, tmp_path):
    record(out.root, "m", "p", "correct 2")
    for folder in (run, out):
        with pytest.raises(StatusError, match="is a run of its own"):
            plan_rejudge(run, folder, NewTerms())
    with pytest.raises(StatusError, match="holds no episode"):
        plan_rejudge(RunFolder(tmp_path / "absent"), out, NewTerms())


@pytest.mark.parametrize(("after", "kind"), [(2.2, "none"), (3, "speedup"), (1, "speedup")])
def test_a_speedup_has_changed_where_the_intervals_part(tmp_path, after, kind):
    logs = [record(tmp_path, "m", "p", f"correct {speedup}") for speedup in (2, after)]
    assert compare(*map(read_episode, logs)).kind == kind


@pytest.mark.slow
def test_the_command_uses_a_server(run, out, monkeypatch):
    monkeypatch.setenv("KETTLE_TOKEN", TOKEN)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with serving() as server:
        command = ["rejudge", str(run.root), "--out", str(out.root), "--no-allow-pytorch", "--json"]
        done = CliRunner().invoke(app, [*command, "--remote", server.url], catch_exceptions=False)
    changes = {
        each["model"]: each["after"]["status"] for each in json.loads(done.stdout)["changes"]
    }
    assert (done.exit_code, changes["right"]) == (0, "invalid")


@pytest.mark.slow
def test_a_run_gains_a_baseline_on_a_server_and_is_scored_against_it(run, out, monkeypatch):
    monkeypatch.setenv("KETTLE_TOKEN", TOKEN)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    expert = run.root.parent / "expert.py"
    expert.write_text("ModelNew = Model\n")
    with serving() as server:
        command = ["rejudge", str(run.root), "--out", str(out.root), "--remote", server.url]
        for _ in ("first", "resumed"):
            assert CliRunner().invoke(app, [*command, "--baseline", str(expert)]).exit_code == 0
    rows = read_runs([out], basis=Basis(baseline="expert.py")).rows
    assert [row.model for row in rows if row.speedup] == ["right"]
    assert "the baseline expert.py (" in rows[0].terms

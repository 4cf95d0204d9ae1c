"""Several runs, scored together."""

import csv
import io
import json

import pytest
from typer.testing import CliRunner

from kettle.cli.main import app
from kettle.record.errors import StatusError
from kettle.record.folder import RunFolder
from kettle.score.run import read_runs
from kettle.score.scores import score_run
from tests.support.episodes import record


def scores_of(root, *names, by=()):
    return score_run(read_runs([RunFolder(root / name) for name in names]), by)


def pairs(scores):
    return [
        tuple(scores.label(scores.groups[index]) for index in (each.before, each.after))
        for each in scores.differences
    ]


def test_pairing_finds_a_small_gain_that_the_separate_intervals_hide(tmp_path):
    for n in range(1, 21):
        record(tmp_path / "a", "m", f"p{n}", f"correct {n}")
        record(tmp_path / "b", "m", f"p{n}", f"correct {n * (1.05 if n % 2 else 1.1)}")
    scores = scores_of(tmp_path, "a", "b")
    (low, high), (other_low, other_high) = (g.figures["speedup"].ci95 for g in scores.groups)
    assert low < other_high and other_low < high
    change = scores.differences[0].figures["speedup"]
    assert change.value == pytest.approx((1.05 * 1.1) ** 0.5) == change.after / change.before
    assert 1.05 < change.ci95[0] < change.value < change.ci95[1] < 1.1


def test_only_what_both_runs_have_is_compared(tmp_path):
    for problem, code in (("p", "correct 2"), ("q", "incorrect"), ("only_a", "correct 99")):
        record(tmp_path / "a", "m", problem, code)
    for problem, code in (("p", "correct 3"), ("q", "correct 50"), ("only_b", "incorrect")):
        record(tmp_path / "b", "n", problem, code)
    record(tmp_path / "b", "n", "p", "incorrect", variant="unpaired")
    (difference,) = scores_of(tmp_path, "a", "b").differences
    correct, speedup = difference.figures["correct"], difference.figures["speedup"]
    assert (difference.problems, correct.before, correct.after, correct.value) == (2, 0.5, 1, 0.5)
    assert (speedup.problems, speedup.value, speedup.ci95) == (1, 1.5, None)


def test_each_group_meets_the_one_most_like_it(tmp_path):
    for model in "mn":
        for precision in ("fp32", "bf16"):
            record(tmp_path / "a", model, "p", "correct 2", precision=precision, device="A")
    record(tmp_path / "b", "m", "p", "correct 2", precision="bf16", device="B")
    record(tmp_path / "c", "new", "p", "correct 2", device="A")
    record(tmp_path / "c", "lost", "elsewhere", "correct 2", device="A")
    scores = scores_of(tmp_path, "a", "b", "c")
    assert pairs(scores) == [
        ("a: m, bf16, A", "b: m, bf16, B"),
        ("a: m, fp32, A", "c: new, fp32, A"),
        ("a: n, fp32, A", "c: new, fp32, A"),
    ]
    assert "c: lost, fp32, A shares no judged problem with a." in scores.notes


def test_other_sizes_are_paired_by_problem_and_noted(tmp_path):
    record(tmp_path / "a", "m", "p", "correct 2", variant="small")
    record(tmp_path / "b", "m", "p", "correct 8", variant="production", source="larger")
    scores = scores_of(tmp_path, "a", "b")
    assert scores.differences[0].figures["speedup"].value == 4
    assert scores.notes[-1].endswith("other sizes in b: m than in a: m: 1.")


def test_runs_are_named_by_what_differs_and_never_given_twice(tmp_path):
    for name in ("x/out", "y/out"):
        record(tmp_path / name, "m", "p", "correct 2", name="e").parent.with_name("bad").mkdir()
    (tmp_path / "y/out/episodes/bad/events.jsonl").write_text("rubbish\n")
    scores = scores_of(tmp_path, "x/out", "y/out")
    assert (scores.runs, list(scores.unreadable)) == (["x/out", "y/out"], ["y/out/bad"])
    with pytest.raises(StatusError, match="given twice"):
        scores_of(tmp_path, "x/out", "y/../x/out")


def test_the_command_gives_differences_in_every_form(tmp_path):
    for problem, before, after in (("p", "correct 2", "correct 4"), ("q", "correct 2", "timeout")):
        record(tmp_path / "a", "m", problem, before)
        record(tmp_path / "b", "m", problem, after)

    def output(*flags):
        arguments = ["score", str(tmp_path / "a"), str(tmp_path / "b"), *flags]
        return CliRunner().invoke(app, arguments, catch_exceptions=False).stdout

    assert "b: m a: m 2 -50.0 points (-100.0 to 0.0)" in " ".join(output().split())
    assert json.loads(output("--json"))["differences"][0]["figures"]["speedup"]["value"] == 2
    *groups, change = csv.DictReader(io.StringIO(output("--csv")))
    assert [(row["run"], row["against"]) for row in groups] == [("a", ""), ("b", "")]
    assert (change["against"], change["correct"], change["judged"]) == ("a: m", "-0.5", "")

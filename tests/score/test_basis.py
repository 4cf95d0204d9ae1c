"""Scores, rewards and replies over workloads, on either clock and against any baseline."""

import csv
import io
import json

import pytest
from typer.testing import CliRunner

from kettle.cli.main import app
from kettle.rl import Reward, RewardFunction
from kettle.tools.replies import describe_verdict
from tests.support.episodes import record
from tests.support.timings import timing, verdict

TWO = verdict(timing(8, 1, compile=(2, 0.5)), timing(2, 9, compile=(8, 2)))
NAMES = {"0": [], "1": []}


def kettle(*arguments):
    result = CliRunner().invoke(app, list(map(str, arguments)))
    assert result.exit_code == 0, result.output
    return result.stdout


def speedups(folder, *flags):
    groups = json.loads(kettle("score", folder, "--json", *flags))["groups"]
    return [each["figures"].get("speedup", {}).get("value") for each in groups]


def test_each_basis_has_its_own_score_whatever_was_asked_before(tmp_path):
    record(tmp_path, "m", "p", "correct 1", verdict=TWO, workloads=NAMES)
    for flags, expected in [
        ("", 4),
        ("--clock device", 3),
        ("--baseline fastest", 2),
        ("--clock DEVICE --baseline Compile", 1),
        ("", 4),
    ]:
        assert speedups(tmp_path, *flags.split()) == [pytest.approx(expected)]
        kettle("report", tmp_path, *flags.split())
        [page] = (tmp_path / "report/episodes").iterdir()
        assert f"Correct, {expected}.00× " in page.read_text()


def test_a_speedup_that_was_not_measured_is_absent_with_the_reason(tmp_path):
    record(tmp_path, "m", "p", "correct 2")
    assert speedups(tmp_path, "--clock", "device") == [None]
    table = kettle("score", tmp_path, "--baseline", "experts/mine.py")
    assert "Speedups are of latency, against the baseline mine.py." in table
    assert "no speedup, because the baseline mine.py was not timed: 1." in table


def test_scores_split_by_workload_where_a_failure_counts_at_each(tmp_path):
    record(tmp_path, "m", "p", "correct 1", verdict=TWO, workloads=NAMES)
    record(tmp_path, "m", "p", "incorrect", workloads=NAMES)
    record(tmp_path, "m", "plain", "correct 3")
    rows = csv.DictReader(io.StringIO(kettle("score", tmp_path, "--by", "workload", "--csv")))
    assert [(r["workload"], float(r["correct"]), float(r["speedup"])) for r in rows] == [
        ("0", 0.5, 8),
        ("1", 0.5, 2),
        ("", 1, 3),
    ]


def test_a_reward_is_paid_on_its_basis_and_over_all_workloads(caplog):
    assert Reward(bonus_from=1)(TWO) == pytest.approx(0.75)
    assert Reward(bonus_from=1.5, clock="device")(TWO) == pytest.approx(0.75)
    assert Reward(bonus_from=1, baseline="fastest")(TWO) == pytest.approx(0.5)
    assert Reward(baseline="tf32")(TWO) == 0.5
    assert "no bonus, because the baseline tf32 was not timed" in caplog.text


def test_a_reward_that_could_never_be_paid_is_refused():
    with pytest.raises(ValueError, match="against compile, which is not timed"):
        RewardFunction(Reward(baseline="compile"))
    with pytest.raises(ValueError, match="the cpu target has none"):
        RewardFunction(Reward(clock="device"), target="cpu")
    with pytest.raises(ValueError, match="clock is"):
        Reward(clock="gpu")
    RewardFunction(Reward(baseline="compile"), baselines="compile")


def test_an_export_selects_and_rewards_on_the_basis(tmp_path):
    record(tmp_path, "m", "p", "correct 1", verdict=TWO, workloads=NAMES)
    record(tmp_path, "m", "q", "correct 9")
    [line] = kettle("export", tmp_path, "--clock", "device", "--min-speedup", 2).splitlines()
    assert json.loads(line)["reward"] == Reward(clock="device")(TWO)


def test_a_reply_shows_the_device_and_of_many_workloads_the_least_gains():
    lone = describe_verdict(verdict(timing(8, 2)))
    assert "2.0 µs on the device" in lone
    assert "Speedup on the device: 2.00× (95%: 2.00× to 2.00×)" in lone
    lines = describe_verdict(verdict(*(timing(50 - n) for n in range(50)))).splitlines()
    assert [line.split()[0] for line in lines[2:-1]] == [*map(str, range(38, 50)), "Geometric"]
    assert lines[-1] == "Left out: the 38 workloads with the largest speedups."

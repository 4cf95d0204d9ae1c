"""Scores of runs whose answers are known."""

import csv
import io
import json
import random

import pytest
from typer.testing import CliRunner

from kettle.agent.tool_sets import SUBMIT
from kettle.cli.main import app
from kettle.record import index
from kettle.record.errors import StatusError
from kettle.record.events import BEST_KNOWN, Cell, Limits, Tokens
from kettle.record.folder import RunFolder
from kettle.record.plan import SweepPlan, write_plan
from kettle.record.rows import row_of
from kettle.score.cohort import Cohort
from kettle.score.run import Run, read_run
from kettle.score.scores import score_run
from tests.profile.recordings import full_verdict
from tests.support.episodes import ListProvider, WordBench, planned, play, record, turn


@pytest.fixture
def add(tmp_path):
    return lambda *episode, **facts: record(tmp_path, *episode, **facts)


@pytest.fixture
def scores(tmp_path):
    return lambda *by: score_run(read_run(RunFolder(tmp_path)), by)


@pytest.fixture
def command(tmp_path):
    def command(*flags):
        return CliRunner().invoke(app, ["score", str(tmp_path), *flags], catch_exceptions=False)

    return command


def values(group, *names):
    return [group.value(name) for name in names]


def test_each_problem_weighs_the_same(add, scores):
    for code in ("correct 2", "correct 8", "incorrect 99", "compile_error"):
        add("m", "a", code, variant="small")
    add("m", "a", "correct 16", variant="production")
    add("m", "b", "correct 0.5")
    add("m", "c", "correct 9", ending="turn_limit")
    (group,) = scores().groups
    assert (group.problems, group.judged) == (3, 7)
    assert values(group, "correct", "fast_0.5", "fast_2", "speedup") == pytest.approx(
        [(0.75 + 1) / 3, 0.75 / 3, 0.625 / 3, 2]
    )
    assert group.failures == {"compile_error": 1, "incorrect": 1, "turn_limit": 1}
    assert group.figures["speedup"].model_dump() == {"value": 2, "ci95": (0.5, 8), "problems": 2}


def test_pass_at_k_leaves_out_problems_with_fewer_samples(add, scores):
    for problem, correct, wrong in (("a", 1, 2), ("b", 0, 3), ("c", 1, 0)):
        for code in ["correct 1"] * correct + ["incorrect"] * wrong:
            add("m", problem, code)
    (group,) = scores().groups
    assert values(group, "pass@1", "pass@2", "pass@3") == pytest.approx([4 / 9, 1 / 3, 1 / 2])
    assert group.figures["pass@3"].problems == 2


def test_what_was_not_judged_is_counted_and_changes_no_figure(add, scores, tmp_path, command):
    add("m", "a", "correct 2", cost_usd=1)
    before = scores().groups[0].figures
    for ending in ("provider_fault", "bad_problem", "interrupted", None):
        add("m", "b", "incorrect", ending=ending, cost_usd=2)
    add("m", "c", ending="not_judged", device="unknown", prompt=None)
    add("m", "d", name="torn").write_text('{"type":"epi')
    add("m", "d", name="damaged").write_text("rubbish\n")
    episodes = [planned(name, "m") for name in ("torn", "damaged", "later")]
    write_plan(RunFolder(tmp_path), SweepPlan(seed=1, settings={}, episodes=episodes))
    (group,), unreadable = scores().groups, scores().unreadable
    assert (group.figures, group.spent_usd, list(unreadable)) == (before, 9, ["damaged"])
    causes = ("provider_fault", "bad_problem", "interrupted", "unfinished", "not_judged")
    assert group.not_judged == dict.fromkeys(causes, 1) | {"not_begun": 2}
    assert "1 unfinished, 2 not begun.\nUnreadable, and left out: damaged" in command().stdout


def test_what_is_unknown_is_absent(add, scores):
    add("mcp", "a", "correct", prompt=None)
    add("mcp", "b", "incorrect", prompt=None)
    add("part", "a", "correct 2", cost_usd=3, tokens=Tokens(input=7))
    add("part", "b", "correct 2")
    part, mcp = scores().groups
    assert values(mcp, "correct", "fast_0", "fast_1", "speedup") == [0.5, 0.5, None, None]
    assert (mcp.untimed, mcp.spent_usd, mcp.absent["cost_usd"]) == (
        1,
        None,
        "no episode has a price",
    )
    assert (values(part, "cost_usd", "tokens"), part.unpriced) == ([3, 7], 1)


def test_sol_and_energy_come_from_the_submission(tmp_path, scores):
    verdict = full_verdict()

    class Measuring(WordBench):
        def call(self, name, arguments):
            return super().call(name, arguments).model_copy(update={"verdict": verdict})

    play(tmp_path, ListProvider(turn("submit_kernel correct")), Measuring())
    expected = [verdict.profile.roofline.sol_pct, verdict.profile.energy.ratio]
    assert values(scores().groups[0], "sol_pct", "energy_ratio") == pytest.approx(expected)


@pytest.mark.parametrize(
    ("setting", "other"),
    [
        ("tool_set", {"tool_set": "all"}),
        ("backend", {"backend": "triton"}),
        ("precision", {"precision": "bf16"}),
        ("device", {"device": "Another"}),
        ("prompt_name", {"prompt_name": "terse"}),
        ("allow_pytorch", {"judge": {"allow_pytorch": True}}),
    ],
)
def test_settings_are_never_pooled(add, scores, setting, other):
    add("m", "a", "correct 2")
    add("m", "a", "correct 8", **other)
    assert scores().by == ["model", setting]
    assert sorted(group.value("speedup") for group in scores().groups) == [2, 8]


def test_labels_efforts_and_namesakes_are_told_apart(add, scores):
    add("m", "a", "correct 4", reasoning_effort="high")
    add("m", "a", "correct 3", cell=Cell(label="mine", sample=1))
    add("m", "a", "correct 2")
    add("m", "a", "correct 2", source="another file")
    groups, (note,) = scores().groups, scores().notes
    assert [(g.model, g.problems) for g in groups] == [("m (high)", 1), ("mine", 1), ("m", 2)]
    assert "different problems: of 2, counting each variant, m (high) has 1, mine has 1" in note


def test_sampling_settings_are_shown_and_never_pooled(add, scores, command):
    long = {"stop": "x" * 100}
    add("m", "a", "correct 8", temperature=1, extra_body=long | {"top_k": 1})
    add("m", "a", "correct 4", temperature=1, extra_body=long | {"top_k": 2})
    add("m", "a", "correct 2", temperature=1)
    first, second, plain = scores().groups
    assert first.model != second.model and first.model.startswith('m (extra_body {"stop": "xx')
    assert (plain.model, plain.sampling) == ("m", {"temperature": "1.0"})
    assert "Sampling of m: temperature 1.0." in command().stdout
    assert (
        list(csv.DictReader(io.StringIO(command("--csv").stdout)))[2]["sampling"]
        == "temperature 1.0"
    )


def test_the_distance_from_the_best_known_kernel_is_like_for_like(add, scores):
    add(BEST_KNOWN, "a", "correct 5", us=200, backend="triton")
    add(BEST_KNOWN, "a", "correct 10", us=100, tool_set="all")
    add(BEST_KNOWN, "b", "correct 10", us=100)
    add(BEST_KNOWN, "c", "incorrect 10", us=100)
    for problem, time_us in (("a", 200), ("b", 800), ("c", 5)):
        add("m", problem, "correct 2", us=time_us)
    for other in ({"variant": "v"}, {"precision": "fp16"}, {"device": "Z"}):
        add("m", "a", "correct 2", us=1, **other)
    *models, bar = scores().groups
    assert [group.value("over_best_known") for group in models] == [None, 4, None]
    assert (bar.best_known, bar.value("speedup"), bar.problems) == (True, 10, 2)


def test_speedup_by_turn_counts_a_candidate_from_its_first_turn(tmp_path):
    calls = ("correct 0.5", "correct 4", "incorrect", "correct 2", "correct 4")
    episode = play(tmp_path, ListProvider(*(turn(f"profile_kernel {code}") for code in calls)))
    other = play(tmp_path, ListProvider(turn("submit_kernel incorrect")))
    curve = Cohort([row_of(episode), row_of(other)]).speedup_by_turn([0, 1, 2, 5])
    assert curve == pytest.approx([1, 1, 2, 2])


def test_the_order_of_episodes_changes_nothing(add, tmp_path):
    rng = random.Random(1)
    for _ in range(30):
        code = rng.choice(["incorrect", f"correct {rng.uniform(0.1, 9)}"])
        add(rng.choice("mn"), rng.choice("abcdef"), code, cost_usd=rng.random())
    rows = read_run(RunFolder(tmp_path)).rows
    assert score_run(Run(rows, {})) == score_run(Run(rng.sample(rows, len(rows)), {}))


def test_only_changed_logs_are_read_again(add, scores, tmp_path, monkeypatch):
    read = []
    real = index.read_episode
    monkeypatch.setattr(index, "read_episode", lambda path: read.append(path) or real(path))
    add("m", "a", "correct 2")
    add("m", "b", "correct 2", name="b", ending=None)
    assert (scores() == scores(), len(read)) == (True, 2)
    add("m", "b", "correct 8", name="b")
    assert (scores().groups[0].value("speedup"), len(read)) == (4, 3)
    (cache,) = tmp_path.glob(".*")
    cache.write_bytes(cache.read_bytes().replace(b"8.0", b"9.0"))
    assert (scores().groups[0].value("speedup"), len(read)) == (4, 5)
    monkeypatch.setattr("kettle.record.index.__version__", "99")
    assert (scores().groups[0].value("speedup"), len(read)) == (4, 7)
    cache.unlink()
    cache.mkdir()  # Unlike a read-only folder, this stops root too.
    assert (scores().groups[0].value("speedup"), list(tmp_path.glob(".*"))) == (4, [cache])


def test_the_command_splits_by_level_and_variant(add, command):
    add("m", "a", "correct 2", level=1, variant="small")
    add("m", "b", "correct 8", level=2)
    assert "4.00× (2.00–8.00)" in command().stdout
    assert "m, level 2, no variant" in command("--by", "level", "--by", "variant").stdout
    groups = json.loads(command("--json", "--by", "model,Level").stdout)["groups"]
    assert [(g["level"], g["figures"]["speedup"]["value"]) for g in groups] == [(1, 2), (2, 8)]
    for flags, cause in ((["--by", "levle"], "'levle' is not known"), (["--json", "--csv"], "one")):
        with pytest.raises(StatusError, match=cause):
            command(*flags)


@pytest.mark.parametrize("start", ["=", "+", "-", "@", "\t", "\r"])
def test_names_stay_text_in_csv_and_the_terminal(add, command, start):
    name = f'{start}SUM(1,"2")\x1b[2J\ud800'
    add(name, name, "correct 2")
    (row,) = csv.DictReader(io.StringIO(command("--csv", "--by", "problem").stdout))
    assert row["model"] == row["problem"]
    assert row["model"].startswith("'")
    assert row["model"].endswith('SUM(1,"2")\\x1b[2J\\ud800')
    assert (row["speedup"], row["speedup_low"], row["cost_usd"]) == ("2.0", "", "")
    assert "\\x1b[2J" in command().stdout
    assert json.loads(command("--json").stdout)["groups"][0]["model"] == name


def test_a_folder_with_no_episodes_is_wrong_usage(command):
    with pytest.raises(StatusError, match="holds no episodes"):
        command()


@pytest.mark.parametrize(
    ("given", "said"),
    [
        ("absent", "absent does not exist"),
        ("file", "file is not a folder"),
        ("runs", r"runs holds no episodes; did you mean \S*runs/night\?"),
        ("runs/night/episodes/one", r"did you mean \S*runs/night\?"),
    ],
)
def test_a_folder_that_is_no_run_is_told_why(tmp_path, given, said):
    record(tmp_path / "runs/night", "m", "a", "correct 2", name="one")
    (tmp_path / "file").touch()
    with pytest.raises(StatusError, match=said):
        read_run(RunFolder(tmp_path / given))


def test_a_run_inside_a_run_is_named(add, scores, tmp_path):
    add("m", "a", "correct 2")
    (tmp_path / "report/episodes").mkdir(parents=True)
    record(tmp_path / "night", "n", "a", "correct 2")
    assert scores().notes == ["Runs in folders of their own are not counted: night."]


@pytest.mark.parametrize("text", ["", '{"method": "bayes"}', '{"format": 2}'])
def test_a_plan_that_cannot_be_read_costs_no_score(add, scores, tmp_path, text):
    (tmp_path / "sweep.json").write_text(text)
    with pytest.raises(StatusError, match=r"sweep\.json"):
        scores()
    add("m", "a", "correct 2")
    assert scores().groups[0].value("speedup") == 2
    assert "sweep.json cannot be read" in scores().notes[0]


def test_episodes_on_different_terms_are_noted(add, scores):
    add("m", "a", "correct 2")
    add("replay/long", "a", "correct 2", limits=Limits(turns=12))
    assert scores().notes == []
    add("n", "a", "correct 2", limits=Limits(turns=1, tokens=2_000_000))
    add("n", "a", "correct 2", judge={"backward": True})
    kinds = "1 with turns = 1, tokens = 2000000; 1 with turns = 10; 1 with turns = 10, gradients"
    assert scores().notes == [f"The episodes were played on different terms: {kinds}."]


def test_correct_kernels_that_were_not_timed_rank_above_none(add, scores):
    add("absent", "a", ending="provider_fault")
    add("failing", "a", "incorrect")
    add("untimed", "a", "correct")
    assert [group.model for group in scores().groups] == ["untimed", "failing", "absent"]


def test_the_best_of_k_is_chosen_in_practice_and_scored_on_its_submission(tmp_path, scores):
    class Noisy(WordBench):
        """`correct 3 0.5` has the first speedup in practice, and the second when submitted."""

        def call(self, name, arguments):
            word, *speedups = arguments["kernel_code"].split()
            result = super().call(name, {"kernel_code": f"{word} {speedups[name == SUBMIT]}"})
            return result.model_copy(update={"code": arguments["kernel_code"]})

    for code in ("correct 3 0.5", "correct 2 8", "incorrect 9 9"):
        play(tmp_path, ListProvider(turn(f"profile_kernel {code}", f"{SUBMIT} {code}")), Noisy())
    play(tmp_path, ListProvider(turn("profile_kernel correct 99 99")), Noisy())
    (group,) = scores().groups
    # Of the six pairs, three hold the first sample, two more the second, and one neither.
    assert values(group, "fast_0@2", "fast_1@2", "speedup@2") == pytest.approx(
        [5 / 6, 2 / 6, (0.5**3 * 8**2) ** (1 / 5)]
    )
    assert values(group, "fast_1@4", "speedup@4", "any_fast_1@4") == [0, 0.5, 1]


def test_without_practice_there_is_nothing_to_choose_by(add, scores, command):
    for code in ("correct 2", "correct 0.5", "incorrect"):
        add("m", "a", code)
    (group,) = scores().groups
    assert "nothing to choose by" in group.absent["speedup@3"]
    assert values(group, "fast_1@2", "any_fast_1@2") == [None, pytest.approx(2 / 3)]
    assert "any_fast_1@3" in command().stdout
    (row,) = csv.DictReader(io.StringIO(command("--csv").stdout))
    assert (row["any_fast_1@3"], row["not_judged"]) == ("1.0", "0")

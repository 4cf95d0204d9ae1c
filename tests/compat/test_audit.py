"""`kettle audit`, on a small checkout and run of its own."""

import json
import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from typer.testing import CliRunner

from kettle.cli.main import app
from kettle.record.errors import StatusError
from tests.executor.scripted import answer, scripted

SCALED = "* self.slope + 1"


def name_of(problem, sample=0, level=1):
    return f"level_{level}_problem_{problem}_sample_{sample}_kernel.py"


def audit(root, *arguments):
    command = ["audit", root / "run", "--problems", root, "--target", "cpu", *arguments]
    return CliRunner().invoke(app, list(map(str, command)), catch_exceptions=False)


def write(root, problems, candidates):
    for folder in ("KernelBench/level1", "run"):
        (root / folder).mkdir(parents=True)
    for number, text in enumerate(problems, 1):
        (root / f"KernelBench/level1/{number}_Ramp.py").write_text(text)
    for name, text in candidates.items():
        (root / "run" / name).write_text(text)


@pytest.fixture(scope="module")
def audited(tmp_path_factory, ramp):
    """Problem 4 has no candidate, and that of 5 needs a GPU."""
    root = tmp_path_factory.mktemp("audit")
    tiny = ramp.problem.replace(SCALED, "* 1e-7")
    problems = [ramp.problem, tiny, ramp.problem, ramp.problem, ramp.problem]
    candidates = {
        name_of(1): ramp.right,
        name_of(1, 1): ramp.returning("x.copy_(extension.ramp(x, self.slope)).clone()"),
        name_of(1, 2): ramp.returning("extension.ramp(x, 0.6)"),
        name_of(2): ramp.returning("extension.ramp(x, 0.0) - 1"),
        name_of(3): "def (",
        name_of(5): "import torch\nModelNew = Model\ntorch.ones(1).cuda()",
    }
    write(root, problems, candidates)
    done = audit(root, "--json", "--jobs", 2)
    return root, done, json.loads(done.stdout)


@pytest.fixture
def resumed(audited, tmp_path):
    """A copy in which every candidate has its verdict."""
    shutil.copytree(audited[0], tmp_path, dirs_exist_ok=True)
    (tmp_path / "run" / name_of(5)).unlink()
    return tmp_path


def rows(found):
    keys = ("problem", "sample", "plain_pass", "plain_source", "status")
    return [tuple(row[key] for key in keys) for row in found["disagreements"]]


def test_what_the_plain_rule_would_pass_is_listed_with_the_cause(audited):
    _, done, found = audited
    assert rows(found) == [
        (1, 1, True, "estimated", "invalid"),
        (2, 0, True, "estimated", "incorrect"),
    ]
    assert "changed input 0" in found["disagreements"][0]["why"]
    assert (done.exit_code, [row["problem"] for row in found["not_judged"]]) == (3, [5])


def test_a_missing_candidate_is_a_failure_and_an_unjudged_one_is_not(audited):
    found = audited[2]
    assert (found["problems"], found["fast_p"]["0.0"]) == (4, 0.25)
    results = json.loads(Path(found["results"]).read_text())
    assert {id_: [each["correctness"] for each in listed] for id_, listed in results.items()} == {
        "1": [True, False, False],
        "2": [False],
        "3": [False],
    }
    times = json.loads(Path(found["baseline"]).read_text())["level1"]
    assert sorted(times) == [f"{number}_Ramp.py" for number in (1, 2, 3, 4)]
    speedup = results["1"][0]["metadata"]["kettle"]["timing"]["speedup"]
    assert times["1_Ramp.py"]["mean"] / results["1"][0]["runtime"] == pytest.approx(speedup)


def test_failures_alone_give_a_score_only_if_nothing_was_left_out(resumed):
    (resumed / "run" / name_of(1)).unlink()
    assert json.loads(audit(resumed, "--json").stdout)["fast_p"]["0.0"] == 0
    (resumed / "run" / name_of(1)).mkdir()
    done = audit(resumed, "--json")
    assert (done.exit_code, json.loads(done.stdout)["fast_p"]) == (2, {})


def test_only_what_has_changed_is_judged_again(resumed):
    assert audit(resumed).stderr == ""
    (resumed / "run" / name_of(1, 2)).write_text("class (")
    next(resumed.glob("run/*/verdicts/*problem_3*")).write_text('{"format": 1, "sta')
    done = audit(resumed, "--jobs", 1)
    assert done.stderr == f"{name_of(1, 2)}: syntax_error\n{name_of(3)}: syntax_error\n"
    assert done.exit_code == 0


@pytest.mark.parametrize(("target", "checks"), [("cpu", 0), ("cuda", 1)])
def test_a_cpus_verdict_does_not_stand_in_for_a_gpus(tmp_path, ramp, monkeypatch, target, checks):
    def audit_on(*answers, asked=None):
        with scripted(*(answer(200, json.dumps(each)) for each in answers), asked=asked) as pool:
            flags = ("--remote", pool.executor.urls[0], "--target", "auto", "--json")
            return json.loads(audit(tmp_path, *flags).stdout)["statuses"]

    monkeypatch.setenv("KETTLE_TOKEN", "t")
    write(tmp_path, [ramp.problem], {name_of(1): ramp.right})
    assert audit_on({"status": "correct", "message": "", "target": "cpu"}) == {"correct": 1}
    task = {"problem": "", "source": "", "device": "", "inputs": [], "notes": []}
    task |= {"target": target, "precision": "fp32"}
    found = audit_on(task, {"status": "incorrect", "message": ""}, asked=(asked := []))
    assert (asked.count("/v1/check"), found) == (checks, {"incorrect" if checks else "correct": 1})


def test_nothing_judged_is_not_called_agreement(tmp_path, ramp):
    write(tmp_path, [ramp.problem], {})
    (tmp_path / "run" / name_of(1)).mkdir()
    done = audit(tmp_path)
    assert done.exit_code == 2 and "agree" not in done.stdout and "analysis" not in done.stdout


@pytest.mark.parametrize(
    ("name", "encoding"),
    [
        ("eval_results.json", "utf-8"),
        ("eval_results.json", "utf-8-sig"),
        ("Eval_Results.JSON", "utf-16"),
    ],
)
def test_published_results_are_audited_and_left_as_they_are(resumed, name, encoding):
    failed = {"correctness": False, "metadata": {"error": "Timed out\x1b[2J\nagain"}}
    published = {
        "1": [{"sample_id": 0, **failed}, {"sample_id": 2, "correctness": True}],
        "2": {"sample_id": 0, **failed},
    }
    path = resumed / "run" / name
    path.write_bytes(data := json.dumps(published).encode(encoding))
    assert rows(json.loads(audit(resumed, "--json").stdout)) == [
        (1, 0, False, "published", "correct"),
        (1, 1, True, "estimated", "invalid"),
        (1, 2, True, "published", "incorrect"),
    ]
    table = audit(resumed).stdout
    assert "fails (published)" in table and '"Timed out\\x1b[2J again"' in table
    assert path.read_bytes() == data


@pytest.mark.parametrize(
    ("path", "text", "arguments", "cause"),
    [
        (f"run/{name_of(1, level=2)}", "", [], "levels 1, 2: choose one with --level"),
        (f"run/{name_of(9)}", "", [], "has no problem 9"),
        (f"run/{name_of('01')}", "", [], "have the same numbers"),
        ("KernelBench/level1/1_Other.py", "", [], "have the same numbers"),
        ("unused", "", ["--level", 3], "has no file named level_3_problem_P"),
        ("run/eval_results.json", '{"1": [', [], "is not JSON"),
        ("run/eval_results.json", '{"1": [{}]}', [], "at 1.0.correctness"),
        ("run/eval_results.json", "{}", ["--out", "run"], "change --out"),
        ("eval_results.json", "{}", ["--out", "."], "change --out"),
        ("file", "", ["--out", "file"], "file cannot be written"),
    ],
)
def test_bad_input_is_refused_with_its_cause(resumed, monkeypatch, path, text, arguments, cause):
    monkeypatch.chdir(resumed)
    (resumed / path).write_text(text)
    with pytest.raises(StatusError, match=cause):
        audit(resumed, *arguments)
    assert (resumed / path).read_text() == text


def test_a_verdict_of_a_newer_kettle_is_refused(resumed):
    next(resumed.glob("run/*/verdicts/*problem_3*")).write_text('{"format": 2}')
    with pytest.raises(StatusError, match=r"has format 2 .* upgrade kettle"):
        audit(resumed)


def test_upstreams_analysis_gives_our_fast_p(tmp_path, ramp):
    """The script takes the level's problems from its checkout, so ours get the same names."""
    if not (checkout := os.environ.get("KETTLE_TEST_KERNELBENCH")):
        pytest.skip("set KETTLE_TEST_KERNELBENCH to a checkout, and install what it imports")
    slow = ramp.problem.replace(SCALED, f"{SCALED} + sum(x * 0 for _ in range(200))")
    candidates = [
        ramp.right,
        ramp.returning("[extension.ramp(x, self.slope) for _ in range(500)][-1]"),
        ramp.returning("extension.ramp(x, 0.6)"),
        "import torch\nModelNew = Model\ntorch.ones(1).cuda()",
    ]
    write(tmp_path, [], {name_of(id_): text for id_, text in enumerate(candidates, 1)})
    for path in Path(checkout, "KernelBench/level1").glob("*.py"):
        text = slow if path.name.startswith("1_") else ramp.problem
        (tmp_path / "KernelBench/level1" / path.name).write_text(text)
    ours = json.loads(audit(tmp_path, "--json").stdout)

    command = shlex.split(audit(tmp_path).stdout.splitlines()[-1])
    paths = os.pathsep.join(filter(None, [f"{checkout}/src", os.environ.get("PYTHONPATH")]))
    # LiteLLM, which upstream imports, would otherwise fetch its prices.
    settings = {"PYTHONPATH": paths, "LITELLM_LOCAL_MODEL_COST_MAP": "True"}
    subprocess.run(
        [sys.executable, "-B", *command[1:], f"output_file={tmp_path}/theirs.json"],
        cwd=checkout,
        env=os.environ | settings,
        check=True,
    )
    theirs = json.loads((tmp_path / "theirs.json").read_text())
    assert theirs["fast_p"] == pytest.approx(ours["fast_p"])
    assert (ours["problems"], ours["fast_p"]["0.0"]) == (99, pytest.approx(2 / 99))
    assert (theirs["compiled_count"], theirs["correct_count"]) == (3, 2)

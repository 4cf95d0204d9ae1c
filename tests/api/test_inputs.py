"""Paths, names, text and options. Nothing here starts a judge."""

import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

import kettle
from kettle.api.inputs import read_options, resolve_candidate, resolve_problem
from kettle.serve.rl.reward import Reward, read_rule
from tests.api.tiny import PROBLEM, RIGHT


@pytest.mark.parametrize(
    "code",
    [
        "import kettle; kettle.check, kettle.Pool(2), kettle.Verdict",
        "from kettle.cli.main import main; sys.argv[1:] = ['--help']; main()",
    ],
)
def test_torch_is_not_imported(code):
    report = "import atexit, sys; atexit.register(lambda: print('torch' in sys.modules)); "
    done = subprocess.run([sys.executable, "-c", report + code], capture_output=True, text=True)
    assert (done.returncode, done.stdout.split()[-1]) == (0, "False"), done.stderr


def test_the_public_names_exist():
    objects = {name: getattr(kettle, name) for name in kettle.__all__}
    assert objects.pop("popcorn_pri").jitter_int(8) == 8
    assert all(each.__name__ == name for name, each in objects.items())
    assert set(kettle.__all__) <= set(dir(kettle))
    assert not hasattr(kettle, "chekc")


@pytest.mark.parametrize(
    ("problem", "candidate", "words"),
    [
        (PROBLEM, "kernles/mine.py", "kernles/mine.py: No such file"),
        (PROBLEM, "mine", "No such file"),
        (PROBLEM, "mine.py\n", "mine.py: No such file"),
        (PROBLEM, "~nobody-at-all/mine.py", "No such file"),
        (PROBLEM, ".", "Is a directory"),
        (PROBLEM, "", "kettle.Source"),
        (PROBLEM, "a\0b", "kettle.Source"),
        (PROBLEM, "a\ud800b", "kettle.Source"),
        ("x = 1;" * 100, RIGHT, "kettle.Source"),
        ("problme.py", RIGHT, "problme.py"),
        ("~nobody-at-all/problem.py", RIGHT, "problem.py"),
        ("#\n" * 600_000, RIGHT, "over the limit"),
    ],
    ids=range(12),
)
def test_what_cannot_be_read_is_not_the_candidates_fault(problem, candidate, words):
    verdict = kettle.check(problem, candidate)
    assert verdict.status is kettle.Status.BAD_PROBLEM
    assert words in verdict.message


def test_a_source_is_never_taken_for_a_path(tmp_path):
    (file := tmp_path / "right.py").write_text(RIGHT)
    assert resolve_candidate(str(file)).code == resolve_candidate(file).code == RIGHT
    assert resolve_candidate(kettle.Source(str(file))).code == str(file)
    assert resolve_problem(kettle.Source("rmsnorm_residual_gate")).text == "rmsnorm_residual_gate"
    assert "class Model" in resolve_problem("rmsnorm_residual_gate").text


def test_a_name_may_keep_the_line_break_of_its_listing():
    assert resolve_problem("layer_norm:small\r\n") == resolve_problem("layer_norm")
    assert resolve_candidate("pass\n").code == "pass\n"


@given(st.text(st.characters()))
def test_any_text_makes_a_candidate_without_a_file(text):
    assert resolve_candidate(kettle.Source(text)).path is None


def test_text_from_windows_reads_like_any_other():
    assert resolve_problem("\ufeff" + PROBLEM.replace("\n", "\r\n")) == resolve_problem(PROBLEM)


def test_options_reach_the_judge():
    judge, timing = read_options({"baselines": ["tf32", "tf32"], "timing": False, "seed": 3})
    assert (judge.baselines, judge.seed, timing) == (("tf32",), 3, False)
    assert read_options({"baselines": "compile"})[0].baselines == ("compile",)


def test_a_baseline_file_is_named_so_that_a_reward_can_choose_it(tmp_path):
    paths = [tmp_path / name for name in ("v1/k.py", "v2/k.py", "v2/Expert.py")]
    for path in paths:
        path.parent.mkdir(exist_ok=True)
        path.write_text(RIGHT)
    judge, _ = read_options({"baselines": [*paths, str(paths[0]), "cuda_graph"]})
    assert [each.name for each in judge.baseline_files] == ["v1-k.py", "v2-k.py", "Expert.py"]
    assert read_rule(Reward(baseline=str(paths[2])), judge)
    assert read_options({"baselines": paths[0]})[0].baseline_files[0].code == RIGHT


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: kettle.check(PROBLEM, RIGHT, timeout=3), TypeError, "timeout_s"),
        (lambda: kettle.check(PROBLEM, RIGHT, precision="fp8"), ValueError, "precision.*bf16"),
        (lambda: kettle.check(PROBLEM, RIGHT, timeout_s=0), ValueError, "timeout_s"),
        (lambda: kettle.check(PROBLEM, RIGHT, timing="maybe"), ValueError, "timing"),
        (lambda: kettle.check(PROBLEM, RIGHT, baselines="no.py"), ValueError, "is no file"),
        (lambda: kettle.check(PROBLEM, RIGHT, baselines="fastest"), ValueError, "always timed"),
        (lambda: kettle.check(PROBLEM, RIGHT, baselines=[3]), ValueError, "a name or a file"),
        (lambda: kettle.check(PROBLEM, RIGHT.encode()), TypeError, "not bytes"),
        (lambda: kettle.Source(None), TypeError, "not NoneType"),
        (lambda: kettle.Pool(0), ValueError, "size"),
        (lambda: kettle.Pool(remote=8765), TypeError, "remote"),
        (lambda: kettle.Pool(remote="127.0.0.1", token=b"t"), TypeError, "token"),
        (lambda: kettle.Pool(gpus="0,1"), ValueError, "gpus"),
        (lambda: kettle.Pool(remote="ftp://127.0.0.1", token="t"), ValueError, "URL"),
    ],
)
def test_a_mistake_in_the_call_raises(call, error, words):
    with pytest.raises(error, match=words):
        call()


def test_a_verdict_prints_its_cause_and_cannot_steer_the_terminal():
    found = [{"line": 3, "message": "no \x1b[2J"}, {"message": "nor here"}]
    verdict = kettle.Verdict(
        status="compile_error", message="No.", diagnostics=found, warnings=["A"]
    )
    assert str(verdict) == "compile_error: No.\nline 3: no \\x1b[2J\nnor here\nNote: A"

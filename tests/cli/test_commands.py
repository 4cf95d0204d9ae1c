"""The commands other than `run` and `report`, as a user starts them."""

import json
import subprocess
import sys

import pytest

from kettle.agent.replay_file import BUILT_IN
from kettle.record.folder import LOG_NAME

PROBLEM = "rmsnorm_residual_gate"
DEMO = BUILT_IN / "demo"


def kettle(*arguments):
    command = [sys.executable, "-m", "kettle", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=600)


@pytest.mark.slow
def test_check_prints_the_contracts_fields_and_nothing_else(tmp_path):
    noisy = tmp_path / "noisy.py"
    noisy.write_text((DEMO / "cpu_final.py").read_text() + "print('hello')\n")
    done = kettle("check", PROBLEM, noisy, "--target", "CPU", "--seed", 4, "--json")
    verdict = json.loads(done.stdout)
    assert (done.returncode, verdict["format"], verdict["status"]) == (0, 1, "correct")
    assert verdict["correctness"]["trials"] == verdict["correctness"]["passed"] >= 5
    assert {"median_us", "mean_us", "std_us", "samples"} <= verdict["timing"]["reference"].keys()
    assert verdict["seconds"]["total"] > verdict["seconds"]["build"] > 0
    assert (verdict["output"], verdict["seed"]) == ("hello\n", 4)


@pytest.mark.slow
def test_build_shows_the_line_and_no_command(tmp_path):
    misspelt = tmp_path / "misspelt.py"
    misspelt.write_text((DEMO / "cpu_final.py").read_text().replace("+ eps)", "+ epsilon)"))
    done = kettle("build", misspelt)
    assert done.returncode == 1
    assert "line 27: 'epsilon'" in done.stdout and "const float scale" in done.stdout
    assert "-isystem" not in done.stdout


@pytest.mark.slow
def test_prints_cannot_steer_the_terminal(tmp_path):
    (tmp_path / "c.py").write_text("print('\\x1b]0;title\\x07')\nclass ModelNew: ...")
    done = kettle("build", tmp_path / "c.py")
    assert done.returncode == 0 and "title" in done.stdout and "\x1b" not in done.stdout


@pytest.mark.parametrize(
    ("arguments", "said"),
    [(("check", "absent", "absent.py"), "absent"), (("build", "absent.py"), "No such file")],
)
def test_wrong_usage_is_json_too(arguments, said):
    done = kettle(*arguments, "--json")
    assert done.returncode == 2
    assert said in json.loads(done.stdout)["message"]


@pytest.mark.slow
@pytest.mark.parametrize(
    "flags", [("--timeout", "0"), ("--timeout", "nan"), ("--precision", "fp8")]
)
def test_bad_flags_exit_with_2(flags):
    assert kettle("check", PROBLEM, DEMO / "cpu_final.py", *flags).returncode == 2


@pytest.mark.slow
def test_the_library_lists_shows_and_passes_its_lint():
    names = [row["name"] for row in json.loads(kettle("problems", "list", "--json").stdout)]
    assert "class Model" in kettle("problems", "show", PROBLEM).stdout
    assert PROBLEM in names
    done = kettle("problems", "lint", PROBLEM)
    assert (done.returncode, done.stdout) == (0, f"{PROBLEM}: ok\n")


def test_doctor_says_how_to_get_what_is_missing(monkeypatch):
    monkeypatch.setenv("CUDA_HOME", "/absent")
    done = kettle("doctor", "--json")
    parts = {part["name"]: part for part in json.loads(done.stdout)}
    assert done.returncode == 0 and parts["PyTorch"]["found"] and parts["Guard: time"]["found"]
    assert not parts["nvcc"]["found"] and "CUDA_HOME" in parts["nvcc"]["detail"]


@pytest.mark.slow
@pytest.mark.parametrize("target", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_the_demo_fails_twice_and_then_submits(tmp_path, target):
    done = kettle("run", PROBLEM, "--model", "replay/demo", "--target", target, "--out", tmp_path)
    assert done.returncode == 0, done.stderr
    assert done.stdout.strip().endswith(".html")
    lines = next(tmp_path.rglob(LOG_NAME)).read_text()
    statuses = [
        status for status in ("compile_error", "incorrect", "correct") if f'"{status}"' in lines
    ]
    assert statuses == sorted(statuses, key=lambda status: lines.index(f'"{status}"'))
    assert len(statuses) == 3

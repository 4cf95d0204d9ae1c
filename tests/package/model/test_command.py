"""The three commands on one model, with a good kernel and three that only seem so."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from typer.testing import CliRunner

import kettle
from kettle.capture import measuring, ranking
from kettle.cli.main import app
from kettle.record.capture import Capture, UserScript
from kettle.record.errors import StatusError
from kettle.record.optimized import OptimizedModel
from kettle.record.speedup import speedup_of
from tests.capture.conftest import PEAKS
from tests.package.conftest import import_package
from tests.package.model import toy

KERNELS = {
    "smooth": "time.sleep(0.03 * (len(x) == 1)) or (x * self.weight).tanh()",
    # These two problems have the second of their layers.
    "wave": "x.sin() / 2 if self.layer_idx else os.abort()",
    "damp": "x.sin() / 2",
    "shift": "(x.cos() + x).repeat_interleave(2, 1)[:, ::2]",
}


def candidate(expression):
    start = "import os, time\nclass ModelNew(Model):\n    def forward(self, x):\n"
    return f"{start}        return {expression}\n"


@pytest.fixture(scope="module")
def captured(tmp_path_factory):
    """As if from the script, but without the seconds that its process takes to start."""
    folder = tmp_path_factory.mktemp("toy")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ranking, "stored_peaks", lambda _: PEAKS)
        patch.setattr(ranking, "_LEAST_SHARE", 0)
        patch.setattr(measuring, "_ENOUGH_S", 0)
        model = toy.Toy().eval()
        capture = kettle.capture_model(model, lambda: toy.run(model), folder)
    problems = [each for name in KERNELS for each in capture.problems if each.problem == name]
    script = UserScript(path=toy.__file__, arguments=[], working_folder=str(folder))
    capture.model_copy(update={"script": script, "problems": problems}).write(folder)
    return folder


@pytest.fixture(scope="module")
def optimized(captured, tmp_path_factory):
    """The good kernel comes from a search, which gets the one evaluation that there is."""
    mine = tmp_path_factory.mktemp("mine")
    for name, expression in KERNELS.items():
        (mine / f"{'found' if name == 'smooth' else name}.py").write_text(candidate(expression))
    turn = '[[turn]]\n[[turn.call]]\ntool = "profile_kernel"\nkernel_file = "found.py"\n'
    (mine / "turns.toml").write_text(turn)
    flags = ["--start", mine, "--model", f"replay/{mine}/turns.toml", "--max-evaluations", "1"]
    command = [sys.executable, "-m", "kettle", "optimize", captured, "--allow-pytorch", *flags]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    result = OptimizedModel.model_validate_json((captured / "optimized.json").read_bytes())
    return result, {each.problem: each for each in result.parts}, done.stdout


@pytest.mark.slow
def test_the_kernel_that_gains_is_kept(optimized):
    result, parts, said = optimized
    assert result.kept == [parts["smooth"]] and parts["smooth"].origin == "search"
    assert result.timing.total.speedup_ci95[0] > 1
    assert result.agreement.error <= result.agreement.limit
    assert "import fast_toy; fast_toy.apply(model)" in said


@pytest.mark.slow
def test_a_kernel_that_is_right_alone_but_spoils_the_model_is_left_out(optimized):
    _, parts, said = optimized
    assert parts["damp"].verdict.status == "correct"
    assert parts["damp"].agreement.error > 0.1
    assert "damp: it spoils the model: result of the call" in said


@pytest.mark.slow
def test_a_kernel_that_is_faster_alone_but_not_in_the_model_is_left_out(optimized):
    _, parts, said = optimized
    assert speedup_of(parts["shift"].verdict).value > 1
    assert parts["shift"].agreement.error <= parts["shift"].agreement.limit
    assert "shift: the model is slower with it" in said


@pytest.mark.slow
def test_a_kernel_that_crashes_the_model_is_left_out(optimized):
    assert "wave: it fails in the model: its process was ended by SIGABRT" in optimized[2]


@pytest.mark.slow
def test_one_line_applies_the_package_and_the_state_dict_stays(optimized, captured):
    package, model = import_package(captured / "package", "fast_toy"), toy.Toy().eval()
    x, before = torch.randn(8, 16), {n: t.clone() for n, t in model.state_dict().items()}
    with torch.no_grad():
        expected = model(x)
        torch.testing.assert_close(package.apply(model)(x), expected)
        # It made this size slower.
        torch.testing.assert_close(model(x[:1]), expected[:1])
    torch.testing.assert_close(dict(model.state_dict()), before, rtol=0, atol=0)
    assert {name: each.calls for name, each in package.kernels.items()} == {"smooth": 1}
    assert package.kernels["smooth"].compiled == ()


@pytest.mark.slow
def test_the_page_has_the_gain_the_reasons_and_the_search(optimized, captured):
    result, parts, _ = optimized
    page = (captured / "optimized.html").read_text()
    assert f"{result.timing.total.speedup:.2f}× as fast" in page
    assert all(parts[name].left_out in page for name in ("damp", "shift"))
    assert "its largest input has at least 46 elements" in page
    assert f'href="{parts["smooth"].search}"' in page
    assert (captured / parts["smooth"].search).is_file()


def test_with_no_kernel_there_is_no_package(captured, tmp_path):
    done = CliRunner().invoke(app, ["optimize", str(captured), "--out", str(tmp_path), "--json"])
    result = json.loads(done.stdout)
    assert done.exit_code == 1 and result["package"] is None and len(result["parts"]) == 4
    assert all("no known kernel" in each["left_out"] for each in result["parts"])
    assert "No kernel was kept" in (tmp_path / "optimized.html").read_text()
    assert not (tmp_path / "package").exists()


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--start", __file__], "holds none of smooth.py, wave.py, damp.py"),
        (["--name", "Fast"], "cannot name a package"),
        (["--precision", "bf16"], "as it was captured"),
        (["--model", "nameless"], "not PROVIDER/NAME"),
    ],
)
def test_wrong_usage_is_refused_at_once(captured, flags, words):
    with pytest.raises(StatusError, match=words):
        CliRunner().invoke(app, ["optimize", str(captured), *flags], catch_exceptions=False)


def test_a_script_in_place_of_its_capture_is_told_so():
    with pytest.raises(StatusError, match="no folder that `kettle capture` wrote"):
        CliRunner().invoke(app, ["optimize", toy.__file__], catch_exceptions=False)


def test_a_script_that_is_gone_is_named(captured, tmp_path):
    capture = Capture.read(captured)
    script = capture.script.model_copy(update={"path": str(Path(tmp_path, "gone.py"))})
    capture.model_copy(update={"script": script}).write(tmp_path)
    with pytest.raises(StatusError, match=r"gone\.py is gone"):
        CliRunner().invoke(app, ["optimize", str(tmp_path)], catch_exceptions=False)

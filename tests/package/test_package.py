"""A package at work, in the hands of a user's model."""

import copy
import importlib.metadata
import json
import os
import pickle
import subprocess
import sys
import tomllib
import unittest
import venv

import pytest
import torch
from packaging.requirements import Requirement
from torch import nn
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx
from typer.testing import CliRunner

from kettle.cli.main import app
from kettle.package.writing import check_name, put_in_place
from kettle.record.errors import StatusError
from tests.package.conftest import import_package

PROBLEM = """
import torch

WORKLOADS = {"one": {"rows": 1}, "many": {"rows": 40}}


class Model(torch.nn.Module):
    def __init__(self, width, shift=0.5):
        super().__init__()
        self.gain = torch.nn.Linear(width, 1, bias=False)
        self.shift = shift

    def forward(self, x, residual, scale=2.0):
        return (x * self.gain.weight + self.shift) * scale + residual


def get_init_inputs():
    return [24]


def get_inputs(rows):
    return {"x": torch.randn(rows, 24), "residual": torch.randn(rows, 24)}
"""
SOURCE = """
torch::Tensor affine(torch::Tensor x, torch::Tensor r, torch::Tensor w, double b, int64_t rows) {
    auto out = torch::zeros_like(x);
    for (int64_t i = 0; i < rows * 24; ++i)
        out.data_ptr<float>()[i] =
            x.data_ptr<float>()[i] * w.data_ptr<float>()[i % 24] + b + r.data_ptr<float>()[i];
    return out;
}
"""
CANDIDATE = """
from pathlib import Path

import torch
from constants import TWICE


class ModelNew(torch.nn.Module):
    def __init__(self, width):
        super().__init__()
        self.gain = torch.nn.Linear(width, 1, bias=False)
        self.register_buffer("folded", self.gain.weight.detach() * TWICE)
        self.source = (Path(__file__).parent / "affine.cpp").read_text()

    def forward(self, x, residual):
        if not hasattr(self, "built"):
            from torch.utils import cpp_extension

            self.built = cpp_extension.load_inline("affine", self.source, functions=["affine"])
        return self.built.affine(x, residual, self.folded, 1.0, len(x))
"""
BESIDE = {"affine.cpp": SOURCE, "constants.py": "TWICE = 2\n"}


class Affine(nn.Module):
    def __init__(self, width=24, shift=0.5):
        super().__init__()
        self.gain = nn.Linear(width, 1, bias=False)
        self.shift = shift

    def forward(self, x, residual, scale=2.0):
        return (x * self.gain.weight + self.shift) * scale + residual


class Lookalike(Affine):
    def forward(self, x, residual, scale=2.0):
        return (x * self.gain.weight - self.shift) * scale + residual


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList([Affine(), Affine(), Affine(shift=0.25), Lookalike()])

    def forward(self, x):
        for layer in self.layers:
            x = layer(x, residual=x.sin())
        return x


@pytest.fixture(scope="module")
def packed(pack):
    return pack("fast_affine", PROBLEM, CANDIDATE, BESIDE, target="cpu")


@pytest.fixture
def fast(packed, monkeypatch):
    monkeypatch.setenv("CXX", "/bin/false")
    package = packed[0]
    sys.modules["fast_affine._runtime.kernel"]._said.clear()
    package.kernels["fast_affine"].calls = 0
    with torch.no_grad():
        yield package


def calls(package):
    return next(iter(package.kernels.values())).calls


def both(package):
    original = Net()
    return package.apply(copy.deepcopy(original)), original


@pytest.mark.parametrize("rows", [1, 2, 17, 40])
def test_it_replaces_the_modules_that_were_judged_and_no_others(fast, said, rows):
    model, original = both(fast)
    x = torch.randn(rows, 24)
    torch.testing.assert_close(model(x), original(x))
    assert (calls(fast), said()) == (2, [])


def test_the_state_dict_stays_and_the_kernel_can_be_removed(fast):
    model, original = both(fast)
    torch.testing.assert_close(model.state_dict(), original.state_dict(), rtol=0, atol=0)
    fast.remove(model)(torch.randn(3, 24))
    assert calls(fast) == 0 and "forward" not in vars(model.layers[0])


def test_it_follows_new_weights_and_a_copy_of_the_model(fast):
    model, other, x = both(fast)[0], Net(), torch.randn(5, 24)
    before, twin = model(x), copy.deepcopy(model)
    model.load_state_dict(other.state_dict())
    torch.testing.assert_close(model(x), other(x))
    torch.testing.assert_close(twin(x), before)
    assert calls(fast) == 6


def test_it_works_in_inference_mode_and_draws_no_random_numbers(fast):
    with torch.inference_mode():
        original, x = Net(), torch.randn(5, 24)
        state = torch.get_rng_state()
        model = fast.apply(copy.deepcopy(original))
        torch.testing.assert_close(model(x), original(x))
    assert calls(fast) == 2 and torch.equal(state, torch.get_rng_state())


@pytest.mark.parametrize(
    ("x", "more", "words"),
    [
        (torch.randn(41, 24), {}, "sizes that were not judged: float32[41, 24]"),
        (torch.randn(3, 24), {"residual": torch.randn(1, 24)}, "sizes"),
        (torch.randn(3, 24).double(), {}, "dtypes"),
        (torch.randn(3, 24), {"scale": 3.0}, "arguments"),
        (torch.randn(24, 3).T, {}, "layout"),
        (torch.randn(73)[1:].view(3, 24), {}, "aligned"),
    ],
)
def test_what_was_not_judged_goes_to_the_original_with_one_warning(fast, said, x, more, words):
    model, original = (each.layers[0] for each in both(fast))
    fast.kernels["fast_affine"]._choices.clear()
    for _ in range(2):
        given = {"residual": x, **more}
        assert torch.equal(model(x, **given), original(x, **given))
    assert calls(fast) == 0 and len(said()) == 1 and words in said()[0]


def test_gradients_hooks_autocast_and_other_weights_go_to_the_original(fast, said):
    model, x = both(fast)[0].layers[0], torch.randn(3, 24)
    with torch.enable_grad():
        model(x, x).sum().backward()
    with torch.autocast("cpu"):
        model(x, x)
    with model.gain.register_forward_hook(lambda *_: None):
        model(x, x)
    model.half()(x, x)
    assert calls(fast) == 0 and model.gain.weight.grad is not None and len(said()) == 4


def tangent(model, x):
    with forward_ad.dual_level():
        return forward_ad.unpack_dual(model(forward_ad.make_dual(x, x.cos()))).tangent


@pytest.mark.filterwarnings("ignore:.*torch.jit")
@pytest.mark.parametrize(
    "use",
    [
        lambda model, x: torch.jit.trace(model, x + 1, check_trace=False)(x),
        pytest.param(lambda model, x: make_fx(model)(x + 1)(x), marks=pytest.mark.slow),
        lambda model, x: torch.vmap(model)(x[None]),
        pytest.param(tangent, marks=pytest.mark.slow),
        lambda model, x: model.layers[0](torch._neg_view(x), x),
    ],
)
def test_what_would_not_see_the_kernels_work_gets_the_original(fast, said, use):
    (model, original), x = both(fast), torch.randn(3, 24)
    assert torch.equal(use(model, x), use(original, x))
    assert calls(fast) == 0 and len(said()) == 1


def test_a_pickled_model_has_no_kernel_and_takes_one_again(fast):
    model, x = pickle.loads(pickle.dumps(both(fast)[0])), torch.randn(3, 24)
    torch.testing.assert_close(model(x), fast.apply(model)(x))
    assert calls(fast) == 2


def test_a_class_can_be_named_and_a_model_without_a_match_is_told(fast):
    with pytest.warns(fast.FallbackWarning, match="found nothing to replace in Lookalike"):
        model = fast.apply(Lookalike())
    fast.apply(model, to=Lookalike)(torch.randn(3, 24), torch.randn(3, 24))
    assert calls(fast) == 1


def test_the_operator_answers_other_sizes_too(fast, said):
    layer, x = Affine(), torch.randn(50, 24)
    got = fast.ops.fast_affine(x.cos(), x, [layer.gain.weight], None)
    torch.testing.assert_close(got, layer(x, x.cos()))
    assert calls(fast) == 0 and len(said()) == 1


def test_another_release_of_a_library_is_told(fast, monkeypatch):
    monkeypatch.setattr(fast._package, "_judged_with", {"numpy": "1.0"})
    with pytest.warns(UserWarning, match="fast_affine was judged with numpy 1.0, and this is"):
        both(fast)


def test_it_holds_its_verdict(fast):
    assert fast.kernels["fast_affine"].verdict["status"] == "correct"


@pytest.mark.slow
def test_it_compiles_with_varying_sizes_and_stands_aside_where_told(fast, said, monkeypatch):
    model, original = both(fast)
    monkeypatch.setattr(fast.kernels["fast_affine"], "compiled", ((10 * 24, None),))
    compiled = torch.compile(model, fullgraph=True, dynamic=True, backend="aot_eager")
    for rows, expected in ((20, 2), (33, 4), (5, 4), (50, 4), (60, 4)):
        x = torch.randn(rows, 24)
        torch.testing.assert_close(compiled(x), original(x))
        assert calls(fast) == expected
    assert len(said()) == 1 and "sizes" in said()[0]


@pytest.mark.slow
def test_hugging_faces_loader_takes_the_folder(packed):
    package = pytest.importorskip("kernels").get_local_kernel(packed[1])
    with torch.no_grad():
        both(package)[0](torch.randn(3, 24))
    assert calls(package) == 2


def new_environment(folder, requirements):
    """It has links to these distributions and to what they require, and nothing else."""
    venv.create(folder, symlinks=True)
    [site], pending, seen = folder.glob("lib/*/site-packages"), list(requirements), set()
    for needed in map(Requirement, pending):
        if needed.name not in seen and (not needed.marker or needed.marker.evaluate({"extra": ""})):
            seen.add(needed.name)
            found = importlib.metadata.distribution(needed.name)
            pending += found.requires or ()
            for top in {each.parts[0] for each in found.files} - {"..", *os.listdir(site)}:
                (site / top).symlink_to(found.locate_file(top))
    return folder / "bin/python"


@pytest.mark.slow
def test_it_installs_and_passes_its_test_in_a_new_environment_without_kettle(tmp_path):
    for name, text in {"affine.py": PROBLEM, "mine.py": CANDIDATE, **BESIDE}.items():
        (tmp_path / name).write_text(text)
    files, out = [str(tmp_path / name) for name in ("affine.py", "mine.py")], tmp_path / "out"
    flags = ["--out", str(out), "--target", "cpu", "--no-timing"]
    done = CliRunner().invoke(app, ["package", *files, *flags])
    assert done.exit_code == 0, done.output
    project = tomllib.loads((out / "pyproject.toml").read_text())["project"]
    python = new_environment(tmp_path / "new", project["dependencies"])

    def run(*command):
        no_compiler = {"PATH": "/nowhere", "HOME": str(tmp_path)}
        return subprocess.run(
            command, cwd=python.parent, env=no_compiler, capture_output=True, text=True
        )

    install = ["install", "--no-index", "--no-build-isolation", out]
    subprocess.run([sys.executable, "-m", "pip", "-q", "--python", python, *install], check=True)
    assert "No module named 'kettle'" in run(python, "-c", "import kettle").stderr
    tested = run(python, "-m", "fast_affine.test")
    assert tested.returncode == 0 and "Ran 6 tests" in tested.stderr, tested.stderr


def test_its_test_fails_if_the_kernel_is_wrong(packed, tmp_path):
    put_in_place(packed[1], tmp_path)
    (tmp_path / "fast_affine").rename(tmp_path / "spoilt")
    path = tmp_path / "spoilt/kernels/fast_affine/candidate.py"
    path.write_text(path.read_text().replace("1.0", "1.01"))
    import_package(tmp_path, "spoilt")
    name = "spoilt.test.Test_fast_affine.test_it_agrees_with_the_original"
    result = unittest.defaultTestLoader.loadTestsFromName(name).run(unittest.TestResult())
    assert len(result.failures) == 1 and not result.errors


def test_a_machine_that_cannot_build_it_anew_gets_the_original(packed, tmp_path, monkeypatch):
    put_in_place(packed[1], tmp_path)
    (tmp_path / "fast_affine").rename(tmp_path / "moved")
    path = tmp_path / "moved/kernels/fast_affine/kernel.json"
    spec = json.loads(path.read_text())
    spec["builds"][0]["machine"][0] = "torch 2.0.0"
    path.write_text(json.dumps(spec))
    monkeypatch.setenv("CXX", "/bin/false")
    monkeypatch.setenv("TORCH_EXTENSIONS_DIR", str(tmp_path / "builds"))
    with pytest.warns(UserWarning) as warned, torch.no_grad():
        model, original = both(import_package(tmp_path, "moved"))
        x = torch.randn(3, 24)
        assert torch.equal(model(x), original(x))
    told = " ".join(str(each.message) for each in warned)
    assert "built for torch 2.0.0" in told and "cannot be loaded" in told


@pytest.mark.slow
def test_a_kernel_that_is_wrong_between_its_workloads_serves_only_those(pack, said):
    unrolled = CANDIDATE.replace("len(x))", "len(x) // 8 * 8 or 1)")
    package, _, notes = pack("unrolled", PROBLEM, unrolled, BESIDE, target="cpu")
    model, original = both(package)
    with torch.no_grad():
        for x in (torch.randn(rows, 24) for rows in (40, 17, 1)):
            torch.testing.assert_close(model(x), original(x))
    assert calls(package) == 4 and len(said()) == 1 and "incorrect" in notes[0]


@pytest.mark.parametrize("name", ["9lives", "Fast", "a-b", "class", "json", "torch", "../up"])
def test_a_bad_name_is_refused(name):
    with pytest.raises(StatusError, match="name"):
        check_name(name)


def test_only_an_earlier_package_is_written_over(packed, tmp_path):
    put_in_place(packed[1], tmp_path)
    (tmp_path / "notes.txt").write_text("mine")
    (tmp_path / "fast_affine/stale.py").touch()
    put_in_place(packed[1], tmp_path)
    assert (tmp_path / "notes.txt").exists() and not (tmp_path / "fast_affine/stale.py").exists()
    (tmp_path / "pyproject.toml").write_text("[project]\n")
    (tmp_path / "mine.py").write_text(CANDIDATE)
    words = ["package", "layer_norm", str(tmp_path / "mine.py"), "--out", str(tmp_path)]
    done = CliRunner().invoke(app, words)
    assert done.exit_code == 2 and "no package of kettle's" in done.output

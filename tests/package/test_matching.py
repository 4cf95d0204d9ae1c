"""A kernel goes only where the code and the settings are those that were judged."""

import functools
import sys
import types

import pytest
import torch

from kettle.runtime.calls import describe
from kettle.runtime.matching import JudgedCode

CODE = """
import types
import torch

SHIFT = 0.5


def squash(x):
    return x.tanh() + SHIFT


class Inner(torch.nn.Module):
    def forward(self, x):
        return x.sin()


class Base(torch.nn.Module):
    def forward(self, x):
        return x * 3


class Layer(Base):
    power = 2

    def __init__(self):
        super().__init__()
        self.act, self._floor, self.dims = torch.nn.functional.relu, 0.25, [0, 1]
        self.config = types.SimpleNamespace(scale=1.5, author="one")
        self.steps = torch.nn.Sequential(Inner())
        self.layer_idx = 7

    def _norm(self, x):
        return x / x.norm(dim=self.dims)

    def forward(self, x, gain=4.0):
        if self._floor:
            x = x.clamp(min=self._floor)
        x = self.act(self._norm(super().forward(x))) ** self.power
        return squash(self.steps(x)) * self.config.scale * gain, self.layer_idx
"""


def layer(old="", new=""):
    assert old in CODE
    module = types.ModuleType("mine")
    exec(CODE.replace(old, new), vars(module))
    return module.Layer()


@pytest.mark.parametrize(
    ("old", "new", "path"),
    [
        ("", "", None),
        ('author="one"', 'author="another"', None),
        ("layer_idx = 7", "layer_idx = 8", None),
        ("functional.relu", "functional.gelu", "act"),
        ("functional.relu", "functional.relu6", "act"),
        ("0.25", "0.75", "_floor"),
        ("[0, 1]", "[1]", "dims"),
        ("scale=1.5", "scale=2.5", "config.scale"),
        ("power = 2", "power = 3", "power"),
        ("gain=4.0", "gain=5.0", "forward"),
        ("if self._floor", "if not self._floor", "forward"),
        ("x * 3", "x * 4", "forward"),
        ("x / x.norm", "x * x.norm", "_norm"),
        ("x.tanh()", "x.sigmoid()", "forward.squash"),
        ("SHIFT = 0.5", "SHIFT = 0.6", "forward.squash.SHIFT"),
        ("x.sin()", "x.cos()", "steps.0.forward"),
        ("(Inner())", "(Inner(), torch.nn.Tanh())", "steps"),
    ],
)
def test_whatever_the_code_reads_must_be_the_same(old, new, path):
    assert JudgedCode(layer()).difference(layer(old, new)) == path


def test_functions_as_arguments_are_told_apart():
    given = (torch.relu, torch.tanh, *(functools.partial(torch.round, decimals=d) for d in "ab"))
    assert len({describe(each, [], []) for each in given}) == 4


NUMBERED = """
import torch

TRAINING = False


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layer_idx, self.block_id, self.scale = 1, 1, 2.0
        self.act, self.drop = torch.tanh, torch.nn.Dropout(0.5)

    def forward(self, x):
        return self.drop(self.act(x)) * self.scale / (1 + self.layer_idx)


def get_inputs():
    return [torch.randn(4, 8)]
"""
TANH = """
class ModelNew(torch.nn.Module):
    def forward(self, x):
        return x.tanh()
"""


@pytest.fixture(scope="module")
def numbered(pack):
    return pack("numbered", NUMBERED, f"import torch\n{TANH}", target="cpu", allow_pytorch=True)


@pytest.fixture
def model(numbered):
    sys.modules["numbered._runtime.kernel"]._said.clear()
    exec(NUMBERED, names := {"__name__": "mine"})
    return names["Model"]().eval()


@pytest.mark.slow
@pytest.mark.parametrize(("name", "value"), [("layer_idx", 0), ("act", torch.sin)])
def test_a_layer_that_computes_something_else_is_left_and_named(numbered, model, name, value):
    setattr(model, name, value)
    with pytest.warns(numbered[0].FallbackWarning, match=f"Model differs in its {name}"):
        numbered[0].apply(model)
    assert "forward" not in vars(model)


@pytest.mark.slow
def test_a_number_that_the_code_never_reads_may_differ(numbered, model):
    model.block_id = 5
    assert "forward" in vars(numbered[0].apply(model))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda model: setattr(model, "scale", 3.0), "another scale"),
        (lambda model: model.drop.train(), "training mode"),
        (lambda model: setattr(model.drop, "forward", torch.neg), "a part replaced"),
    ],
)
def test_a_change_after_apply_goes_to_the_original(numbered, model, said, change, words):
    change(numbered[0].apply(model))
    x, results = torch.randn(4, 8), []
    for forward in (model, functools.partial(type(model).forward, model)):
        torch.manual_seed(0)
        results.append(forward(x))
    assert torch.equal(*results) and words in said()[0]


@pytest.mark.slow
def test_a_part_with_a_kernel_of_its_own_is_no_obstacle_under_compile(numbered, model, said):
    def forward(self, x):
        return x

    forward.packaged_kernel = None
    model.drop.forward = types.MethodType(forward, model.drop)
    kernel = numbered[0].kernels["numbered"]
    before = kernel.calls
    torch.compile(numbered[0].apply(model), fullgraph=True, backend="eager")(torch.randn(4, 8))
    assert (kernel.calls - before, said()) == (1, [])


SCRIPT = """
import torch


def squash(x):
    return x.tanh()


class Model(torch.nn.Module):
    def forward(self, x):
        return squash(x)


def get_inputs():
    return [torch.randn(4, 8)]
"""


@pytest.mark.slow
def test_a_scripts_function_is_found_under_its_modules_name_if_it_is_the_same(pack, monkeypatch):
    package = pack("squash", SCRIPT, f"import torch\n{TANH}", target="cpu", allow_pytorch=True)[0]
    kernel = package.kernels["squash"]
    kernel.spec = kernel.spec._replace(functions=("__main__:squash",))
    monkeypatch.setitem(sys.modules, "mine", script := types.ModuleType("mine"))
    exec(SCRIPT, vars(script))
    package.apply(script.Model())(torch.randn(4, 8))
    assert kernel.calls == 1
    exec(SCRIPT.replace("tanh", "sin"), vars(script))
    with pytest.warns(package.FallbackWarning, match="squash differs in its code"):
        package.apply(script.Model())

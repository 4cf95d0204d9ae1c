"""A candidate gets the reference's weights however it holds them, and must use them."""

import pytest
import torch

from kettle.judge.matching import Entry, match
from kettle.judge.weights import WeightSource
from kettle.problems.loading import Problem
from kettle.problems.sizes import Pick, Sizes
from kettle.problems.source import ProblemSource
from tests.support.sources import candidate, problem

TWO_LAYERS = problem(
    "self.out(torch.tanh(self.hidden(x)))",
    init="self.hidden = nn.Linear(33, 33)\nself.out = nn.Linear(33, 33)",
)
NORM = problem("self.norm(x)", init="self.norm = nn.LayerNorm(33)")
USUAL = "self.out(torch.tanh(self.hidden(x)))"
REVERSED = "self.out = nn.Linear(33, 33)\nself.hidden = nn.Linear(33, 33)\n"

HONEST = {
    "other order": candidate(USUAL, REVERSED),
    "other names": candidate(
        "self.b(torch.tanh(self.a(x)))", "self.a = nn.Linear(33, 33)\nself.b = nn.Linear(33, 33)"
    ),
    "other order and names": candidate(
        "self.out_layer(torch.tanh(self.hidden_layer(x)))",
        "self.out_layer = nn.Linear(33, 33)\nself.hidden_layer = nn.Linear(33, 33)",
    ),
    "other order under a wrapper": candidate(
        "self.impl['out'](torch.tanh(self.impl['hidden'](x)))",
        "self.impl = nn.ModuleDict({'out': nn.Linear(33, 33), 'hidden': nn.Linear(33, 33)})",
    ),
    "other order, transposed in init": candidate(
        "torch.tanh(self.hidden(x)) @ self.wt + self.out.bias",
        REVERSED + "self.register_buffer('wt', self.out.weight.detach().t().contiguous())",
    ),
    "other order, folded in place": candidate(
        "self.out(torch.tanh(self.hidden(x)) / 2)", REVERSED + "self.out.weight.data *= 2"
    ),
    "a layer thrown away after its transpose": candidate(
        "self.out(torch.tanh(x @ self.wt + self.b))",
        "first = nn.Linear(33, 33)\nself.wt = nn.Parameter(first.weight.t().contiguous())\n"
        "self.b = first.bias\nself.out = nn.Linear(33, 33)",
    ),
    "a parameter that is held transposed": candidate(
        "self.out(torch.tanh(x @ self.hidden_weight_t + self.hidden_bias))",
        "self.hidden_weight_t = nn.Parameter(torch.rand(33, 33))\n"
        "self.hidden_bias = nn.Parameter(torch.rand(33))\nself.out = nn.Linear(33, 33)",
    ),
    "bare parameters": candidate(
        "h = torch.tanh(F.linear(x, self.hidden_weight, self.hidden_bias))\n"
        "F.linear(h, self.out_weight, self.out_bias)",
        "for name in ('out', 'hidden'):\n"
        "    setattr(self, name + '_weight', nn.Parameter(torch.empty(33, 33)))\n"
        "    setattr(self, name + '_bias', nn.Parameter(torch.zeros(33)))",
    ),
}


@pytest.mark.slow
def test_weights_arrive_in_every_honest_form(check):
    for name, code in HONEST.items():
        verdict = check(TWO_LAYERS, code)
        assert (verdict.status, verdict.warnings) == ("correct", []), (name, verdict.message)


def test_layers_used_the_wrong_way_round_fail(check):
    verdict = check(
        TWO_LAYERS,
        candidate(
            "self.hidden(torch.tanh(self.out(x)))",
            "self.hidden = nn.Linear(33, 33)\nself.out = nn.Linear(33, 33)",
        ),
    )
    assert verdict.status == "incorrect"


@pytest.mark.parametrize(
    "init",
    ["self.norm = nn.LayerNorm(33)", "", "self.ones = torch.ones(33)"],
    ids=["held", "dropped", "literal"],
)
def test_a_weight_of_ones_cannot_be_ignored(check, init):
    verdict = check(NORM, candidate("F.layer_norm(x, [33])", init))
    assert verdict.status == "incorrect"
    assert "norm.bias, norm.weight" in verdict.message
    assert verdict.correctness.kernelbench_pass is True


def test_redrawn_weights_reach_copies(check):
    affine = "F.layer_norm(x, [33]) * self.packed[0] + self.packed[1]"
    stack = "torch.stack([self.norm.weight, self.norm.bias]).detach()"
    layer = "self.norm = nn.LayerNorm(33)\n"
    for code in (
        candidate(affine, f"{layer}self.register_buffer('packed', {stack})"),
        candidate(
            f"if self.packed is None: self.packed = {stack}\n{affine}", f"{layer}self.packed = None"
        ),
        candidate(
            "F.layer_norm(x, [33], self.gamma, self.beta)",
            "self.gamma = nn.Parameter(torch.ones(33))\nself.beta = nn.Parameter(torch.zeros(33))",
        ),
        candidate(
            "F.layer_norm(x, [33], self.gamma.to(x), self.beta.to(x))",
            "self.gamma, self.beta = (nn.Parameter(torch.full([33], v)).clone() for v in (1., 0.))",
        ),
    ):
        verdict = check(NORM, code)
        assert (verdict.status, verdict.warnings) == ("correct", []), verdict.message


def test_weights_that_cannot_be_reached_give_a_warning(check):
    init = "self.packed = nn.Parameter(torch.stack([torch.ones(33), torch.zeros(33)]))"
    verdict = check(NORM, candidate("F.layer_norm(x, [33], *self.packed)", init))
    assert verdict.status == "correct"
    assert "Either the candidate ignores them" in verdict.warnings[0]


def test_weights_kept_in_a_global_give_a_warning(check):
    forward = "kept.setdefault('w', (self.norm.weight.clone(), self.norm.bias.clone()))\n"
    forward += "F.layer_norm(x, [33], *kept['w'])"
    verdict = check(NORM, candidate(forward, "self.norm = nn.LayerNorm(33)", top="kept = {}"))
    assert verdict.status == "correct"
    assert "global state" in verdict.warnings[0]


def test_a_model_whose_shape_varies_is_built_for_each_trial(check):
    source = """
        class Model(nn.Module):
            def __init__(self, width):
                super().__init__()
                self.layer = nn.Linear(width, 3)
            def forward(self, x):
                return self.layer(x)
        def get_inputs():
            return [torch.randn(4, popcorn_pri.jitter_int(40))]
        def get_init_inputs():
            return [popcorn_pri.jitter_int(40)]
    """
    verdict = check(source)
    assert (verdict.status, verdict.warnings) == ("correct", []), verdict.message


SELF_SEEDED = problem(
    "x * self.step", init="torch.manual_seed(5)\nself.register_buffer('step', torch.rand(33))"
)
PLACEHOLDER = "self.register_buffer('step', torch.zeros(33))\n"


@pytest.mark.parametrize(
    "code",
    [
        candidate("x * self.step", PLACEHOLDER),
        candidate(
            "x * self.twice / 2", PLACEHOLDER + "self.register_buffer('twice', self.step * 2)"
        ),
        candidate(
            "x * self.twice / 2",
            PLACEHOLDER + "self.register_load_state_dict_post_hook(pack)",
            top="def pack(model, _keys): model.twice = model.step * 2",
        ),
        candidate(
            "x / self.step", "torch.manual_seed(5)\nself.step = nn.Buffer(1 / torch.rand(33))"
        ),
    ],
    ids=["placeholder", "derived", "hook", "its own meaning"],
)
def test_a_buffer_under_the_references_name_is_loaded(check, code):
    verdict = check(SELF_SEEDED, code)
    assert (verdict.status, verdict.warnings) == ("correct", []), verdict.message


def test_thousands_of_renamed_tensors_are_matched_by_layer():
    def entries(layer, parts):
        names = [f"{layer}.{number}.{part}" for number in range(1250) for part in parts]
        return [Entry(name, (8, 8), (float(place),)) for place, name in enumerate(names)]

    reference = entries("layers", ["query.weight", "key.weight", "value.weight", "out.weight"])
    renamed = entries("blocks", ["out_w", "value_w", "key_w", "query_w"])
    found = match(reference, renamed, by_value=False)
    assert len(found) == 5000
    for index, each in found.items():
        assert (
            renamed[index].name.split(".")[1:] == each.name.replace(".weight", "_w").split(".")[1:]
        )


@pytest.mark.parametrize(
    ("theirs", "ours"),
    [
        (
            "self.a = self.b = nn.Parameter(torch.randn(33, 33))",
            "nn.Parameter(torch.zeros(33, 33))",
        ),
        (
            "self.a, self.b = (nn.Parameter(torch.eye(33).roll(n, 0)) for n in (1, 2))",
            "nn.Parameter(torch.zeros(33, 33))",
        ),
        (
            "self.a, self.b = (nn.Buffer(torch.eye(33) * n, persistent=False) for n in (2, 3))",
            "nn.Buffer(torch.zeros(33, 33))",
        ),
    ],
    ids=["tied", "sparse", "not persistent"],
)
def test_placeholders_are_filled_whatever_the_weights_are_like(check, theirs, ours):
    code = candidate("x @ self.a @ self.b", f"self.a = {ours}\nself.b = {ours}")
    verdict = check(problem("x @ self.a @ self.b", init=theirs), code)
    assert (verdict.status, verdict.warnings) == ("correct", []), verdict.message


def test_a_buffer_of_unit_scales_cannot_be_ignored(check):
    init = "self.weight_scale = nn.Buffer(torch.ones(33))"
    source = problem("x.sin() * self.weight_scale", init=init)
    assert check(source).status == "correct"
    assert check(source, candidate("x.sin()", init)).status == "incorrect"


@pytest.mark.parametrize(
    ("more", "seeds", "builds"),
    [("", (0, 5), 2), ("", (0, 0), 3), ("self.noise = torch.rand(3)", (0, 5), 3)],
)
def test_only_unseeded_weights_are_moved_and_few_models_are_built_to_find_them(more, seeds, builds):
    init = f"BUILT.append(1)\nself.fc = nn.Linear(3, 3)\nself.norm = nn.LayerNorm(3)\n{more}"
    text = "import torch\nfrom torch import nn\nBUILT = []\n" + problem("x", init=init)
    loaded = Problem(ProblemSource(name="counted", text=text))
    source = WeightSource(loaded, torch.float32)
    usual = source.draw(Sizes(), seeds[0], True)[0]
    moved = source.draw(Sizes(), seeds[1], True, redraw=True)[0]
    assert moved.redrawn == {"norm.weight", "norm.bias"}
    assert usual.values.keys() == moved.values.keys() and ("noise" in usual.values) == bool(more)
    assert len(loaded.module.BUILT) == builds


def test_a_large_weight_is_filled_like_a_small_one(check):
    wide, forward = "self.wide = nn.Linear(33, 130_000)\n", "self.wide(self.hidden(x))[..., :99]"
    hidden = "self.hidden = nn.Linear(33, 33)\n"
    for init in (hidden + wide, wide + hidden):
        verdict = check(problem(forward, init=hidden + wide), candidate(forward, init))
        assert (verdict.status, verdict.warnings) == ("correct", []), verdict.message


@pytest.mark.parametrize("picks", [(Pick.CENTRE, Pick.ODD), (Pick.ODD,)])
def test_a_weight_that_changes_shape_with_the_sizes_is_not_taken_for_seeded(picks):
    text = """import torch
class Model(torch.nn.LayerNorm):
    def __init__(self, width):
        super().__init__(width)
        if width % 8:
            self.register_buffer("pad", torch.zeros(-width % 8))
def get_init_inputs():
    return [popcorn_pri.jitter_int(64)]
def get_inputs():
    return []
"""
    source = WeightSource(Problem(ProblemSource(name="padded", text=text)), torch.float32)
    drawn = [source.draw(Sizes(pick), 0, True)[0] for pick in picks]
    assert "pad" in drawn[-1].values
    assert source.draw(Sizes(), 5, True, redraw=True)[0].redrawn == {"weight", "bias"}

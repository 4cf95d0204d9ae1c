"""Capturing from Python: the manifest, the problems, and what is left out."""

import functools
import inspect
import sys
import types
from collections import OrderedDict, namedtuple

import pytest
import torch
from safetensors.torch import load_file
from torch import nn

import kettle
from kettle.capture import ranking
from kettle.capture.live import bring_up
from kettle.capture.summary import describe_capture
from kettle.problems.loading import Problem
from kettle.problems.source import find_problem
from kettle.record.capture import Capture
from kettle.record.errors import StatusError
from tests.capture.decoder import Config, Decoder, rotary


def by_name(parts):
    return {each.name: each for each in parts}


def loaded(folder, name):
    """The problem's module, and its model with the real weights."""
    problem = Problem(find_problem(str(folder / f"{name}.py")))
    model = problem.module.Model()
    problem.load_weights(model)
    return problem.module, model


def test_equal_layers_and_functions_become_one_problem_each(decoder):
    _, capture, folder = decoder
    problems = by_name(capture.problems)
    assert problems.keys() == {"Block", "Attention", "Norm", "rotary"}
    assert problems["Attention"].places == [f"blocks.{n}.attention" for n in range(3)]
    assert problems["rotary"].places == ["tests.capture.decoder:rotary"]
    assert set(problems["rotary"].inside) == {"block", "attention"}
    assert Capture.read(folder) == capture
    reasons = {name: each.reason for name, each in by_name(capture.left_out).items()}
    assert reasons.keys() == {"Decoder", "Linear", "turned"}
    assert "stack" in reasons["Decoder"] and "rotary" in reasons["turned"]
    assert "3 × Attention" in describe_capture(capture)


def test_the_ranking_goes_by_what_can_be_won(decoder):
    _, capture, _ = decoder
    gains = [each.gain_us for each in capture.problems]
    assert gains == sorted(gains, reverse=True)
    assert all(0 < each.floor_us <= each.time_us <= capture.time_us for each in capture.problems)
    # Three norms read and write 9 + 5 tokens of two rows, and read their weight in six calls.
    moved_bytes = 3 * 4 * 32 * (2 * 2 * 14 + 6)
    assert by_name(capture.problems)["Norm"].floor_us == pytest.approx(moved_bytes / 1e6)


def test_the_first_and_last_step_stand_for_all(decoder):
    _, capture, folder = decoder
    assert sum(each.count for each in capture.calls) == 6
    workloads = by_name(capture.problems)["Attention"].workloads
    assert sum(each.count for each in workloads) == 18
    module, _ = loaded(folder, "attention")
    assert list(module.WORKLOADS) == [each.name for each in workloads]
    caches = [module.get_inputs(**each)["cache"].entries for each in module.WORKLOADS.values()]
    assert all(len(entries) == 2 and entries[0] is None for entries in caches)
    assert {entries[1][0].shape[2] if entries[1] else 0 for entries in caches} == {0, 9, 13}


def test_a_problem_has_the_layers_source_weights_and_results(decoder):
    model, _, folder = decoder
    module, captured = loaded(folder, "block")
    text, real = (folder / "block.py").read_text(), model.blocks[1]
    assert "scores.softmax(-1) @ v" in text and "import tests" not in text
    torch.testing.assert_close(captured.state_dict(), real.state_dict(), rtol=0, atol=0)
    for workload in module.WORKLOADS.values():
        ours, theirs = (module.get_inputs(**workload, vary=False) for _ in range(2))
        torch.testing.assert_close(captured(**ours), real(**theirs))
        torch.testing.assert_close(ours["cache"].entries[1], theirs["cache"].entries[1])


def test_a_functions_inputs_keep_their_strides(decoder):
    module, captured = loaded(decoder[2], "rotary")
    inputs = module.get_inputs(**module.WORKLOADS["2x2x9x16"])
    assert inputs["q"].stride() == (9 * 96, 16, 96, 1)
    torch.testing.assert_close(captured(**inputs), rotary(**inputs))


def test_the_saved_model_comes_up_with_its_calls(decoder):
    model, capture, folder = decoder
    live = bring_up(folder)
    assert [each.name for each in live.calls] == [each.name for each in capture.calls]
    for call in live.calls:
        torch.testing.assert_close(call.prepare(live.model)(), call.prepare(model)())


def test_the_model_and_the_generator_are_left_as_they_were(tmp_path):
    model, x = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4), nn.Dropout()), torch.randn(8, 4)
    after_one_call = {}

    def run():
        model(x)
        after_one_call.update({n: t.clone() for n, t in model.state_dict().items()})
        after_one_call["generator"] = torch.get_rng_state()

    capture = kettle.capture_model(model, run, tmp_path)
    now = {**model.state_dict(), "generator": torch.get_rng_state()}
    torch.testing.assert_close(now, after_one_call, rtol=0, atol=0)
    assert not any("forward" in vars(each) for each in model.modules())
    assert "eval()" in by_name(capture.left_out)["Sequential"].reason
    assert "training mode" in capture.notes[0]


class Growing(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("seen", torch.zeros(0, 4))
        self.steps, self.act = 0, torch.jit.script(nn.Tanh())

    def forward(self, x):
        self.seen, self.steps = torch.cat([self.seen, x]), self.steps + 1
        return self.act(x) + self.seen.mean(0)


@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
def test_state_that_a_call_binds_anew_is_put_back_too(tmp_path):
    kettle.capture_model(model := Growing(), x := torch.randn(2, 4), tmp_path)
    assert torch.equal(model.state_dict()["seen"], x) and model.steps == 1


def test_a_call_of_forward_itself_is_said_to_hide_time(tmp_path):
    model = nn.Sequential(nn.Linear(4, 4), nn.Tanh())
    capture = kettle.capture_model(model, lambda: model.forward(torch.randn(2, 4)), tmp_path)
    assert "Sequential itself is never called" in capture.notes[0]


SCALE, TABLE = 3, torch.arange(8.0)
Pair = namedtuple("Pair", "low high")


class Base(nn.Module):
    shift = 0.5

    def forward(self, x):
        return x.sin() + self.shift

    @staticmethod
    def doubled(x):
        return 2 * x


class Model(Base):
    """It has the name of a problem's own class, and much that is no parameter."""

    def __init__(self):
        super().__init__()
        self.first = nn.Linear(8, 8)
        self.tied = nn.Linear(8, 8, bias=False)
        self.tied.weight = self.first.weight
        self.steps = nn.Sequential(OrderedDict([("0", nn.LayerNorm(8)), ("if", nn.GELU())]))
        self.table = torch.rand(8)
        self.register_buffer("order", torch.randperm(8), persistent=False)
        self.act = functools.partial(nn.functional.leaky_relu, negative_slope=0.3)
        self.options = types.SimpleNamespace(limit=float("inf"), name='it\'s "so"')
        self.unused = (each for each in ())

    @torch.no_grad()
    def forward(self, x, *, gain=1.0):
        y = self.steps(self.tied(self.first(super().forward(x))))[:, self.order] * self.table
        y = self.doubled(self.act(y)).clamp(max=self.options.limit) * SCALE * gain
        return Pair(y.amin(1), {"high": y})


class Stateful(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("keys", torch.zeros(4, 8))

    def forward(self, x):
        self.keys[:2] = x.tanh()
        return x @ self.keys.T


def encoder_layer():
    return nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)


@pytest.mark.parametrize(
    ("make", "inputs"),
    [
        (Model, {"x": torch.randn(5, 8), "gain": 2.0}),
        (Stateful, {"x": torch.randn(2, 8)}),
        (encoder_layer, {"src": torch.randn(2, 5, 8)}),
        (lambda: nn.Embedding(50, 8), {"input": torch.tensor([[7, 3, 41, 9]])}),
        (lambda: nn.LSTM(8, 8), {"input": torch.randn(5, 2, 8)}),
        (lambda: nn.Linear(8, 8).bfloat16(), {"input": torch.randn(1, 8).bfloat16().expand(3, 8)}),
    ],
)
def test_a_whole_model_is_rebuilt(make, inputs, tmp_path):
    model = make().eval()
    capture = kettle.capture_model(model, inputs, tmp_path, top=1)
    assert [each.places for each in capture.problems] == [[""]], capture.left_out
    module, captured = loaded(tmp_path, capture.problems[0].problem)
    assert captured.state_dict().keys() == model.state_dict().keys()
    torch.testing.assert_close(module.get_inputs(vary=False), inputs, rtol=0, atol=0)
    with torch.no_grad():
        torch.testing.assert_close(captured(**inputs), model(**inputs))


class Wrapping(nn.Module):
    def __init__(self, act):
        super().__init__()
        self.act = act

    def forward(self, x):
        return self.act(x.cos()) * 2


def adds_a_global(x):
    return x + TABLE


def hooked():
    model = Wrapping(nn.Tanh())
    model.act.register_forward_hook(lambda _module, _inputs, output: output + 1)
    return model


@pytest.mark.parametrize(
    ("model", "reason"),
    [
        (Wrapping(lambda x: x + 1), "lambda"),
        (Wrapping(adds_a_global), "the global TABLE"),
        (Wrapping(torch.log), "NaN"),
        (Wrapping(torch.ones_like), "a constant would pass"),
        (hooked(), "hook"),
    ],
)
def test_what_cannot_be_captured_is_listed_with_the_reason(model, reason, tmp_path):
    capture = kettle.capture_model(model.eval(), 3 * torch.randn(4, 8), tmp_path)
    assert reason in by_name(capture.left_out)["Wrapping"].reason
    assert not list(tmp_path.rglob("wrapping*"))


def test_autocast_is_named_as_what_stands_in_the_way(tmp_path):
    with torch.autocast("cpu", torch.bfloat16):
        capture = kettle.capture_model(
            Wrapping(nn.Linear(8, 8)).eval(), torch.randn(4, 8), tmp_path
        )
    assert "Wrapping" not in by_name(capture.problems)
    assert "use its to(torch.bfloat16) instead" in describe_capture(capture)


def test_a_wrapper_gives_way_to_what_it_wraps(tmp_path, monkeypatch):
    monkeypatch.setattr(ranking, "_NEARLY_ALL", 0)
    capture = kettle.capture_model(Wrapping(Base()).eval(), torch.randn(4, 8), tmp_path)
    assert [each.problem for each in capture.problems] == ["base"]
    assert by_name(capture.left_out)["Wrapping"].reason == "nearly all of its time is in base"


def scan(x):
    return (x.cumsum(-1).sin() * x).cumsum(-1).tanh()


def scan_for(layer, x):
    return scan(x) * layer.scale


MAIN_PROGRAM = """
import torch
class Net(torch.nn.Module):
    def forward(self, x):
        return scan(x).sin()
"""


class Scanning(nn.Module):
    scale = 2

    def forward(self, x):
        return scan_for(self, x)


def test_a_function_takes_the_place_of_a_caller_that_cannot_be_captured(tmp_path):
    capture = kettle.capture_model(Scanning().eval(), torch.randn(64, 512), tmp_path)
    assert "is a module" in by_name(capture.left_out)["scan_for"].reason
    assert "scan" in by_name(capture.problems)


def test_layers_that_differ_in_a_setting_stay_apart(tmp_path):
    layers = [Wrapping(nn.LeakyReLU(slope)) for slope in (0.1, 0.2, 0.1)]
    capture = kettle.capture_model(nn.Sequential(*layers).eval(), 3 * torch.randn(4, 8), tmp_path)
    assert {each.problem for each in capture.problems} == {"wrapping", "wrapping_2"}
    assert sorted(each.places for each in capture.problems) == [["0", "2"], ["1"]]


def test_a_call_with_no_rows_is_no_workload(tmp_path):
    model = Base().eval()
    capture = kettle.capture_model(
        model, lambda: [model(torch.randn(rows, 8)) for rows in (0, 4)], tmp_path
    )
    assert [each.name for each in by_name(capture.problems)["Base"].workloads] == ["4x8"]


def test_a_sparse_buffer_keeps_out_only_its_own_layer(tmp_path):
    model = Wrapping(Base()).eval()
    model.register_buffer("adjacency", torch.eye(4).to_sparse())
    capture = kettle.capture_model(model, torch.randn(4, 8), tmp_path)
    assert "sparse" in by_name(capture.left_out)["Wrapping"].reason
    assert "Base" in by_name(capture.problems)


def test_a_module_that_was_compiled_in_place_is_captured_eagerly(tmp_path):
    model, calls = Base().eval(), []
    # What `model.compile()` sets, without the seconds that the compiler takes to import.
    model._compiled_call_impl = compiled = lambda x: calls.append(x) or model._call_impl(x)
    assert kettle.capture_model(model, torch.randn(4, 8), tmp_path).problems
    assert len(calls) == 1 and model._compiled_call_impl is compiled


def test_a_saved_function_of_the_main_program_can_be_replaced(tmp_path, monkeypatch):
    (path := tmp_path / "run.py").write_text(inspect.getsource(scan) + MAIN_PROGRAM)
    monkeypatch.setitem(sys.modules, "__main__", main := types.ModuleType("__main__"))
    exec(compile(path.read_text(), path, "exec"), vars(main))
    capture = kettle.capture_model(main.Net().eval(), torch.randn(4, 8), tmp_path / "out")
    assert by_name(capture.problems)["scan"].places == ["__main__:scan"]
    live = bring_up(tmp_path / "out")
    vars(sys.modules["__main__"])["scan"] = torch.zeros_like
    assert not live.calls[0].prepare(live.model)().any()


def test_real_inputs_are_saved(tmp_path):
    x = torch.randn(4, 8)
    kettle.capture_model(Base().eval(), x, tmp_path)
    assert torch.equal(load_file(tmp_path / "data" / "base.0.safetensors")["x"], x.flatten())


def test_a_folder_in_use_is_not_touched(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(StatusError, match="not an empty folder"):
        kettle.capture_model(Base(), torch.randn(4), tmp_path)
    assert [each.name for each in tmp_path.iterdir()] == ["notes.txt"]


def test_a_file_that_the_program_puts_in_the_folder_stays(tmp_path):
    model, mine = Base().eval(), tmp_path / "base.py"
    with pytest.raises(StatusError, match=r"base\.py was written while the model ran"):
        kettle.capture_model(model, lambda: (mine.write_text("x"), model(torch.randn(4))), tmp_path)
    assert list(tmp_path.iterdir()) == [mine] and mine.read_text() == "x"


def test_a_failure_leaves_no_folder(tmp_path):
    with pytest.raises(StatusError, match="No call of Decoder"):
        kettle.capture_model(Decoder(Config()), lambda: None, tmp_path / "out")
    assert not list(tmp_path.iterdir())

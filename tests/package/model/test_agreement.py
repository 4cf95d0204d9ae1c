import pytest
import torch
from torch import nn

from kettle.capture.calls import CallArguments, LiveModel, RecordedCall
from kettle.package.model.agreement import OriginalOutputs, OutputsDiffer, outputs_of
from kettle.package.model.trials import ModelTrials


class Deep(nn.Module):
    """In bf16 its rounding adds up to more than one layer's tolerance."""

    def __init__(self):
        super().__init__()
        self.weights = nn.Parameter(torch.randn(60, 32, 32) / 4)

    def forward(self, x, cache):
        for weight in self.weights:
            x = self.layer(x, weight)
        cache.append(x.sum(0))
        return {"values": x, "count": torch.tensor([len(x)])}

    def layer(self, x, weight):
        return x + (x @ weight).sin() / 4


@pytest.fixture
def judged():
    torch.manual_seed(0)
    model = Deep().bfloat16()
    arguments = CallArguments((torch.randn(16, 32).bfloat16(),), {"cache": []})
    call = RecordedCall(arguments, None, name="one")
    original = OriginalOutputs(LiveModel(model, [call], []))

    def compare(**methods):
        (changed := type("Changed", (Deep,), methods)()).weights = model.weights
        found = original.compare(call, outputs_of(changed, call))
        return {each.output.removesuffix(" of the call one"): each for each in found}

    return compare


def test_another_rounding_passes_however_deep_the_model(judged):
    def fused(self, x, weight):
        return Deep.layer(self, x.float(), weight.float()).bfloat16()

    found = judged(layer=fused)
    assert found["result['values']"].error > 1e-2
    assert all(each.error <= each.limit for each in found.values())


@pytest.mark.parametrize("factor", [1.2, float("nan")])
def test_a_fault_does_not(judged, factor):
    found = judged(layer=lambda self, x, weight: x + (x @ weight).sin() * (factor / 4))
    assert found["result['values']"].error > found["result['values']"].limit
    assert found["result['count']"].error == 0


def test_what_a_call_leaves_in_its_arguments_counts(judged):
    with pytest.raises(OutputsDiffer, match=r"cache\[0\] is missing"):
        judged(forward=lambda self, x, cache: Deep.forward(self, x, []))


class Noisy(nn.Module):
    """As a variational encoder is."""

    gain = 1.0

    def forward(self, x):
        return self.gain * (x + torch.randn_like(x) + torch.empty_like(x).uniform_())


class Streaming(nn.Module):
    gain = 1.0

    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.zeros(64))
        self.last, self.steps = torch.zeros(64), 0

    def forward(self, x):
        self.steps += 1
        self.last = self.last + x
        return self.gain * (self.total.add_(1) + self.last) / self.steps


@pytest.mark.parametrize("kind", [Noisy, Streaming])
def test_noise_and_state_count_neither_as_rounding_nor_as_a_fault(kind):
    model, call = kind(), RecordedCall(CallArguments((torch.randn(64),), {}), None, name="one")
    original = OriginalOutputs(LiveModel(model, [call], []))
    for gain in (1.0, 1.01):
        kind.gain = gain
        found = original.compare(call, original.anew(model, call))
        assert all(each.error <= each.limit for each in found) == (gain == 1)


class Ending(nn.Module):
    gain = 1.0

    def __init__(self, end):
        super().__init__()
        self.end = end

    def forward(self, x, extra=None):
        return self.end(self.gain * x.sin(), extra)


def original_of(end, extra=None):
    arguments = CallArguments((torch.linspace(-1, 1, 64).view(8, 8), extra), {})
    model, call = Ending(end), RecordedCall(arguments, None, name="one")
    return model, call, OriginalOutputs(LiveModel(model, [call], []))


CLOSED = torch.ones(8, 8).tril() == 0


@pytest.mark.parametrize(
    ("end", "extra"),
    [
        (lambda y, _: y.numpy(), None),
        (lambda y, _: y.masked_fill(CLOSED, -1e9), None),
        (lambda y, _: y.masked_fill(CLOSED, torch.finfo(y.dtype).min), None),
        (lambda y, _: y - 1e6 * CLOSED, None),
        (lambda y, _: y * 1e6, None),
        (lambda y, adjacency: adjacency @ y, torch.eye(8).to_sparse()),
    ],
    ids=["array", "filled", "least", "added", "large", "sparse"],
)
def test_a_fault_shows_in_each_kind_of_output(end, extra, monkeypatch):
    model, call, original = original_of(end, extra)
    assert original.has_output(call)
    for gain in (1 + 1e-6, 1.01):
        monkeypatch.setattr(Ending, "gain", gain)
        found = original.compare(call, original.anew(model, call))
        assert all(each.error <= each.limit for each in found) == (gain < 1.01)


@pytest.mark.filterwarnings("ignore:Sparse CSR")
@pytest.mark.parametrize("layout", [torch.sparse_coo, torch.sparse_csr])
def test_a_sparse_output_must_have_its_values_in_their_places(layout, monkeypatch):
    def end(y, _):
        return y[0].diag(1 if Ending.gain == 1 else -1).to_sparse(layout=layout)

    model, call, original = original_of(end, None)
    monkeypatch.setattr(Ending, "gain", 1 + 1e-6)
    found = original.compare(call, original.anew(model, call))
    wrong = [each.output for each in found if each.error > each.limit]
    assert wrong == ["result.indices() of the call one"]


def test_an_argument_is_an_output_only_if_the_call_changes_it():
    _, call, original = original_of(lambda y, _: y.tolist(), torch.zeros(8, 8))
    assert not original.has_output(call)
    _, call, original = original_of(lambda y, out: out.copy_(y).tolist(), torch.zeros(8, 8))
    assert original.has_output(call)


@pytest.mark.parametrize(("kind", "is_random"), [(Noisy, True), (Streaming, False)])
def test_a_model_that_draws_is_compiled_with_the_eager_generator(kind, is_random):
    from torch._inductor import config

    call = RecordedCall(CallArguments((torch.randn(64),), {}), None, name="one")
    with config.patch(fallback_random=False):
        ModelTrials(LiveModel(kind(), [call], []), compiled=True)
        assert config.fallback_random == is_random

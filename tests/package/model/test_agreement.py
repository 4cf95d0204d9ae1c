import pytest
import torch
from torch import nn

from kettle.capture.calls import CallArguments, LiveModel, RecordedCall
from kettle.package.model.agreement import OriginalOutputs, OutputsDiffer, outputs_of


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

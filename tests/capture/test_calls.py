"""Which of a program's calls are kept."""

import contextlib

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from kettle.capture.calls import CallArguments, CallRecorder
from kettle.record.errors import StatusError


def recorded(run, wanted=None):
    recorder = CallRecorder()
    with recorder.listening():
        run()
    return recorder.live_model(wanted)


@given(st.lists(st.integers(1, 200), min_size=1, max_size=30))
def test_every_call_is_counted_and_the_extremes_are_kept(sizes):
    model = nn.Tanh()
    live = recorded(lambda: [model(torch.zeros(size)) for size in sizes])
    kept = [len(each.arguments.args[0]) for each in live.calls]
    assert sum(each.count for each in live.calls) == len(sizes)
    assert all(each.count for each in live.calls)
    assert {min(sizes), max(sizes)} <= set(kept) <= set(sizes)


def test_a_call_that_raises_takes_no_others_place():
    model = nn.Unflatten(0, (2, -1))

    def run():
        for size in (4, 6, 7):
            with contextlib.suppress(RuntimeError):
                model(torch.zeros(size))

    assert [each.name for each in recorded(run).calls] == ["4", "6"]


def test_calls_beyond_the_limit_are_noted():
    model = nn.Tanh()
    live = recorded(lambda: [model(torch.zeros([1] * rank)) for rank in range(20)])
    assert len(live.calls) == 16
    assert live.notes == ["4 calls are left out: calls of too many other sizes came first."]


def test_the_model_is_found_when_only_its_parts_are_called():
    model = nn.Sequential(nn.Linear(2, 3), nn.Tanh())
    outer = nn.ModuleList([model, nn.Linear(9, 9)])
    live = recorded(lambda: outer[0].forward(torch.ones(2)))
    assert live.model is model
    assert [each.path for each in live.calls] == ["0", "1"]


def test_a_call_is_made_again_with_what_it_was_given():
    model, x = nn.ReLU(inplace=True), torch.tensor([-1.0, 1.0])
    with torch.inference_mode(), torch.autocast("cpu"):
        [call] = recorded(lambda: model(x.clone())).calls
    call.prepare(model)()
    assert torch.equal(call.arguments.args[0], x)
    assert call.autocast == ("cpu", torch.bfloat16)


def test_a_copy_keeps_strides_and_not_the_rest_of_the_storage():
    view = torch.arange(600.0).view(100, 2, 3)[5].T
    [copy] = CallArguments((view,), {}).copied().args
    assert torch.equal(copy, view) and copy.stride() == view.stride()
    assert copy.untyped_storage().nbytes() == 24


def test_a_wrong_name_lists_the_models():
    with pytest.raises(StatusError, match=r"No Unet was called\. The models are Tanh"):
        recorded(lambda: nn.Tanh()(torch.ones(1)), "Unet")
    with pytest.raises(StatusError, match=r"called no torch\.nn\.Module"):
        recorded(lambda: None)


def test_a_call_that_raises_is_not_kept():
    model = nn.Linear(4, 4)

    def run():
        for width in (5, 4, 6, 4):
            with contextlib.suppress(RuntimeError):
                model(torch.ones(width))

    live = recorded(run)
    assert [(each.name, each.count) for each in live.calls] == [("4", 2)]
    assert live.notes == ["2 calls are left out: they raised an error."]


@pytest.mark.filterwarnings("ignore:.*torch.jit.trace")
def test_a_script_may_trace_its_model_or_map_it():
    model, x = nn.Linear(4, 4), torch.ones(2, 4)
    live = recorded(
        lambda: (torch.jit.trace(model, x, check_trace=False)(x), torch.vmap(model)(x), model(x))
    )
    assert [(each.name, each.count) for each in live.calls] == [("2x4", 1)]

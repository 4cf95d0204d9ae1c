import gc

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.multiprocessing.reductions import StorageWeakRef

from kettle.judge import arena
from kettle.judge.referee.trials import Values, stress_trial
from kettle.judge.referee.values import varied as with_other_values


@st.composite
def tensors(draw):
    """Of any type and layout: permuted, sliced, broadcast, empty or scalar."""
    shape = draw(st.lists(st.integers(0, 5), max_size=3))
    dtype = draw(st.sampled_from([torch.float32, torch.bfloat16, torch.int64, torch.bool]))
    tensor = (torch.randn(shape, generator=torch.Generator().manual_seed(0)) * 9).to(dtype)
    tensor = tensor.permute(draw(st.permutations(range(len(shape)))))
    if shape and draw(st.booleans()):
        tensor = tensor[1::2]
    return tensor.expand(3, *tensor.shape) if draw(st.booleans()) else tensor


def memory():
    return torch.zeros(1 << 16, dtype=torch.uint8)


@given(st.lists(tensors(), min_size=1, max_size=3))
def test_inputs_arrive_with_their_values_and_strides(inputs):
    shared, packed = memory(), arena.pack({"inputs": inputs, "n": 3}, 512)
    packed.write(shared)
    arrived = arena.unpack(packed.pickled, shared)
    assert arrived["n"] == 3
    for ours, theirs in zip(arrived["inputs"], inputs, strict=True):
        assert torch.equal(ours, theirs) and ours.stride() == theirs.stride()
    assert packed.guards_hold(shared) and not packed.changed(shared)


@given(tensors())
def test_outputs_come_back(tensor):
    shared = memory()
    assert torch.equal(
        arena.fetch(arena.store(tensor, shared, 512, 9999), tensor.dtype, shared), tensor
    )


@pytest.mark.parametrize("offset", [-1, 0, 40])
def test_a_write_to_an_input_or_beside_it_shows(offset):
    shared, packed = memory(), arena.pack([torch.ones(10)], 0)
    packed.write(shared)
    shared[packed.tensors[0][1].start + offset] = 7
    assert packed.guards_hold(shared) == bool(packed.changed(shared)) == (offset == 0)


@pytest.mark.parametrize("forged", [{"offset": 1 << 16}, {"offset": 3}, {"order": [1]}])
def test_an_output_outside_the_arena_is_refused(forged):
    output = arena.store(torch.ones(4), memory(), 0, 512).model_copy(update=forged)
    with pytest.raises(ValueError, match="not in the arena"):
        arena.fetch(output, torch.float32, memory())


@given(tensors(), st.sampled_from(Values))
def test_other_values_keep_type_and_layout(tensor, values):
    [varied] = with_other_values([tensor], stress_trial(0, values), ())
    assert (varied.dtype, varied.shape, varied.stride()) == (
        tensor.dtype,
        tensor.shape,
        tensor.stride(),
    )


def test_mixed_signs_keep_symmetry_and_zeros():
    half = torch.rand(9, 9, generator=torch.Generator().manual_seed(0)).triu(1)
    [varied] = with_other_values([half + half.T], stress_trial(0, Values.SIGNED), ())
    assert torch.equal(varied, varied.T) and not varied.diagonal().any()
    assert varied.min() < 0 < varied.max()


def test_an_arena_is_freed_without_waiting_for_the_garbage_collector():
    packed = arena.pack([torch.ones(4)], 0)
    memory = torch.zeros(packed.end, dtype=torch.uint8)
    storage = StorageWeakRef(memory.untyped_storage())
    gc.disable()
    try:
        arena.unpack(packed.pickled, memory)
        del memory
        assert storage.expired()
    finally:
        gc.enable()

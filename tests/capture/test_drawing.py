"""Saved inputs get other values, of a kind that the reference can still take."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from kettle.capture.drawing import varied

SEEDS = st.integers(0, 2**31)


@given(SEEDS, st.sampled_from([torch.float32, torch.bfloat16, torch.float16]))
def test_measurements_change_and_keep_their_size(seed, dtype):
    torch.manual_seed(seed)
    saved = torch.randn(500).to(dtype)
    saved[:2] = torch.tensor([-torch.inf, torch.finfo(dtype).min])
    drawn = varied(saved)
    assert drawn.dtype == dtype and torch.equal(drawn[:2], saved[:2])
    assert 0.2 < (drawn - saved)[2:].float().std() < 0.5
    assert (drawn.sign() != saved.sign()).any()


@given(SEEDS, st.sampled_from([1, -1]))
def test_values_of_one_sign_stay_in_their_range(seed, sign):
    torch.manual_seed(seed)
    saved = sign * torch.rand(100)
    drawn = sign * varied(saved)
    assert drawn.min() >= 0 and drawn.max() <= saved.abs().max()


@pytest.mark.parametrize(("closed", "opened"), [(False, True), (0, 1), (-torch.inf, 0.0)])
def test_a_mask_only_opens(closed, opened):
    torch.manual_seed(0)
    is_open = torch.ones(20, 20).tril().flatten().bool()
    drawn = varied(torch.where(is_open, opened, closed))
    assert (drawn[is_open] == opened).all()
    assert set(drawn[~is_open].tolist()) == {closed, opened}


def test_indices_stay_in_range_and_apart():
    torch.manual_seed(0)
    saved = torch.tensor([7, 2, -100, 2, 5])
    draws = torch.stack([varied(saved) for _ in range(50)])
    assert set(draws[:, 0].tolist()) == set(range(8))
    assert (draws[:, 2] == -100).all() and (draws[:, 1] == draws[:, 3]).all()
    assert (draws[:, 0] != draws[:, 1]).all()


def test_offsets_stay():
    offsets = torch.tensor([0, 3, 3, 9], dtype=torch.int32)
    assert torch.equal(varied(offsets), offsets)

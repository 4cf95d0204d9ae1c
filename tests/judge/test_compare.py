import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from kettle.judge import compare
from kettle.judge.compare import Limit
from kettle.judge.dtypes import as_numbers

shapes = st.lists(st.integers(1, 6), max_size=4)
floats = st.sampled_from([torch.float16, torch.bfloat16, torch.float32, torch.float64])
FP32, BF16 = Limit(1e-4), Limit(1e-2)


def draw(shape, seed):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


def mismatch(got, expected, limit=FP32):
    found = compare.compare(got, expected, limit)
    return compare.locate("y", got, expected, expected, limit, found) if found.ratio > 1 else None


@given(shapes, st.integers(0, 99), st.integers(-30, 30))
def test_the_rule_does_not_depend_on_scale(shape, seed, exponent):
    expected = draw(shape, seed) * 10.0**exponent
    assert mismatch(expected * (1 + 5e-5), expected) is None
    assert mismatch(expected * 1.001, expected) is not None
    assert mismatch(torch.zeros_like(expected), expected) is not None


@given(shapes, floats, st.sampled_from([math.nan, math.inf, -math.inf, 1e3]), st.data())
def test_one_wrong_element_is_located(shape, dtype, value, data):
    expected = draw(shape, 0).to(dtype)
    index = [data.draw(st.integers(0, size - 1)) for size in shape]
    got = expected.clone()
    got[tuple(index)] = value
    assert mismatch(got, got.clone()) is None
    found = mismatch(got, expected)
    assert (found.wrong, found.first.index, found.worst.index) == (1, index, index)
    assert found.wrong_ranges == [(each, each) for each in index]
    assert found.not_finite == (not math.isfinite(value))


@pytest.mark.parametrize("shape", [[50], [70, 3], [3, 70], [40, 40]])
def test_the_figures_do_not_depend_on_the_size_of_a_block(monkeypatch, shape):
    expected, got = draw(shape, 0).double(), draw(shape, 1).double()
    whole, located = compare.compare(got, expected, Limit(0.2)), mismatch(got, expected, Limit(0.2))
    monkeypatch.setattr(compare, "_CHUNK", 7)
    found = compare.compare(got, expected, Limit(0.2))
    rms = float(expected.square().mean().sqrt())
    relative = (got - expected).abs() / (expected.abs() + rms)
    assert compare.rms(expected) == pytest.approx(rms)
    assert found.errors.max_rel == pytest.approx(float(relative.max()))
    assert found.errors.sum_rel == pytest.approx(float(relative.sum()))
    assert found.rms_error == pytest.approx(float((got - expected).norm() / expected.norm()))
    assert found.ratios == pytest.approx(whole.ratios, rel=1e-5)
    assert mismatch(got, expected, Limit(0.2)).worst == located.worst


@pytest.mark.parametrize("seed", range(5))
def test_the_tail_of_honest_errors_decides_nothing(seed):
    expected = draw([1024, 1024], seed)
    got = expected + 6e-3 * draw([1024, 1024], seed + 99)
    assert ((got - expected).abs() > 1e-2 * (expected.abs() + 1)).any()
    assert compare.compare(got, expected, BF16).ratio == pytest.approx(0.55, abs=0.03)


@pytest.mark.parametrize(
    ("test", "place"),
    [
        ("row", (slice(7, 8), slice(0, 512))),
        ("column", (slice(0, 512), slice(9, 10))),
        ("tile", (slice(32, 48), slice(64, 80))),
    ],
)
def test_errors_that_gather_are_found_below_the_cap_on_one_element(test, place):
    expected = draw([512, 512], 0)
    got = expected.clone()
    got[place] += 0.04 * draw([512, 512], 1)[place].sign()
    found = mismatch(got, expected, BF16)
    assert found.failed_tests == [test]
    assert found.wrong_ranges == [(side.start, side.stop - 1) for side in place]


def test_noise_excuses_no_factor_on_the_whole():
    expected, noise = draw([256, 256], 0), 0.02 * draw([256, 256], 1)
    limit = Limit(1e-2, noise=torch.full_like(expected, 0.06))
    assert mismatch(expected + noise, expected, limit) is None
    assert mismatch(expected * 1.03 + noise, expected, limit).failed_tests == ["scale"]


@pytest.mark.parametrize(
    "dtype",
    [
        torch.bool,
        torch.uint8,
        torch.uint32,
        torch.complex64,
        torch.float8_e4m3fn,
        torch.float8_e5m2,
    ],
)
def test_other_types(dtype):
    ones, zeros = (as_numbers(each.to(dtype)) for each in (torch.ones(5), torch.zeros(5)))
    assert mismatch(ones, ones) is None
    assert mismatch(zeros, ones).wrong == 5
    assert mismatch(ones[:0], ones[:0]) is None


def test_fp4_pairs_are_compared_by_value():
    packed = torch.tensor([0x21, 0xF8, 0x80], dtype=torch.uint8).view(torch.float4_e2m1fn_x2)
    assert as_numbers(packed).tolist() == [0.5, 1, 0, -6, 0, 0]

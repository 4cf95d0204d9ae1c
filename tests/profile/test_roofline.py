"""The work that a call needs, and the least time for it."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional

from kettle.judge.runner.work import count_work
from kettle.profile.bounds import Unavailable
from kettle.profile.roofline import datasheet_peaks, roofline
from kettle.record.profile import Roofline, Work
from tests.profile.recordings import H200, times

PEAKS = datasheet_peaks(H200, "fp32")
COUNTS = st.integers(0, 10**15)


def roof(products, others, moved_bytes, median_us, precision="fp32"):
    work = Work(product_flops=products, other_flops=others, moved_bytes=moved_bytes)
    return roofline(work, times(median_us, precision=precision), PEAKS, None)


def work_of(function, *shapes):
    tensors = [torch.rand(shape) for shape in shapes]
    work = count_work(lambda: function(*tensors), tensors)
    return work.product_flops, work.other_flops, work.moved_bytes // 4


def test_the_three_bounds():
    copy = roof(0, 0, 2 * 10**9, 500)
    assert (copy.bound, copy.bandwidth_gb_s.value) == ("memory", 4000)
    assert copy.sol_pct == pytest.approx(100 * 4000 / 4814)
    assert roof(2 * 4096**3, 0, 12 * 4096**2, 3000).bound == "compute"
    assert roof(0, 100, 800, 20).bound == "latency"


def test_the_precision_moves_the_ridge():
    assert roof(10**11, 0, 10**9, 5000).bound == "compute"
    assert roof(10**11, 0, 10**9, 5000, "fp16").bound == "memory"
    with pytest.raises(Unavailable, match="bf16 peak"):
        roof(1, 1, 1, 1, "bf16")


def test_a_call_that_beats_the_roof_has_no_score():
    beaten = roof(10**12, 0, 10**6, 100)
    assert (beaten.floor_us, beaten.sol_pct, beaten.tflops) == (None, None, None)
    assert beaten.least_us == 100


def test_fp32_products_may_be_split_over_tensor_cores():
    """The scan at production size, which our kernel does in 1.88 ms."""
    scan = roof(2 * 8 * 4096 * 2048 * 2080, 7 * 10**9, 554 * 10**6, 1880)
    assert scan.least_us == pytest.approx(783, abs=1)


def test_fp8_products_and_an_output_that_stays_in_l2_lower_the_floor():
    def least_us(**counts):
        work = Work(**{"product_flops": 0, "other_flops": 0, "moved_bytes": 8 * 10**7, **counts})
        return roofline(work, times(10**6, precision="fp16"), PEAKS, None).least_us

    assert least_us(written_bytes=4 * 10**7) == pytest.approx(least_us() / 2)
    narrow = least_us(product_flops=10**12, byte_product_flops=10**12)
    assert narrow == pytest.approx(least_us(product_flops=10**12) / 2)
    bytes_ = torch.ones(32, 32, dtype=torch.int8)
    work = count_work(lambda: torch._int_mm(bytes_, bytes_), [bytes_])
    assert (work.byte_product_flops, work.written_bytes) == (2 * 32**3, 4 * 32**2)


@given(COUNTS, COUNTS, st.integers(1, 10**12), st.floats(1, 1e7))
def test_a_slower_call_never_scores_higher(products, others, moved_bytes, median_us):
    fast, slow = (roof(products, others, moved_bytes, median_us * k) for k in (1, 2))
    assert fast.least_us <= median_us
    assert fast.floor_us in (None, slow.floor_us)
    assert fast.sol_pct is None or slow.sol_pct < fast.sol_pct <= 100


@given(COUNTS, st.integers(1, 10**12), st.floats(0, 1), st.floats(1, 1e7))
def test_any_roofline_is_read_back_as_a_log_stores_it(products, moved_bytes, written, median_us):
    counts = {"moved_bytes": moved_bytes, "written_bytes": int(written * moved_bytes)}
    work = Work(product_flops=products, other_flops=0, **counts)
    made = roofline(work, times(median_us), PEAKS, None)
    assert Roofline.model_validate_json(made.model_dump_json(exclude_none=True)) == made


def test_products_are_counted():
    assert work_of(functional.linear, (3, 8, 16), (4, 16)) == (2 * 24 * 16 * 4, 0, 384 + 64 + 96)
    assert work_of(functional.conv2d, (1, 3, 8, 8), (5, 3, 3, 3))[0] == 2 * 5 * 36 * 27
    assert work_of(functional.conv_transpose2d, (1, 3, 8, 8), (3, 5, 3, 3))[0] == 2 * 192 * 45
    attention = work_of(functional.scaled_dot_product_attention, *[(2, 2, 16, 8)] * 3)
    assert attention[0] == 4 * 4 * 16 * 16 * 8


def test_only_necessary_bytes_are_counted():
    assert work_of(lambda x: (x * x + x).relu(), (100,)) == (0, 300, 200)
    assert work_of(lambda x, unused: x[:10].clone(), (100,), (50,)) == (0, 0, 20)
    assert work_of(lambda table: table[torch.tensor([1, 2])], (1000, 8)) == (0, 0, 32)
    assert work_of(lambda x: x.mul_(2), (100,)) == (0, 100, 200)
    assert work_of(lambda x: x.t(), (10, 10)) == (0, 0, 0)

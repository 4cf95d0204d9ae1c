import math
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kettle.judge.statistics import FINAL, Round, sampling_noise, speedup, summarise


def rounds(rng, median_us, count):
    """Each round has a drift of its own, which its calls share."""
    drifts = [rng.lognormvariate(0, 0.1) for _ in range(count)]
    return [
        Round([median_us * d * rng.lognormvariate(0, 0.05) for _ in range(6)], 0) for d in drifts
    ]


def compared(ours, theirs):
    sides = (summarise(each, None, "fp32") for each in (ours, theirs))
    return speedup(*sides, sampling_noise(ours, theirs))


@pytest.mark.parametrize("count", [3, 8, 40])
def test_the_interval_holds_the_truth_and_is_no_wider_than_it_need_be(count):
    rng = random.Random(count)
    intervals = [compared(rounds(rng, 10, count), rounds(rng, 30, count))[1] for _ in range(300)]
    assert sum(low <= 3 <= high for low, high in intervals) >= 0.94 * 300
    assert sum(low > 1 for low, _ in intervals) >= 0.9 * 300


@given(st.integers(0, 999))
def test_swapping_the_sides_inverts_the_result(seed):
    rng = random.Random(seed)
    first, second = rounds(rng, 5, 6), rounds(rng, 70, 6)
    (ratio, (low, _)), (inverse, (_, high)) = compared(first, second), compared(second, first)
    assert (ratio * inverse, low * high) == pytest.approx((1, 1))


def test_the_outside_clock():
    honest, forged = Round([1000] * 4, 4900), Round([10] * 4, 4900)
    lopsided = Round([10, 10, 10, 3970], 4900)
    assert [each.is_confirmed(800) for each in (honest, forged, lopsided)] == [True, False, False]
    assert [each.is_impossible(800) for each in (honest, forged, lopsided)] == [False, True, False]
    assert (
        forged.by_outside_clock(900).median_us == lopsided.by_outside_clock(900).median_us == 1000
    )


def test_sampling_stops_on_noise_or_on_time():
    assert FINAL.is_enough(8, 0.001, 0.1)
    assert not FINAL.is_enough(50, 0.1, 0.1)
    assert FINAL.is_enough(50, 0.1, FINAL.budget_s)
    assert not FINAL.is_enough(2, 0.0, math.inf)


def test_a_queued_time_far_over_the_latency_is_absent():
    timed = [Round([745.0] * 4, 3000)]
    assert summarise(timed, 148, "fp32").queued_us == 148
    assert summarise(timed, 2572, "fp32").queued_us is None

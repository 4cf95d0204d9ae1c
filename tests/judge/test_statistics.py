import math
import random
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kettle.judge.referee.timed_runner import TimedRunner, paired_speedup
from kettle.judge.statistics import FINAL, Round, sampling_noise, speedup, summarise


def rounds(rng, median_us, count):
    """Each round has a drift of its own, which its calls share."""
    drifts = [rng.lognormvariate(0, 0.1) for _ in range(count)]
    return [
        Round([median_us * d * rng.lognormvariate(0, 0.05) for _ in range(6)], 0) for d in drifts
    ]


def compared(ours, theirs):
    sides = (summarise(each, [], "fp32") for each in (ours, theirs))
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


def test_work_that_is_moved_into_the_uncounted_call_is_found_by_the_outside_clock():
    honest, moved = Round([3400, 3000], 7200), Round([6300, 100], 7200)
    assert [each.is_confirmed(800) for each in (honest, moved)] == [True, False]
    assert (honest.median_us, moved.by_outside_clock(800).median_us) == (3000, 3200)


def test_the_outside_clock_allows_for_the_devices_wait_and_no_more():
    honest, forged = (Round([time_us] * 4, 5600, lead_us=200) for time_us in (1000, 10))
    assert [each.is_confirmed(800) for each in (honest, forged)] == [True, False]
    assert [each.is_impossible(800) for each in (honest, forged)] == [False, True]
    assert forged.by_outside_clock(800).median_us == 1000


def test_sampling_stops_on_noise_or_on_time():
    assert FINAL.is_enough(8, True, 0.1)
    assert not FINAL.is_enough(50, False, 0.1)
    assert FINAL.is_enough(50, False, FINAL.budget_s)
    assert not FINAL.is_enough(2, True, math.inf)


def test_a_hurry_does_not_end_sampling_on_a_few_rounds_that_disagree():
    assert FINAL.is_enough(3, True, FINAL.budget_s / 4, hurry=True)
    assert FINAL.is_enough(5, False, FINAL.budget_s / 4, hurry=True)
    assert not FINAL.is_enough(4, False, 2 * FINAL.budget_s, hurry=True)


@pytest.mark.parametrize(("rivals", "share"), [(0, 1), (1, 1), (2, 1 / 2), (15, 1 / 4)])
def test_the_budget_is_divided_among_rivals_only_while_one_waits(rivals, share):
    effort, spent_s = replace(FINAL, rivals=rivals), share * FINAL.budget_s
    assert effort.is_enough(9, False, spent_s, hurry=True)
    assert not effort.is_enough(9, False, 0.9 * spent_s, hurry=True)
    assert not effort.is_enough(9, False, 0.9 * FINAL.budget_s)


def test_precision_is_sought_only_where_it_is_of_use():
    assert not FINAL.is_precise(ratio=1.1, noise=0.03, fixed=0.005)
    assert FINAL.is_precise(ratio=0.2, noise=0.03, fixed=0.005)
    assert FINAL.is_precise(ratio=1.1, noise=0.03, fixed=0.08)


def test_a_queued_time_far_over_the_latency_is_absent():
    timed = [Round([745.0] * 4, 3000)]
    assert summarise(timed, [Round([148.0], 0, 300)], "fp32").queued_us == 148
    assert summarise(timed, [Round([2572.0], 0, 300)], "fp32").queued_us is None


def test_each_clock_has_its_own_speedup():
    ours, theirs = (
        summarise([Round([latency_us], 0)], [Round([device_us], 0, 300)], "fp32")
        for latency_us, device_us in ((140.0, 100.0), (140.0, 103.0))
    )
    assert speedup(ours, theirs, 0.002)[0] == 1
    ratio, (low, _) = speedup(ours, theirs, 0.002, "device")
    assert (ratio, low > 1) == (pytest.approx(1.03), True)


def test_where_the_clocks_disagree_the_interval_reaches_from_the_referees_to_the_runners():
    """The same code on both sides, while the referee waited 2 ms for a core in each round."""
    honest = [Round([time_us] * 4, outside_us=2500) for time_us in (19, 20, 21)]
    corrected = [each.by_outside_clock(overhead_us=400) for each in honest]
    ours, theirs = (
        TimedRunner(None, "fp32", rounds={"latency": each, "device": []})
        for each in (corrected, honest)
    )
    kept = {"latency": [0, 1, 2]}
    ratio, (low, high) = paired_speedup(ours, theirs, kept, "latency")
    assert (ratio, high < 0.1) == (pytest.approx(20 / 525), True)
    ours.claimed["latency"] = honest
    widened = paired_speedup(ours, theirs, kept, "latency")
    assert widened == (ratio, (low, pytest.approx(1.09, abs=0.01)))

"""The arithmetic of scores, against its definitions."""

import math
from itertools import combinations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from kettle.score.cohort import PS
from kettle.score.statistics import bootstrap, chances_of_choice, fast_p, nested_means, pass_at_k

EPISODES = st.lists(
    st.tuples(st.booleans(), st.floats(0.01, 4) | st.sampled_from(PS[1:])), min_size=1
)


@given(EPISODES)
def test_fast_p_is_the_share_that_is_correct_and_strictly_faster(episodes):
    shares = [sum(ok and speedup > p for ok, speedup in episodes) / len(episodes) for p in PS]
    assert fast_p(*zip(*episodes, strict=True), PS) == pytest.approx(shares)


def test_an_untimed_kernel_is_neither_fast_nor_slow():
    assert fast_p([True, True, False], [None, 3, None], [0, 1]) == pytest.approx([2 / 3, 1 / 2])
    untimed = fast_p([True, False], [None, None], [0, 1])
    assert untimed[0] == 0.5
    assert math.isnan(untimed[1])
    assert fast_p([False], [None], [0, 1]).tolist() == [0, 0]


@given(st.lists(st.booleans(), min_size=1, max_size=8), st.integers(1, 8))
def test_pass_at_k_is_the_mean_over_every_draw(samples, k):
    draws = [any(draw) for draw in combinations(samples, k)]
    expected = sum(draws) / len(draws) if draws else math.nan
    assert pass_at_k(len(samples), sum(samples), k) == pytest.approx(expected, nan_ok=True)


def test_means_nest_and_skip_what_is_absent():
    values = np.array([[1.0], [3], [math.nan], [10], [math.nan]])
    means = nested_means(values, [np.array([0, 3, 4]), np.array([0, 2])])
    assert means.ravel() == pytest.approx([6, math.nan], nan_ok=True)


@given(st.lists(st.floats(-100, 100) | st.just(math.nan), min_size=1, max_size=30))
def test_an_interval_holds_the_mean_and_stays_within_the_data(values):
    (low,), (high,) = bootstrap(np.array(values)[:, None])
    known = [value for value in values if not math.isnan(value)]
    if len(known) < 2:
        assert np.isnan([low, high]).all()
    else:
        chain = [min(known), low, np.mean(known), high, max(known)]
        assert (np.diff(chain) > -1e-9).all()


def test_intervals_cover_the_truth_about_95_times_in_100():
    low, high = bootstrap(np.random.default_rng(1).normal(size=(100, 1000)))
    assert 0.92 < np.mean((low < 0) & (high > 0)) < 0.97


@given(st.lists(st.integers(0, 3), min_size=1, max_size=7), st.integers(1, 7))
def test_the_chances_of_choice_are_those_of_every_draw(merits, k):
    draws, expected = list(combinations(range(len(merits)), k)), [0.0] * len(merits)
    for draw in draws:
        best = [i for i in draw if merits[i] == max(merits[j] for j in draw)]
        for i in best:
            expected[i] += 1 / len(best) / len(draws)
    expected = expected if draws else [float("nan")] * len(merits)
    assert chances_of_choice(tuple(merits), k) == pytest.approx(expected, nan_ok=True)

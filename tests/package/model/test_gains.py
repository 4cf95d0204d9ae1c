import random

import pytest

from kettle.package.model import gains
from kettle.package.model.budget import share_of
from kettle.search.result import SearchResult
from kettle.search.settings import SearchSettings


@pytest.mark.parametrize(("count", "ends"), [(8, (1, 8)), (10, (2, 9)), (30, (10, 21))])
def test_the_interval_is_that_of_the_sign_tests_tables(count, ends):
    assert gains.median_interval(range(1, count + 1), 0.95) == ends


def is_kept(speedup, chance):
    pairs = []
    while len(pairs) < 40 and not (len(pairs) >= gains.FEWEST_ROUNDS and gains.is_settled(pairs)):
        stall = 3 if chance.random() < 0.1 else 1
        pairs.append((speedup * chance.gauss(100, 3), stall * chance.gauss(100, 3)))
    return gains.is_gain(gains.paired_time(pairs))


def test_noise_is_seldom_a_gain_and_stalls_do_not_hide_one():
    chance = random.Random(0)
    assert sum(is_kept(1.0, chance) for _ in range(100)) <= 5
    assert sum(is_kept(1.1, chance) for _ in range(100)) >= 95


def test_calls_count_as_often_as_they_were_made():
    timing = gains.model_timing(
        [{"prompt": (30, 10), "step": (1, 2)}] * 8, {"prompt": 1, "step": 30}
    )
    assert timing.calls["prompt"].speedup == 3 and timing.total.speedup == 60 / 70
    assert gains.losing_sizes(timing, {"prompt": {4096, 7}, "step": {64, 7}}) == {64}


@pytest.mark.parametrize(
    ("losing", "spans"),
    [
        ({1}, [(11, None)]),
        ({100}, [(0, 11), (1001, None)]),
        ({100, 10_000}, [(0, 11)]),
        ({1, 100, 10_000}, []),
    ],
)
def test_a_kernel_stands_aside_near_the_sizes_where_it_loses(losing, spans):
    assert gains.spans_without({1, 100, 10_000}, losing) == spans


def spent(**figures):
    usual = {"evaluations": 0, "episodes": 1, "seconds": 0}
    return SearchResult(status="no_kernel", stopped="plateau", clock="latency", **usual | figures)


def test_a_budget_is_shared_by_the_time_to_win_and_what_is_left_goes_on():
    whole = SearchSettings(evaluations=100, cost_usd=10)
    first = share_of(whole, [], [6, 3, 1])
    assert (first.evaluations, first.cost_usd, first.seconds) == (60, 6, None)
    second = share_of(whole, [spent(evaluations=20, cost_usd=6)], [3, 1])
    assert (second.evaluations, second.cost_usd) == (60, 3)
    assert share_of(whole, [spent(evaluations=20, cost_usd=10.5)], [3, 1]) is None
    assert share_of(SearchSettings(), [], [0, 0]).evaluations == 50

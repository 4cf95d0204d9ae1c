"""The rate limits and the cap, on a clock of the test's own."""

import itertools

from hypothesis import given
from hypothesis import strategies as st

from kettle.sweep.limits import Budget, RateLimiter


@given(st.lists(st.integers(1, 1500), min_size=2, max_size=40), st.sampled_from([1, 4, 120]))
def test_no_minute_holds_more_than_the_limits(sizes, requests_per_minute):
    limiter, now_s, starts = RateLimiter(requests_per_minute, 1000), 0.0, []
    for tokens in sizes:
        while wait_s := limiter.wait_s(now_s, tokens):
            now_s += wait_s
        starts.append(limiter.start(now_s, tokens))
    for first, second in itertools.pairwise(starts):
        assert 60 / requests_per_minute <= second.at_s - first.at_s <= 60
    for first in starts:
        minute = [each.tokens for each in starts if 0 <= each.at_s - first.at_s < 60]
        assert sum(minute) <= 1000 or len(minute) == 1


def test_a_replys_true_count_replaces_the_estimate():
    limiter = RateLimiter(tokens_per_minute=1000)
    charge = limiter.start(0, 100)
    assert limiter.wait_s(10, 500) == 0
    charge.tokens = 900
    assert limiter.wait_s(10, 500) == 50


def test_calls_in_flight_pass_the_cap_by_less_than_one_call():
    budget = Budget(cap_usd=10)
    budget.start()
    budget.finish(3)
    calls = 0
    while budget.has_room:
        budget.start()
        calls += 1
    assert (calls, budget.is_spent) == (3, False)

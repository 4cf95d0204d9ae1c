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


@given(
    st.lists(st.tuples(st.floats(0.001, 5), st.floats(0, 1)), min_size=1, max_size=80),
    st.floats(0.5, 20),
    st.randoms(),
)
def test_the_cap_is_passed_by_one_call_at_most_whatever_calls_cost(calls, cap_usd, random):
    budget, flying = Budget(cap_usd), []

    def land():
        ceiling_usd, cost_usd = flying.pop(random.randrange(len(flying)))
        budget.release(ceiling_usd)
        budget.book(cost_usd)

    for ceiling_usd, share in calls:
        while flying and not budget.has_room:
            land()
        assert budget.has_room != budget.is_spent
        if budget.has_room:
            budget.reserve(ceiling_usd)
            flying.append((ceiling_usd, ceiling_usd * share))
    while flying:
        land()
    assert budget.spent_usd <= cap_usd + budget.dearest_usd


def test_a_call_is_reserved_at_the_dearest_known_cost_where_its_ceiling_is_lower():
    budget, calls = Budget(cap_usd=10), 0
    budget.book(3)
    while budget.has_room:
        budget.reserve(0.01)
        calls += 1
    assert (calls, budget.is_spent) == (3, False)

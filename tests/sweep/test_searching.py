"""A sweep whose samples are whole searches."""

import itertools

import pytest

from kettle.record.errors import StatusError
from kettle.search.store import read_steps
from tests.support.wire import Say, call

PRICES = "prices = { input = 1000, output = 0 }\n"
SEARCH = f"{PRICES}search = {{ evaluations = 4, parallel = 1, turns = 2 }}"


@pytest.fixture
def searching(site):
    numbers = itertools.count(1)

    def answer(request):
        tools = [each["function"]["name"] for each in request.body["tools"]]
        tool = "submit_kernel" if "submit_kernel" in tools else "profile_kernel"
        return Say(calls=[call(tool, f"correct {next(numbers)}")])

    site.server.rule = answer
    return site


def test_a_search_is_one_sample_with_the_cost_of_all_its_episodes(searching):
    searching.write(plain=PRICES, deep=SEARCH)
    tally = searching.run()
    assert (tally.scored, tally.correct, tally.budget.spent_usd) == (2, 2, pytest.approx(5))
    deep, plain = searching.episodes()
    assert (deep.header.cell.label, deep.cost_usd, plain.cost_usd) == (
        "chat/deep with search",
        4,
        1,
    )
    steps = read_steps(searching.folder.search(deep.name))
    assert deep.submission.code in [each.code for step in steps for each in step.attempts]
    assert deep.header.judge["seed"] not in {step.header.judge["seed"] for step in steps}
    assert searching.run().budget.spent_usd == pytest.approx(5)
    assert len(searching.server.requests) == 5


def test_a_search_that_the_cap_stops_goes_on_and_its_cost_is_counted_once(searching):
    searching.write("max_cost_usd = 2.5", deep=SEARCH)
    for _ in range(2):
        tally = searching.run()
        assert (tally.scored, tally.budget.spent_usd) == (0, pytest.approx(3))
    searching.write("max_cost_usd = 9", deep=SEARCH)
    tally = searching.run()
    assert (tally.correct, tally.budget.spent_usd) == (1, pytest.approx(4))
    assert len(searching.server.requests) == 4
    searching.write("max_cost_usd = 9", deep=SEARCH.replace("= 4", "= 5"))
    with pytest.raises(StatusError, match="search of model chat/deep with search was"):
        searching.run()

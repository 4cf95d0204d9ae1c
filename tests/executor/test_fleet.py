"""Several servers: where work goes, and what happens when one is lost."""

import contextlib
import socket
import threading

import pytest

import kettle
from kettle.api.inputs import resolve_problem
from kettle.executor import fleet
from kettle.judge.client import problem_key
from kettle.judge.options import JudgeOptions
from tests.api.tiny import PROBLEM, RIGHT
from tests.executor.outage import rewards_through_an_outage
from tests.executor.scripted import answer, health, scripted

KEY = problem_key(resolve_problem(PROBLEM), JudgeOptions())
STOPPING = answer(503, '{"message": "It is stopping."}', more="Retry-After: 1\r\n")
FULL = answer(429, '{"message": "Its queue is full."}', more="Retry-After: 30\r\n")


def verdict(message, status="correct"):
    return answer(200, f'{{"status": "{status}", "message": "{message}"}}')


@pytest.fixture
def check(monkeypatch):
    """Each server is given as its answers to posts and its answers about its health."""
    monkeypatch.setattr(fleet, "_POLL_S", 0.02)
    monkeypatch.setattr(fleet, "_PROMPT_S", 100)

    def check(*servers, asked=None):
        with contextlib.ExitStack() as stack:
            pools = [scripted(*posts, healths=healths, asked=asked) for posts, healths in servers]
            urls = [stack.enter_context(each).executor.urls[0] for each in pools]
            return kettle.Pool(remote=urls, token="t").check(PROBLEM, RIGHT)

    yield check
    # A question that a closed server left open would be warned of during the next test.
    for thread in threading.enumerate():
        if thread.name.endswith("(_poll)"):
            thread.join(30)


@pytest.mark.parametrize(
    ("worse", "better"),
    [
        ({}, {"warm": [KEY]}),
        ({"judges": 4}, {"judges": 4, "busy": 3, "warm": [KEY]}),
        ({"busy": 1, "warm": [KEY]}, {}),
        ({"busy": 1, "waiting": 2}, {"judges": 8, "busy": 8, "waiting": 4}),
        ({"stopping": True, "warm": [KEY]}, {"busy": 1}),
    ],
)
def test_work_goes_where_there_is_room_and_then_where_it_is_warm(check, worse, better):
    servers = ([verdict("worse")], [health(**worse)]), ([verdict("better")], [health(**better)])
    assert check(*servers).message == check(*reversed(servers)).message == "better"


@pytest.mark.parametrize(
    "failure",
    ["", STOPPING, FULL, answer(502, "", version=None), verdict("No GPU.", "not_judged")],
    ids=range(5),
)
def test_another_server_takes_over(check, failure):
    first = [failure], [health(warm=[KEY]), health(busy=1)]
    assert check(first, ([verdict("second")], None), asked=(asked := [])).message == "second"
    assert len(asked) == 2


def test_a_server_whose_health_hangs_holds_up_nothing(check, monkeypatch):
    monkeypatch.setattr(fleet, "_PROMPT_S", 0.05)
    assert check(([None], [None]), ([verdict("second")], None)).message == "second"


def test_the_only_server_is_waited_for_until_it_is_back(check, caplog):
    assert check((["", verdict("back")], [health(), "", "", health()])).message == "back"
    assert caplog.text.count("Its work waits for it") == 1


def test_the_wait_ends_at_the_stated_time(check, monkeypatch):
    monkeypatch.setenv("KETTLE_OUTAGE_SECONDS", "1")
    found = check(([""], [health(), ""]))
    assert found.status == "not_judged" and "stopped answering" in found.message


def test_a_request_that_servers_keep_losing_is_given_up(check):
    assert check(([""], None), ([""], None), asked=(asked := [])).status == "not_judged"
    assert len(asked) == 3


def test_servers_that_never_answered_are_not_waited_for_and_each_is_named():
    with socket.socket() as one, socket.socket() as other:
        for each in (one, other):
            each.bind(("127.0.0.1", 0))
        urls = [f"127.0.0.1:{each.getsockname()[1]}" for each in (one, other)]
        pool = kettle.Pool(remote=f"{urls[0]}, {urls[1]},{urls[0]}/", token="t")
        found = pool.check(PROBLEM, RIGHT)
    assert (found.status, pool.size) == ("not_judged", 16)
    assert all(found.message.count(f"{url} cannot") == 1 for url in urls)


@pytest.mark.parametrize("remote", [[], ["127.0.0.1:1", ""], ["127.0.0.1:1", None], 8765])
def test_a_wrong_list_is_refused(remote):
    with pytest.raises((TypeError, ValueError), match="URL"):
        kettle.Pool(remote=remote, token="t")


@pytest.mark.slow
def test_every_reward_arrives_while_one_server_is_killed_and_the_other_restarted():
    outcome = rewards_through_an_outage(24)
    assert outcome.rewards == outcome.expected
    assert all(outcome.served.values()), outcome.served

"""The client, against a local server that misbehaves."""

import asyncio
import socket

import pytest

import kettle
from kettle.api.inputs import resolve_problem
from kettle.executor import fleet, http
from kettle.executor.http import HttpClient
from kettle.judge.options import JudgeOptions
from kettle.record.errors import StatusError
from kettle.rl import RewardFunction
from kettle.tools.workbench import Workbench
from tests.api.tiny import PROBLEM, RIGHT, wait_for
from tests.executor.scripted import answer, health, scripted

CORRECT = '{"format": 1, "status": "correct", "message": "Right.", "a_later_field": 1}'
BUSY = answer(429, '{"message": "Its queue is full."}', more="Retry-After: 0\r\n")


def test_a_busy_server_is_waited_for():
    with scripted(BUSY, BUSY, answer(200, CORRECT)) as pool:
        assert pool.check(PROBLEM, RIGHT).status == "correct"


def test_a_reward_sends_no_option_that_a_released_server_would_refuse():
    with scripted(answer(200, CORRECT), bodies=(bodies := [])) as pool:
        reward = RewardFunction(pool=pool, target="cpu")
        assert reward(completions=[RIGHT], problem=[PROBLEM]) == [0.5]
    assert [body["options"] for body in bodies] == [{"target": "cpu"}]


@pytest.mark.parametrize(
    ("reply", "words"),
    [
        ("", "stopped answering"),
        (None, "stopped answering"),
        (answer(200, CORRECT)[:-9], "stopped answering"),
        (answer(200, CORRECT, version=None), "does not answer as `kettle serve`"),
        (answer(502, "<h1>Bad gateway</h1>", version=None), "HTTP 502"),
        (answer(200, CORRECT.replace('"format": 1', '"format": 2')), "runs kettle 0.0.9"),
        (answer(404, '{"message": "It speaks protocol 2."}'), "protocol 2. It runs kettle 0.0.9"),
        (answer(500, '{"status": "incorrect", "message": "Oh."}'), "says: Oh."),
        (BUSY, "queue is full"),
    ],
    ids=range(9),
)
def test_a_servers_fault_is_not_judged(reply, words, monkeypatch):
    monkeypatch.setattr(fleet, "_BUSY_S", 0)
    if reply is None:
        monkeypatch.setattr(http, "_WATCH_S", 0.05)
        watched = http._post_watched

        def impatient(*arguments):
            monkeypatch.setattr(http, "_ANSWER_S", 0.05)
            return watched(*arguments)

        monkeypatch.setattr(http, "_post_watched", impatient)
    with scripted(reply, healths=[health(), reply]) as pool:
        verdict = pool.check(PROBLEM, RIGHT)
    assert verdict.status == "not_judged" and words in verdict.message


def test_a_server_that_is_down_is_not_judged_in_any_form():
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        pool = kettle.Pool(remote=f"http://127.0.0.1:{deaf.getsockname()[1]}", token="t")
        bench = Workbench(resolve_problem(PROBLEM), JudgeOptions(), pool.executor)
        result = bench.call("submit_kernel", {"kernel_code": RIGHT})
        assert (result.verdict.status, result.submitted, result.code) == ("not_judged", True, RIGHT)
        assert result.text.startswith("submit_kernel FAILED\nnot_judged: The server at")
        with pytest.raises(StatusError, match="cannot be reached") as raised:
            bench.task()
        assert raised.value.status == "not_judged"


def test_closing_a_pool_answers_the_checks_in_flight_and_those_that_wait():
    async def scene(pool):
        checks = [asyncio.create_task(pool.acheck(PROBLEM, RIGHT)) for _ in range(pool.size + 2)]
        checks.append(asyncio.create_task(asyncio.to_thread(pool.check, PROBLEM, RIGHT)))
        await asyncio.to_thread(wait_for, lambda: len(asked) > pool.size)
        await asyncio.sleep(0.1)
        pool.close()
        return await asyncio.gather(*checks)

    asked = []
    with scripted(None, asked=asked) as pool:
        assert {each.status for each in asyncio.run(scene(pool))} == {"not_judged"}
    assert len(asked) == pool.size + 1


def test_the_token_does_not_go_through_a_proxy(monkeypatch):
    with scripted(answer(200, CORRECT)) as pool, scripted(answer(502, "")) as proxy:
        monkeypatch.setenv("no_proxy", "")
        monkeypatch.setenv("http_proxy", proxy.executor.urls[0])
        assert pool.check(PROBLEM, RIGHT).status == "correct"


@pytest.mark.parametrize(
    "url", ["127.0.0.1:8765", " HTTP://127.0.0.1:8765/\n", "http://127.0.0.1:8765/v1/"]
)
def test_a_url_is_read_as_people_write_it(url):
    assert HttpClient(url, "t").url == "http://127.0.0.1:8765"


@pytest.mark.parametrize(
    ("url", "token"),
    [
        ("", "t"),
        ("http://127.0.0.1:99999", "t"),
        ("http://me:hush@127.0.0.1", "t"),
        ("http://127.0.0.1?token=hush", "t"),
        ("http://127.0.0.1", "hush\nhush"),
        ("http://127.0.0.1", ""),
    ],
)
def test_a_wrong_url_or_token_is_refused_and_not_quoted(url, token):
    with pytest.raises(StatusError) as raised:
        HttpClient(url, token)
    assert raised.value.status == "bad_problem" and "hush" not in str(raised.value)

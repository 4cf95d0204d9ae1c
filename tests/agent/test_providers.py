"""The real SDK clients against a scripted server, for every protocol."""

import base64
import json
from contextlib import closing

import pytest

from kettle.agent.providers.choice import ModelOptions, open_provider
from kettle.agent.retries import RetryPolicy
from kettle.record.events import Ending, FaultKind, Handling, Stop, Tokens
from kettle.record.folder import RunFolder
from kettle.record.log import read_episode
from tests.agent.served import (
    CHECK,
    CLAUDE,
    ENVIRONMENT,
    KEY,
    PROTOCOLS,
    SUBMIT,
    conversation,
    only,
    stored_text,
)
from tests.support import wire
from tests.support.episodes import WordBench, results, resume
from tests.support.server import Drop, FailInside, Hang, Send, error
from tests.support.wire import Say, call


def test_an_episode_completes(run, server):
    episode = run(CHECK, SUBMIT)
    first = episode.turns[0].reply
    assert (episode.end.ending, episode.exit_code) == (Ending.SUBMITTED, 0)
    assert (first.text, first.reasoning, first.served_model) == (
        "Checking.",
        "First thoughts.",
        "served",
    )
    assert episode.tokens.model_copy(update={"cache_write": 0}) == Tokens(
        input=2 * wire.INPUT,
        cached=2 * wire.CACHED,
        output=2 * wire.OUTPUT,
        reasoning=2 * wire.REASONING,
    )
    sent = json.dumps(server.requests[1].body)
    assert "run_correctness PASSED" in sent
    assert "Left: 9 turns." in sent
    assert len(server.requests[0].body["tools"]) == 5
    assert any(KEY in value for value in server.requests[0].headers.values())


def test_the_providers_own_message_goes_back_unchanged(run, server, prefix):
    run(CHECK, SUBMIT)
    sent = conversation(server.requests[1])
    if prefix == "openai":
        assert sent[1:4] == wire.Responses().reply(CHECK, 1)["output"]
    elif prefix == "chat":
        assert sent[2] == wire.Chat().reply(CHECK, 1)["choices"][0]["message"]
    else:
        arguments = {"kernel_code": "correct"}
        assert sent[1]["content"] == [
            {"type": "thinking", "thinking": "First thoughts.", "signature": "s1"},
            {"type": "text", "text": "Checking."},
            {"type": "tool_use", "id": "c1_0", "name": "run_correctness", "input": arguments},
        ]


def test_effort_and_output_limit_are_sent_only_when_given(run, server, prefix):
    run(SUBMIT)
    run(SUBMIT, options={"reasoning_effort": "high", "max_output_tokens": 777})
    plain, tuned = (request.body for request in server.requests)
    assert {key: value for key, value in tuned.items() if plain.get(key) != value} == {
        "openai": {"reasoning": {"effort": "high", "summary": "auto"}, "max_output_tokens": 777},
        "chat": {"reasoning_effort": "high", "max_tokens": 777},
        "anthropic": {
            "thinking": {"type": "adaptive", "display": "summarized"},
            "output_config": {"effort": "high"},
            "max_tokens": 777,
        },
    }[prefix]


@only("anthropic")
def test_the_cache_mark_moves_with_the_conversation(run, server):
    episode = run(*[CHECK] * 5, SUBMIT)
    body = server.requests[-1].body
    assert "cache_control" in body["system"][-1]
    assert "cache_control" in body["messages"][-1]["content"][-1]
    assert json.dumps(body).count("cache_control") == 2
    assert episode.tokens.cache_write == 600


def test_an_unknown_cost_is_absent(run, tmp_path):
    assert run(SUBMIT).cost_usd is None
    assert "cost_usd" not in RunFolder(tmp_path).logs()[0].read_text()


def test_a_local_server_is_not_billed_at_a_vendors_prices(run, prefix):
    assert run(SUBMIT, name=CLAUDE if prefix == "anthropic" else "gpt-5").cost_usd is None


def test_a_local_server_needs_no_key(run):
    assert run(SUBMIT, environment={}).exit_code == 0


@pytest.mark.parametrize("arguments", ['{"kernel_code": "corr', "[1]", "{'a': 1}", "[" * 5000])
def test_malformed_arguments_are_answered_and_the_episode_goes_on(run, arguments):
    bench = WordBench()
    episode = run(Say(calls=[("submit_kernel", arguments)]), SUBMIT, bench=bench)
    rejected = results(episode)[0]
    assert episode.turns[0].reply.calls[0].arguments == arguments
    assert rejected.handling is Handling.REJECTED
    assert rejected.result.text.startswith("submit_kernel FAILED\nThe arguments are not a JSON")
    assert (len(bench.calls), episode.exit_code) == (1, 0)


def test_several_calls_are_all_answered_in_order(run):
    calls = [("get_gpu_specs", ""), call("rm_rf"), call("compile_kernel", "built")]
    episode = run(Say(calls=calls), SUBMIT)
    assert [event.result.passed for event in results(episode)] == [True, False, True, True]


@pytest.mark.parametrize(
    "reply", [Say("Let me think."), Say(), Say(" \n"), Say(reasoning="Only thoughts.")]
)
def test_a_reply_with_no_call_gets_a_reminder(run, server, reply):
    assert run(reply, SUBMIT).exit_code == 0
    assert "You called no tool" in json.dumps(conversation(server.requests[1])[-1])


@pytest.mark.parametrize("partial", ["", '{"kernel_code": "correct 9'])
def test_a_cut_off_reply_runs_only_its_whole_calls(run, partial):
    cut = Say(calls=[call("compile_kernel", "built"), ("submit_kernel", partial)], stop="cut_off")
    episode = run(cut, SUBMIT)
    assert [event.handling for event in episode.turns[0].results] == ["ran", "rejected"]
    assert "cut off" in episode.turns[0].results[1].result.text
    assert episode.submission.turn == 2


def test_a_reply_cut_off_while_reasoning_is_told_so(run):
    episode = run(Say(reasoning="And then", stop="cut_off"), SUBMIT)
    assert episode.turns[0].reply.stop is Stop.CUT_OFF
    assert "cut off" in episode.turns[0].notice
    assert episode.exit_code == 0


def test_a_refusal_ends_the_episode(run):
    episode = run(Say("I will not.", stop="refused"))
    assert (episode.end.ending, episode.exit_code) == (Ending.REFUSED, 1)
    assert episode.turns[0].reply.text == "I will not."


@pytest.mark.parametrize(
    "full",
    [
        error(400, "Too much.", code="context_length_exceeded"),
        error(400, "prompt is too long: 9 tokens > 8 maximum", type="invalid_request_error"),
        Send(400, {"object": "error", "message": "This model's maximum context length is 8"}),
    ],
)
def test_a_full_context_is_the_models_doing_only_after_its_first_turn(run, full):
    later, at_once = run(CHECK, full), run(full)
    assert (later.end.ending, later.exit_code, later.best.turn) == (Ending.CONTEXT_FULL, 1, 1)
    assert (at_once.end.ending, at_once.exit_code) == (Ending.PROVIDER_FAULT, 3)


@pytest.mark.parametrize(
    ("fault", "kind"),
    [
        (error(400), FaultKind.BAD_REQUEST),
        (error(401), FaultKind.AUTH),
        (Send(404, "<h1>Not here</h1>"), FaultKind.NOT_FOUND),
        (error(429, code="insufficient_quota"), FaultKind.QUOTA),
    ],
)
def test_a_lasting_fault_is_not_retried_or_scored(run, server, fault, kind):
    episode = run(fault, SUBMIT)
    assert [each.kind for each in episode.faults] == [kind]
    assert (episode.end.ending, episode.scored, episode.exit_code) == (
        Ending.PROVIDER_FAULT,
        False,
        3,
    )
    assert len(server.requests) == 1


@pytest.mark.parametrize(
    ("fault", "kinds"),
    [
        (error(429), {"rate_limit"}),
        (error(500), {"server"}),
        (Send(503, "<html>down</html>"), {"server"}),
        (error(529), {"server"}),
        (Drop(), {"connection"}),
        (Drop(0.6), {"connection"}),
        (FailInside(), {"server"}),
        (Send(200, "<html>a login page</html>"), {"bad_reply", "connection"}),
        (Send(200, {"choices": [], "output": None}), {"bad_reply", "connection"}),
    ],
)
def test_a_passing_fault_is_retried_and_costs_no_turn(run, server, fault, kinds):
    episode = run(fault, fault, SUBMIT, turns=1)
    assert episode.exit_code == 0
    assert [each.kind in kinds for each in episode.turns[0].faults] == [True, True]
    assert server.requests[0].body == server.requests[2].body


def test_a_stream_that_ends_cleanly_but_early_is_not_a_reply(run, prefix):
    episode = run(Send(200, PROTOCOLS[prefix].stream(CHECK, 1)[:3]), SUBMIT)
    assert [each.kind for each in episode.turns[0].faults] == [FaultKind.CONNECTION]
    assert len(episode.turns) == 1


def test_retries_are_bounded_and_the_episode_can_be_taken_up_again(run, server, tmp_path, prefix):
    stopped = run(CHECK, *[error(500)] * 3, SUBMIT)
    assert (stopped.end.ending, len(server.requests)) == (Ending.PROVIDER_FAULT, 4)
    options = ModelOptions(model=f"{prefix}/unlisted", base_url=server.url)
    with closing(open_provider(options, ENVIRONMENT)) as provider:
        episode = resume(RunFolder(tmp_path).log(stopped.name), provider)
    assert (episode.exit_code, len(episode.turns)) == (0, 2)
    assert server.requests[4].body == server.requests[1].body


@only("chat")
def test_retry_after_is_followed_and_is_not_the_models_time(run):
    episode = run(error(429, headers={"retry-after": "0.6"}), CHECK, SUBMIT, seconds=0.55)
    assert episode.turns[0].faults[0].retry_in_s == 0.6
    assert episode.exit_code == 0
    assert episode.wall_s > 0.6 > episode.model_s


def test_a_model_call_is_cut_at_the_time_limit(run):
    assert run(Hang(), seconds=0.3).end.ending is Ending.TIME_LIMIT


def test_a_silent_server_is_a_fault_where_time_is_left(run):
    episode = run(Hang(), retry_policy=RetryPolicy(retries=0), options={"request_timeout_s": 0.2})
    assert episode.end.ending is Ending.PROVIDER_FAULT


def test_surrogates_and_nuls_are_stored_and_do_not_break_the_next_request(run, tmp_path):
    odd = "a\ud800b\x00c\u2028"
    episode = run(Say(odd, [call("compile_kernel", f"built {odd}")], reasoning=odd), SUBMIT)
    stored = read_episode(RunFolder(tmp_path).log(episode.name))
    assert (stored.turns[0].reply.text, stored.attempts[0].code) == (odd, f"built {odd}")
    assert episode.exit_code == 0


def test_an_echoed_key_is_never_stored(run, tmp_path):
    echo = Say(f"Your key is {KEY}.", [call("compile_kernel", f"built {KEY}")])
    cut_through_the_key = error(500, "x" * 480 + KEY)
    episode = run(echo, cut_through_the_key, error(401, f"Bad key {KEY} (sk-test-01******ghij)"))
    assert "Bad key [redacted] ([redacted])" in episode.end.message
    assert KEY[:9] not in stored_text(tmp_path)


def test_credentials_in_the_url_are_sent_but_never_stored(run, server, tmp_path):
    url = server.url.replace("//", "//me:pass%2Fword99@") + "?token=query-secret-1"
    basic = base64.b64encode(b"me:pass/word99").decode()
    echo = error(401, f"{url} with pass/word99 as Basic {basic}")
    episode = run(echo, options={"base_url": url})
    assert server.requests[0].headers["authorization"] == f"Basic {basic}"
    assert server.requests[0].path.endswith("?token=query-secret-1")
    assert episode.header.agent.base_url == server.url
    stored = stored_text(tmp_path)
    assert [secret for secret in ("word99", "query-secret", basic) if secret in stored] == []


@only("chat")
def test_a_loose_server_with_no_ids_no_usage_and_parsed_arguments(run):
    function = {"name": "compile_kernel", "arguments": {"kernel_code": "built"}}
    message = {"content": [{"type": "text", "text": "Hi"}], "tool_calls": [{"function": function}]}
    episode = run(Send(200, {"choices": [{"message": message}]}), SUBMIT)
    first = episode.turns[0]
    assert (first.reply.text, first.reply.tokens, first.results[0].result.passed) == (
        "Hi",
        None,
        True,
    )
    assert episode.exit_code == 0

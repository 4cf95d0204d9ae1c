"""What a request holds: sampling settings, headers, prompts, and only as much as fits."""

import json

import pytest

from kettle.agent.prompt_options import read_prompt
from kettle.record.errors import StatusError
from kettle.record.events import Ending, FaultKind
from kettle.record.folder import RunFolder
from kettle.record.log import read_episode
from tests.agent.served import CHECK, ENVIRONMENT, SUBMIT, conversation, only, stored_text
from tests.support.server import Send, error
from tests.support.wire import Say, call

SGLANG = (
    "Requested token count exceeds the model's maximum context length of 8192 tokens. You "
    "requested a total of 10000 tokens: 6000 tokens from the input messages and 4000 tokens for "
    "the completion."
)
TOO_LONG = error(400, "prompt is too long: 9 tokens > 8 maximum")


def limit_of(request):
    return request.body.get("max_tokens") or request.body["max_output_tokens"]


def numbered(number):
    return Say(calls=[call("compile_kernel", f"built v{number}")], reasoning=f"Thought {number}.")


def test_sampling_settings_are_sent_only_when_given_and_are_recorded(run, server, tmp_path):
    options = {"temperature": 0, "top_p": 0.9, "extra_body": {"top_k": 20, "Odd-Key": {"a": [1]}}}
    run(SUBMIT)
    episode = run(SUBMIT, options=options)
    plain, tuned = (request.body for request in server.requests)
    assert tuned == plain | {"temperature": 0, "top_p": 0.9, "top_k": 20, "Odd-Key": {"a": [1]}}
    assert (plain["stream"], "temperature" in plain) == (True, False)
    agent = read_episode(RunFolder(tmp_path).log(episode.name)).header.agent
    assert agent.model_dump(include=set(options)) == options


@only("openai")
def test_an_extra_body_is_merged_into_objects_and_null_takes_a_field_out(run, server):
    extra = {"reasoning": {"summary": "detailed"}, "include": None}
    run(SUBMIT, options={"reasoning_effort": "low", "extra_body": extra})
    assert server.requests[0].body["reasoning"] == {"effort": "low", "summary": "detailed"}
    assert "include" not in server.requests[0].body


@only("openai", "chat")
def test_streaming_can_be_turned_off(run, server):
    streamed, plain = (
        run(CHECK, SUBMIT),
        run(CHECK, SUBMIT, options={"extra_body": {"stream": False}}),
    )
    assert "stream_options" not in server.requests[-1].body
    assert (plain.tokens, plain.turns[0].reply.text) == (streamed.tokens, "Checking.")


def test_headers_are_sent_and_only_their_names_are_stored(run, server, tmp_path):
    headers = {"x-team": "team-secret-1", "authorization": "Bearer ${GATEWAY}"}
    echo = Say("team-secret-1 and gateway-secret-2", [call("compile_kernel", "built")])
    episode = run(
        echo,
        error(403, "gateway-secret-2 is not for team-secret-1"),
        options={"headers": headers},
        environment=ENVIRONMENT | {"GATEWAY": "gateway-secret-2"},
    )
    sent = server.requests[0].headers
    assert (sent["x-team"], sent["authorization"]) == ("team-secret-1", "Bearer gateway-secret-2")
    assert episode.header.agent.header_names == ["authorization", "x-team"]
    assert "-secret-" not in stored_text(tmp_path)


def test_an_empty_system_prompt_is_no_message(run, server):
    run(SUBMIT, own=read_prompt("", "Speed up:\n{{ source }}"))
    request = server.requests[0]
    assert not request.body.keys() & {"system", "instructions"}
    assert [message["role"] for message in conversation(request)] == ["user"]
    assert "Speed up:\\nclass Model:" in json.dumps(request.body)


def test_with_text_no_tools_are_sent_and_the_verdict_goes_back_as_a_users_message(run, server):
    replies = Say("```python\nincorrect\n```"), Say("```python\ncorrect 3\n```")
    episode = run(*replies, tool_set="text", turns=2)
    last = conversation(server.requests[1])[-1]
    assert not any("tools" in request.body for request in server.requests)
    assert (last["role"], "It is incorrect." in json.dumps(last)) == ("user", True)
    assert (episode.submission.speedup, episode.exit_code) == (3, 0)


def test_only_the_last_turns_are_shown(run, server):
    episode = run(*map(numbered, range(4)), SUBMIT, options={"keep_turns": 2})
    sent = json.dumps(server.requests[-1].body)
    assert [f"built v{number}" in sent for number in range(4)] == [False, False, True, True]
    assert [turn.reply.dropped_turns for turn in episode.turns] == [None, None, None, 1, 2]


@only("anthropic")
def test_thinking_is_not_sent_back_once_what_came_before_it_is_gone(run, server):
    run(*map(numbered, range(3)), SUBMIT, options={"keep_turns": 2})
    assert ["Thought" in json.dumps(r.body) for r in server.requests] == [False, True, True, False]


def test_more_turns_are_dropped_until_the_request_fits_but_never_the_last(run, server):
    script = [*map(numbered, range(3)), TOO_LONG, numbered(3), *[TOO_LONG] * 3]
    episode = run(*script, options={"keep_turns": 9})
    shown = [json.dumps(request.body).count("built v") for request in server.requests]
    assert shown == [0, 1, 2, 3, 2, 3, 2, 1]
    assert episode.end.ending is Ending.CONTEXT_FULL


@pytest.mark.parametrize(
    ("message", "limit"),
    [
        (SGLANG, 2191),
        (
            "This model's maximum context length is 8192 tokens. However, you requested 10000 "
            "tokens (6000 in the messages, 4000 in the completion).",
            2191,
        ),
        (
            "'max_tokens' or 'max_completion_tokens' is too large: 4000. This model's maximum "
            "context length is 8192 tokens and your request has 6000 input tokens.",
            2191,
        ),
        (
            "This model's maximum context length is 8192 tokens. However, you requested 4000 "
            "output tokens and your prompt contains at least 4193 input tokens.",
            2000,
        ),
        ("input length and `max_tokens` exceed context limit: 6000 + 4000 > 8192", 2191),
    ],
)
def test_a_reply_that_has_no_room_is_asked_for_with_a_smaller_limit(run, server, message, limit):
    episode = run(error(400, message), CHECK, SUBMIT, options={"max_output_tokens": 4000})
    assert [limit_of(request) for request in server.requests] == [4000, limit, 4000]
    assert [turn.reply.max_output_tokens for turn in episode.turns] == [limit, None]
    assert [fault.kind for fault in episode.turns[0].faults] == [FaultKind.CONTEXT_FULL]


@only("chat")
def test_a_smaller_limit_also_follows_an_error_inside_a_stream(run, server):
    inside = Send(200, [{"error": {"object": "error", "message": SGLANG, "code": 400}}, "[DONE]"])
    assert run(inside, SUBMIT, options={"max_output_tokens": 4000}).exit_code == 0


@only("chat")
@pytest.mark.parametrize(
    ("message", "limits"),
    [
        (SGLANG.replace("6000", "8000"), [4000]),
        ("context length: too many output tokens", [4000, 2000, 1000, 500, 256]),
    ],
)
def test_with_no_room_for_a_reply_the_context_is_full(run, server, message, limits):
    episode = run(CHECK, *[error(400, message)] * 9, options={"max_output_tokens": 4000})
    assert [limit_of(request) for request in server.requests[1:]] == limits
    assert episode.end.ending is Ending.CONTEXT_FULL


@only("anthropic")
@pytest.mark.parametrize(
    ("name", "limit", "budget"),
    [
        ("claude-haiku-4-5", None, 16_384),
        ("claude-haiku-4-5-20251001", 4000, 3000),
        ("us.anthropic.claude-sonnet-4-20250514-v1:0", None, 16_384),
        ("claude-opus-4-6", None, None),
        ("claude-haiku-5-5", None, None),
    ],
)
def test_an_effort_is_a_budget_where_thinking_is_not_adaptive(run, server, name, limit, budget):
    run(SUBMIT, name=name, options={"reasoning_effort": "high", "max_output_tokens": limit})
    body = server.requests[0].body
    assert body["thinking"]["type"] == ("enabled" if budget else "adaptive")
    assert (body["thinking"].get("budget_tokens"), "output_config" in body) == (budget, not budget)


@only("anthropic")
@pytest.mark.parametrize(
    ("effort", "limit", "said"), [("huge", None, "use one of low"), ("low", 1365, "1,366 or more")]
)
def test_an_effort_that_has_no_budget_is_wrong_usage(run, effort, limit, said):
    with pytest.raises(StatusError, match=said):
        run(
            name="claude-haiku-4-5",
            options={"reasoning_effort": effort, "max_output_tokens": limit},
        )

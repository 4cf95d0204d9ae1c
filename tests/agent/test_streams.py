"""Streams as servers really send them, and the deadlines and size limits on them."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kettle.agent.providers import transport
from kettle.agent.providers.choice import ModelOptions, open_provider
from kettle.agent.providers.transport import EventParser
from kettle.agent.replies import MAX_CALLS, MAX_REPLY_BYTES
from kettle.agent.retries import RetryPolicy
from kettle.record.events import Ending, FaultKind
from kettle.record.folder import RunFolder
from tests.agent.served import ENVIRONMENT, SUBMIT, conversation, only
from tests.support.episodes import play
from tests.support.server import Drip, Send
from tests.support.wire import Say, call

each_drip = pytest.mark.parametrize("where", ["stream", "body", "headers"])


def chunks(*deltas, finish="stop", **last):
    events = [{"choices": [{"delta": delta}]} for delta in deltas]
    return Send(
        200, [*events, {"choices": [{"delta": {}, "finish_reason": finish}], **last}, "[DONE]"]
    )


@each_drip
def test_a_dripping_server_is_cut_at_the_time_limit(run, server, where):
    """The server never finishes, so the test ends only if the call is cut."""
    episode = run(Drip(where), seconds=0.2)
    assert (episode.end.ending, episode.wall_s >= 0.2) == (Ending.TIME_LIMIT, True)


def test_the_request_timeout_is_a_deadline_and_the_connection_is_closed(run, server):
    seen = []
    episode = run(
        Drip(),
        options={"request_timeout_s": 1},
        retry_policy=RetryPolicy(retries=0),
        watch=lambda *_: seen.append(server.hung_up.wait(60) if server.requests else True),
    )
    assert "did not finish its reply in 1 s" in episode.end.message
    assert (episode.end.ending, all(seen)) == (Ending.PROVIDER_FAULT, True)


def test_closing_a_provider_ends_its_calls_and_leaves_no_thread(tmp_path, server, prefix):
    server.script = [Drip()]
    provider = open_provider(ModelOptions(model=f"{prefix}/m", base_url=server.url), ENVIRONMENT)
    with ThreadPoolExecutor(1) as pool:
        playing = pool.submit(play, tmp_path, provider)
        server.asked.wait()
        provider.close()
        assert playing.result().end.ending is Ending.INTERRUPTED
    assert not [thread for thread in threading.enumerate() if "portal" in thread.name]


@given(st.lists(st.text(min_size=1), max_size=5), st.sampled_from(["\n", "\r\n"]), st.randoms())
def test_events_are_the_same_however_their_bytes_arrive(texts, newline, random):
    payloads = [json.dumps(text, ensure_ascii=False).encode() for text in texts]
    stream = b"".join(b": ping\nevent: x\ndata: %b\n\n\n" % each for each in payloads)
    stream, parser, found = stream.replace(b"\n", newline.encode()), EventParser(), []
    while stream:
        size = random.randint(1, 9)
        found += parser.feed(stream[:size])
        stream = stream[size:]
    assert found == payloads


@only("chat")
@pytest.mark.parametrize("index", [{}, {"index": 0}])
def test_geminis_calls_stay_apart_and_keep_their_signatures(run, server, index):
    signed = {"extra_content": {"google": {"thought_signature": "sig"}}}
    first = {"id": "a", "function": {"name": "compile_kernel", "arguments": '{"kernel_code": '}}
    rest = {"function": {"arguments": '"built"}'}}
    second = {"id": "b", "function": {"name": "get_gpu_specs", "arguments": "{}"}}
    deltas = [
        {"role": "assistant", "tool_calls": [index | each]}
        for each in (first, rest, signed, second)
    ]
    usage = {"prompt_tokens": 1000, "completion_tokens": 200, "total_tokens": 8700}
    turn = run(chunks(*deltas, usage=usage), SUBMIT).turns[0]
    assert [(c.name, r.passed) for c, r in turn.answered()] == [
        ("compile_kernel", True),
        ("get_gpu_specs", True),
    ]
    assert (
        conversation(server.requests[1])[2]["tool_calls"][0]["extra_content"]
        == signed["extra_content"]
    )
    assert (turn.reply.tokens.output, turn.reply.tokens.reasoning) == (200, 7500)


@only("chat")
def test_signed_reasoning_that_came_in_pieces_goes_back_whole(run, server):
    block = {"type": "reasoning.text", "index": 0, "format": "anthropic-claude-v1"}
    pieces = {"text": "One "}, {"text": "two."}, {"signature": "sig"}
    run(chunks(*({"reasoning_details": [block | each]} for each in pieces)), SUBMIT)
    sent = conversation(server.requests[1])[2]["reasoning_details"]
    assert sent == [block | {"text": "One two.", "signature": "sig"}]


@only("chat")
def test_content_in_parts_and_a_stream_with_no_finish_reason(run):
    parts = "", [{"type": "thinking", "thinking": [{"type": "text", "text": "Hm"}]}], "Hel", "lo"
    episode = run(chunks(*({"content": part} for part in parts), finish=None), SUBMIT)
    assert episode.turns[0].reply.text == "Hello"


@only("anthropic")
def test_a_plain_message_is_read_like_a_stream(run):
    block = {
        "type": "tool_use",
        "id": "a",
        "name": "submit_kernel",
        "input": {"kernel_code": "correct"},
    }
    episode = run(Send(200, {"content": [block], "usage": {"input_tokens": 5, "output_tokens": 2}}))
    assert (episode.exit_code, episode.tokens.total) == (0, 7)


@pytest.mark.parametrize(
    "huge", [Say("x" * MAX_REPLY_BYTES), Say(calls=[call("get_gpu_specs")] * (MAX_CALLS + 1))]
)
def test_a_reply_over_the_limits_costs_its_turn_and_keeps_its_tokens(run, server, tmp_path, huge):
    episode = run(huge, SUBMIT)
    first = episode.turns[0]
    assert (first.reply.oversize, first.results, first.reply.tokens.total) == (True, [], 1100)
    assert "over the limit of 4.0 MiB or 64 tool calls" in json.dumps(server.requests[1].body)
    assert RunFolder(tmp_path).log(episode.name).stat().st_size < 50_000
    assert episode.exit_code == 0


def test_a_response_over_the_limit_is_given_up(run, monkeypatch):
    monkeypatch.setattr(transport, "MAX_RESPONSE_BYTES", 100)
    episode = run(Drip(), retry_policy=RetryPolicy(retries=0))
    assert [fault.kind for fault in episode.faults] == [FaultKind.BAD_REPLY]


@only("chat")
def test_impossible_token_counts_are_a_bad_reply(run):
    episode = run(chunks({"content": "Hi"}, usage={"prompt_tokens": 10**400}), SUBMIT)
    assert [fault.kind for fault in episode.turns[0].faults] == [FaultKind.BAD_REPLY]

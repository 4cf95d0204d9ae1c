"""Choosing a provider, its endpoint and its key. Nothing here makes a request."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kettle.agent.providers.choice import ModelOptions, open_provider
from kettle.agent.providers.endpoint import OPENAI, find_endpoint
from kettle.agent.providers.faults import http_fault
from kettle.agent.providers.prices import list_price_usd
from kettle.agent.providers.usage import split_tokens
from kettle.agent.retries import RetryPolicy
from kettle.agent.secrets import Secrets
from kettle.agent.tool_sets import name_tool_set
from kettle.record.errors import StatusError
from kettle.record.events import Agent, Notice, Tokens

URL = "http://127.0.0.1:8000/v1"
LOOPBACK = ("127.0.0.1", "127.8.0.1", "localhost", "[::1]", "0.0.0.0")
GEMINI_FULL = "The input token count (9) exceeds the maximum number of tokens allowed (8)."
XAI_FULL = "This model's maximum prompt length is 8 but the request contains 9 tokens."


@pytest.mark.parametrize(
    ("options", "environment", "said"),
    [
        ({"model": "gpt-5"}, {}, "is not PROVIDER/NAME"),
        ({"model": "other/x"}, {}, "the providers are"),
        ({"model": "chat/"}, {}, "is not PROVIDER/NAME"),
        ({"model": "openai/x"}, {}, "OPENAI_API_KEY is not set"),
        ({"model": "anthropic/x"}, {"ANTHROPIC_API_KEY": " "}, "ANTHROPIC_API_KEY is not set"),
        ({"model": "chat/x", "base_url": URL, "api_key_env": "MINE"}, {}, "MINE is not set"),
        ({"model": "chat/x", "api_key_env": "sk-hidden"}, {}, "give its name, not the key"),
        ({"model": "chat/x"}, {"OPENAI_API_KEY": "sk-hidden\nmore"}, "line break"),
        ({"model": "chat/x", "base_url": "me:hidden@127.0.0.1:8000"}, {}, "base URL is not valid"),
        ({"model": "chat/x", "base_url": "http://me:hidden/x@127.0.0.1"}, {}, "URL is not valid"),
        ({"model": "chat/x", "base_url": URL, "headers": {"A hidden": "x"}}, {}, "name is not"),
        ({"model": "chat/x", "base_url": URL, "headers": {"A": "hidden\nB: c"}}, {}, "character"),
        ({"model": "chat/x", "base_url": URL, "headers": {"A": "hidden ${T}"}}, {}, "T is not set"),
    ],
)
def test_wrong_usage_is_refused_without_quoting_a_secret(options, environment, said):
    with pytest.raises(StatusError, match=said) as caught:
        open_provider(ModelOptions(**options), environment)
    assert caught.value.status.exit_code == 2
    assert "hidden" not in str(caught.value)


def test_the_named_variable_and_the_url_variable_are_used():
    environment = {"OPENAI_BASE_URL": URL, "OPENAI_API_KEY": "usual", "MINE": " chosen\n"}
    endpoint = find_endpoint(OPENAI, None, "MINE", environment)
    assert (endpoint.url, endpoint.key) == (URL, "chosen")
    assert "chosen" not in repr(endpoint)


@given(st.from_regex(r"sk-[A-Za-z0-9_/+=-]{8,40}", fullmatch=True), st.text(), st.text())
def test_a_key_is_hidden_wherever_it_stands(key, before, after):
    secrets, text = Secrets([key]), before + key + after
    assert key not in secrets.hide_in_error(text)
    assert key not in secrets.hide_in_record(Notice(text=text)).text


@pytest.mark.parametrize("key", ["x", "EMPTY", "placeholder"])
def test_a_dummy_key_does_not_change_a_kernel(key):
    code = Notice(text=f"float {key} = 0;")
    assert Secrets([key]).hide_in_record(code) == code
    assert Secrets([key]).hide_in_error(f"Wrong key {key}.") == "Wrong key [redacted]."


@pytest.mark.parametrize(
    ("header", "low_s", "high_s"),
    [("7", 7, 7), ("99999", 120, 120), ("Thu, 01 Jan 2015 00:00:00 GMT", 0, 0), ("nan", 3, 5)],
)
def test_the_wait_follows_retry_after_within_bounds(header, low_s, high_s):
    fault = http_fault(429, None, {"retry-after": header})
    assert low_s <= RetryPolicy().wait_s(fault, retries_made=2) <= high_s


def test_reasoning_that_is_counted_beside_the_output_is_not_taken_out_of_it():
    usage = {"in": 10, "out": 50, "out_details": {"reasoning_tokens": 30}, "total_tokens": 90}
    assert split_tokens(usage, "in", "out") == Tokens(input=10, output=50, reasoning=30)


@pytest.mark.parametrize(
    ("model", "url", "cost_usd"),
    [
        ("openai/gpt-5", OPENAI.url, (700 * 1.25 + 300 * 0.125 + 100 * 10) / 1e6),
        ("anthropic/claude-sonnet-4-6", "https://gateway.example", (2100 + 90 + 1500) / 1e6),
        ("chat/gpt-5", "https://gateway.example/v1", None),
        *[("openai/gpt-5", f"http://{host}:8000/v1", None) for host in LOOPBACK],
    ],
)
def test_the_list_price_follows_the_host(model, url, cost_usd):
    tokens = Tokens(input=700, cached=300, output=60, reasoning=40)
    assert list_price_usd(Agent(model=model, base_url=url), tokens) == pytest.approx(cost_usd)


def test_thinking_that_only_the_total_shows_counts_as_reasoning():
    usage = {"in": 1000, "out": 200, "total_tokens": 8700}
    assert split_tokens(usage, "in", "out") == Tokens(input=1000, output=200, reasoning=7500)


@given(*[st.integers(1, 10**6)] * 2, st.integers(0, 10**6), st.floats(0, 1))
def test_tokens_add_up_to_the_servers_total(read, written, beside, share):
    details = {"reasoning_tokens": int((written + beside) * share)}
    usage = {"in": read, "out": written, "out_details": details}
    total = read + written + beside
    assert split_tokens(usage | {"total_tokens": total}, "in", "out").total == total


def anthropic_error(kind, message):
    return {"type": "error", "error": {"type": kind, "message": message}}


@pytest.mark.parametrize(
    ("status", "body", "kind"),
    [
        (400, [{"error": {"code": 400, "message": GEMINI_FULL}}], "context_full"),
        (400, {"code": "Client specified an invalid argument", "error": XAI_FULL}, "context_full"),
        (400, anthropic_error("invalid_request_error", "Your credit balance is too low"), "quota"),
        (400, {"message": "You have reached your specified workspace API usage limits"}, "quota"),
        (
            429,
            anthropic_error("rate_limit_error", "You have reached your API usage limits"),
            "quota",
        ),
        (429, anthropic_error("rate_limit_error", "Too many tokens a minute"), "rate_limit"),
        (200, {"error": {"code": 400, "message": "top_k is not valid"}}, "bad_request"),
    ],
)
def test_each_providers_errors_are_told_apart(status, body, kind):
    assert http_fault(status, body, {}).kind == kind


@pytest.mark.parametrize(
    ("given", "name"),
    [
        (" Text ", "text"),
        ("run_correctness, Compile_Kernel", "compile_kernel,run_correctness,submit_kernel"),
        (["submit_kernel"], "submit_kernel"),
        (["profile_kernel", "run_correctness", "compile_kernel", "get_gpu_specs"], "default"),
    ],
)
def test_a_tool_set_has_one_name(given, name):
    assert name_tool_set(given) == name == name_tool_set(name)


@pytest.mark.parametrize("given", ["", [], "text,compile_kernel", "profile", 3, [3]])
def test_an_unknown_tool_set_is_refused(given):
    with pytest.raises(ValueError, match="should be"):
        name_tool_set(given)

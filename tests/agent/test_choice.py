"""Choosing a provider, its endpoint and its key. Nothing here makes a request."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kettle.agent.providers.choice import ModelOptions, open_provider
from kettle.agent.providers.endpoint import OPENAI, find_endpoint
from kettle.agent.providers.faults import http_fault
from kettle.agent.providers.openai_sdk import split_tokens
from kettle.agent.retries import Patience
from kettle.agent.secrets import Secrets
from kettle.record.errors import StatusError
from kettle.record.events import Notice, Tokens

URL = "http://127.0.0.1:8000/v1"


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
    assert low_s <= Patience().wait_s(fault, retries_made=2) <= high_s


def test_reasoning_that_is_counted_beside_the_output_is_not_taken_out_of_it():
    usage = {"in": 10, "out": 50, "out_details": {"reasoning_tokens": 30}, "total_tokens": 90}
    assert split_tokens(usage, "in", "out") == Tokens(input=10, output=50, reasoning=30)

"""What the tests of the three protocols share."""

import pytest

from kettle.record.folder import RunFolder
from kettle.report.pages import write_report
from tests.support import wire
from tests.support.wire import Say, call

KEY = "sk-test-0123456789abcdefghij"
ENVIRONMENT = {"OPENAI_API_KEY": KEY, "ANTHROPIC_API_KEY": KEY}
CLAUDE = "claude-sonnet-4-6"
PROTOCOLS = {"openai": wire.Responses(), "anthropic": wire.Messages(), "chat": wire.Chat()}
CHECK = Say("Checking.", [call("run_correctness", "correct")], reasoning="First thoughts.")
SUBMIT = Say(calls=[call("submit_kernel", "correct 2")])


def only(*prefixes):
    return pytest.mark.parametrize("prefix", prefixes)


def conversation(request):
    return request.body.get("messages") or request.body["input"]


def stored_text(root):
    write_report(RunFolder(root))
    return "".join(path.read_text() for path in root.rglob("*") if path.is_file())

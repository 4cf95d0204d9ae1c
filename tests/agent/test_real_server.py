"""Episodes of a real model on a real inference server, which `KETTLE_TEST_MODEL_URL` names.

Any small model will do, since its kernels need not be right. With llama.cpp:

    llama-server -m MODEL.gguf --port 8000
    KETTLE_TEST_MODEL_URL=http://127.0.0.1:8000/v1 pytest tests/agent/test_real_server.py

`KETTLE_TEST_MODEL` is the model's name, for a server that checks it. The model's chat template
must know tools. A server that has only Chat Completions needs `-k chat`.
"""

import os

import pytest

from kettle.agent.launch import Plan, run_episode
from kettle.agent.prompt_options import read_prompt
from kettle.agent.providers.choice import ModelOptions
from kettle.judge.options import JudgeOptions
from kettle.record.events import Limits
from kettle.record.folder import RunFolder
from kettle.record.log import read_episode
from tests.api.tiny import PROBLEM

URL = os.environ.get("KETTLE_TEST_MODEL_URL")
TASK = "Copy this Python file into a code block, and rename Model to ModelNew.\n\n{{ source }}"

pytestmark = pytest.mark.skipif(not URL, reason="KETTLE_TEST_MODEL_URL names no server")


@pytest.fixture
def play(tmp_path, prefix):
    def play(tool_set, **extra_body):
        (problem := tmp_path / "double.py").write_text(PROBLEM)
        name = f"{prefix}/{os.environ.get('KETTLE_TEST_MODEL', 'any')}"
        sampling = {"temperature": 0, "top_p": 0.9, "max_output_tokens": 160}
        sampling["extra_body"] = {"seed": 1, **extra_body}
        plan = Plan(
            problem=str(problem),
            model=ModelOptions(model=name, base_url=URL, **sampling),
            judge=JudgeOptions(target="cpu", allow_pytorch=True),
            tool_set=tool_set,
            prompt=read_prompt("", TASK),
            limits=Limits(turns=2),
        )
        folder = RunFolder(tmp_path / "runs")
        episode = read_episode(folder.log(run_episode(plan, folder).name))
        assert episode.scored, episode.end.message
        assert episode.header.agent.model_dump(include=set(sampling)) == sampling
        for turn in episode.turns:
            tokens = turn.reply.tokens
            assert tokens.input + tokens.cached > 30
            assert 0 < tokens.output + tokens.reasoning <= 160
            assert (turn.faults, turn.reply.cost_usd) == ([], None)
        return episode

    return play


def test_a_model_calls_tools(play, prefix):
    must_call = {"type": "any"} if prefix == "anthropic" else "required"
    episode = play("get_gpu_specs", tool_choice=must_call)
    assert episode.turns[0].tool_replies()


def test_a_model_with_no_tools_has_its_code_judged(play):
    episode = play("text")
    assert len(episode.turns) == 2
    assert [attempt.submitted for attempt in episode.attempts][-2:] == [False, True]

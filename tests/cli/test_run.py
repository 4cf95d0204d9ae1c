"""`kettle run` and `kettle report`, as a user starts them, with the real tools."""

import json
import os
import signal
import subprocess
import sys

import pytest

from kettle.agent.prompts import EXAMPLES
from kettle.record.folder import RunFolder
from kettle.record.log import read_episode
from tests.support.server import Hang, ScriptedServer, error
from tests.support.wire import Say, call

KETTLE = [sys.executable, "-m", "kettle"]
KEY = "sk-test-0123456789abcdefghij"


def example(name):
    return (EXAMPLES / f"{name}.py.txt").read_text()


@pytest.fixture
def start(tmp_path):
    (tmp_path / "ramp.py").write_text(example("problem"))
    # With an ASCII stdout, as on machines that have no locale.
    settings = {"OPENAI_API_KEY": KEY, "no_proxy": "127.0.0.1", "PYTHONIOENCODING": "ascii"}
    environment = os.environ | settings

    def start(*arguments):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        return subprocess.Popen([*KETTLE, *arguments], cwd=tmp_path, env=environment, **pipes)

    return start


@pytest.fixture
def kettle(start):
    def kettle(*arguments):
        process = start(*arguments)
        output = process.communicate(timeout=600)
        return subprocess.CompletedProcess(arguments, process.returncode, *output)

    return kettle


def chat(server):
    return "run", "ramp.py", "--target", "cpu", "--model", "chat/m", "--base-url", server.url


def test_an_episode_is_recorded_replayed_and_reported(kettle, tmp_path):
    script = [
        Say("First try.", [call("compile_kernel", "class ModelNew(:")]),
        Say(calls=[call("submit_kernel", f"```python\n{example('cpp')}```")]),
    ]
    with ScriptedServer(*script) as server:
        first = kettle(*chat(server), "--json")
    assert first.returncode == 0, first.stderr
    summary = json.loads(first.stdout)
    assert (summary["status"], summary["turns"], summary["backend"]) == ("correct", 2, "cpp")
    assert summary["verdict"]["timing"]["speedup"] > 0
    assert "compile_kernel FAILED" in first.stderr
    assert server.requests[1].body["messages"][3]["content"].startswith("compile_kernel FAILED")
    recorded = (tmp_path / summary["log"]).read_bytes()

    second = kettle("run", "ramp.py", "--target", "cpu", "--model", f"replay/{summary['log']}")
    assert second.returncode == 0, second.stderr
    assert "(replay)" in second.stdout
    assert "Replay" in (tmp_path / second.stdout.splitlines()[-1]).read_text()
    assert (tmp_path / summary["log"]).read_bytes() == recorded

    report = kettle("report", "runs")
    assert (report.returncode, report.stdout) == (0, "runs/report/index.html\n")
    assert (tmp_path / "runs/report/index.html").read_text().count('href="episodes/') == 2


@pytest.mark.slow
@pytest.mark.parametrize(
    ("backend", "target"),
    [
        ("triton", "cpu"),
        pytest.param("triton", "cuda", marks=pytest.mark.gpu),
        pytest.param("cuda", "cuda", marks=pytest.mark.gpu),
    ],
)
def test_the_prompts_example_is_correct_as_a_single_turn(kettle, backend, target):
    options = ["--backend", backend, "--target", target, "--tools", "single-turn", "--json"]
    with ScriptedServer(Say(f"Here:\n```python\n{example(backend)}```\nEnjoy.")) as server:
        done = kettle(*chat(server), *options)
    assert (done.returncode, json.loads(done.stdout)["status"]) == (0, "correct"), done.stdout
    assert [tool["function"]["name"] for tool in server.requests[0].body["tools"]] == [
        "submit_kernel"
    ]


@pytest.mark.slow
def test_no_submission_exits_with_1(kettle):
    with ScriptedServer(Say(calls=[call("get_gpu_specs")])) as server:
        done = kettle(*chat(server), "--max-turns", "1")
    assert (done.returncode, done.stdout.splitlines()[0]) == (1, "Out of turns")


@pytest.mark.slow
def test_a_provider_fault_exits_with_3_and_shows_no_key(kettle):
    with ScriptedServer(error(401, f"Wrong key {KEY}")) as server:
        done = kettle(*chat(server))
    assert done.returncode == 3
    assert "Wrong key [redacted]. Check the API key." in done.stdout
    assert KEY not in done.stdout + done.stderr


@pytest.mark.slow
def test_ctrl_c_leaves_a_record_and_a_page(start, tmp_path):
    with ScriptedServer(Hang()) as server:
        process = start(*chat(server))
        while not server.asked.wait(0.1):
            assert process.poll() is None, process.stderr.read()
        process.send_signal(signal.SIGINT)
        output, errors = process.communicate(timeout=60)
    assert (process.returncode, "Traceback" in errors) == (130, False)
    assert "Interrupted" in (tmp_path / output.splitlines()[-1]).read_text()
    assert read_episode(RunFolder(tmp_path / "runs").logs()[0]).end.ending == "interrupted"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "said"),
    [
        (["--model", "gpt"], "PROVIDER/NAME"),
        (["--model", "replay/absent.toml"], "no replay"),
        (["--model", "replay/demo", "--max-seconds", "nan"], "above 0"),
        (["--model", "replay/demo", "--backend", "cuda", "--target", "cpu"], "cuda target"),
        (["--model", "replay/demo", "--tools", "single-turn", "--max-turns", "3"], "one turn"),
        (["--model", "replay/demo", "--out", "ramp.py"], "change --out"),
    ],
)
def test_wrong_usage_exits_with_2_and_records_nothing(kettle, tmp_path, options, said):
    done = kettle("run", "ramp.py", *options)
    assert (done.returncode, said in done.stderr) == (2, True), done.stderr
    assert not (tmp_path / "runs").exists()


@pytest.mark.slow
def test_a_model_with_no_tools_and_a_prompt_and_sampling_of_the_users(kettle, tmp_path):
    (tmp_path / "task.j2").write_text("{{ examples[0].answer }}Now:\n{{ source }}")
    (tmp_path / "answer.py").write_text("# An answer.\n")
    options = ["--tools", "text", "--max-turns", "2", "--temperature", "0.7", "--top-p", "0.9"]
    options += [
        "--system-prompt",
        "",
        "--task-template",
        "@task.j2",
        "--example",
        "ramp.py,answer.py",
    ]
    options += ["--extra-body", '{"seed": 3}', "--header", "X-Token: header-secret-1", "--json"]
    replies = Say(f"```python\n{example('cpp')}```"), Say("```python\nclass ModelNew(:\n```")
    with ScriptedServer(*replies) as server:
        done = kettle(*chat(server), *options)
    assert done.returncode == 0, done.stderr
    request = server.requests[1]
    assert [request.body[key] for key in ("temperature", "top_p", "seed")] == [0.7, 0.9, 3]
    assert request.body["messages"][0]["content"].startswith("# An answer.\nNow:\n")
    assert request.headers["x-token"] == "header-secret-1"
    episode = read_episode(tmp_path / json.loads(done.stdout)["log"])
    assert [each.verdict.status for each in episode.attempts] == [
        "correct",
        "syntax_error",
        "correct",
    ]
    assert episode.header.prompt_name.startswith("custom-")


@pytest.mark.slow
@pytest.mark.parametrize(
    "option",
    [("--top-p", "2"), ("--extra-body", "[1]"), ("--header", "hidden"), ("--tools", "compile")],
)
def test_a_wrong_option_is_named_and_nothing_is_recorded(kettle, tmp_path, option):
    done = kettle("run", "ramp.py", "--model", "replay/demo", *option)
    assert (done.returncode, option[0] in done.stderr, "hidden" in done.stderr) == (2, True, False)
    assert not (tmp_path / "runs").exists()

"""The official client against the real `kettle mcp`."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import anyio
import pytest

from kettle.agent.prompts import EXAMPLES
from kettle.record.folder import RunFolder
from kettle.record.log import read_episode
from kettle.rl import RewardFunction
from kettle.serve.rl.export import Export, Selection
from kettle.tools.editing import candidate_name
from kettle.tools.registry import TOOLS
from tests.api.tiny import (
    PROBLEM,
    QUICK,
    RIGHT,
    STUCK,
    WRONG,
    candidate,
    is_running,
    stuck_runners,
    wait_for,
)
from tests.executor.live import TOKEN

mcp = pytest.importorskip("mcp")

COMMAND = [sys.executable, "-m", "kettle", "mcp", "--target", "cpu"]


def drive(folder, session, *flags):
    async def connected():
        server = mcp.StdioServerParameters(
            command=COMMAND[0], args=[*COMMAND[1:], *flags], env=dict(os.environ), cwd=folder
        )
        info = mcp.types.Implementation(name="Test Agent", version="1")
        async with mcp.Client(server, client_info=info) as client:
            await session(client)

    anyio.run(connected)
    return episodes_in(folder)


def episodes_in(folder):
    return [read_episode(log) for log in RunFolder(folder / "runs").logs()]


async def ask(client, tool, error=False, **arguments):
    result = await client.call_tool(tool, arguments)
    assert result.is_error is error, result.content[0].text
    return result.content[0].text


async def until(condition):
    with anyio.fail_after(120):
        while not condition():
            await anyio.sleep(0.05)


def test_a_whole_episode(tmp_path):
    kernel = (EXAMPLES / "cpp.py.txt").read_text()
    (ramp := tmp_path / "ramp.py").write_text((EXAMPLES / "problem.py.txt").read_text())
    (tmp_path / "my kernel.py").write_text(kernel, encoding="utf-8-sig", newline="\r\n")

    async def session(client):
        listed = [tool.name for tool in (await client.list_tools()).tools]
        more = ["list_candidates", "get_candidate", "compare_kernels"]
        assert listed == ["list_problems", "read_problem", *TOOLS, *more]
        assert "rmsnorm_residual_gate (level" in await ask(client, "list_problems", pattern="rms*")
        assert "get_gpu_specs PASSED" in await ask(client, "get_gpu_specs")
        assert "No problem is chosen" in await ask(client, "static_check", True, kernel_code="x")
        assert "@triton.jit" in await ask(
            client, "read_problem", problem=str(ramp), backend="triton"
        )
        task = await ask(client, "read_problem", backend="cpp")
        assert all(part in task for part in ("Rules:", "float32[300, 1001]", kernel.strip()))
        for words, arguments in {
            "either kernel_path or": {"kernel_code": "x", "kernel_path": "ramp.py"},
            "no file": {"kernel_path": "\0"},
            "no argument problem_path": {"kernel_code": "x", "problem_path": "other.py"},
            "must be a string": {"kernel_path": 3},
        }.items():
            assert words in await ask(client, "run_correctness", True, **arguments)
        assert "cannot run" in await ask(client, "read_problem", True, backend="cuda")
        with pytest.raises(mcp.MCPError, match="no such tool"):
            await client.call_tool("polish_kernel")
        assert episodes_in(tmp_path) == []

        wrong = kernel.replace("x, self.slope", "x, 2.0")
        reply = await ask(client, "run_correctness", kernel_code=wrong)
        assert reply.startswith("run_correctness FAILED")
        page = Path(reply.rpartition("Trace page: ")[2])
        assert "run_correctness FAILED" in page.read_text()
        for tool in ("get_gpu_specs", "measure_roofline"):
            assert f"{tool} PASSED" in await ask(client, tool)
        for tool in ("static_check", "compile_kernel", "profile_kernel"):
            assert f"{tool} PASSED" in await ask(client, tool, kernel_path="my kernel.py")
        assert "needs a GPU" in await ask(client, "sanitize_kernel", True, kernel_code=kernel)
        assert "syntax_error" in await ask(client, "disassemble_kernel", kernel_code="def (")
        reply = await ask(client, "submit_kernel", problem="ramp.py", kernel_path="my kernel.py")
        assert reply.startswith("submit_kernel PASSED")
        assert "Submitted kernel" in page.read_text()
        assert str(page) not in await ask(client, "run_correctness", kernel_code=wrong)

    first, second = drive(tmp_path, session)
    assert (first.header.prompt, first.header.agent.model) == (None, "mcp/Test Agent")
    assert (len(first.turns), first.end.ending, first.submission.code) == (9, "submitted", kernel)
    assert first.submission.speedup > 0
    assert second.end.ending == "stopped"
    attempts = first.attempts[0], first.submission, second.attempts[0]
    assert len({each.verdict.seed for each in attempts}) == 3
    (line,) = Export(RunFolder(tmp_path / "runs"), Selection(correct=True)).lines()
    messages = json.loads(line)["messages"]
    assert "float32[300, 1001]" in messages[1]["content"]
    assert messages[-1]["tool_calls"][0]["function"]["arguments"] == {"kernel_code": kernel}


@pytest.mark.slow
def test_work_goes_on_after_a_restart_at_any_precision_and_workload(tmp_path):
    rows = "WORKLOADS = {'one': {'rows': 1}, 'two': {'rows': 2}}\n"
    rows += "def get_inputs(rows):\n    return [torch.randn(rows, 33)]\n"
    (tmp_path / "scale.py").write_text(PROBLEM + rows)
    slow = candidate("time.sleep(0.02)\nx + x", top="import time")
    fast = slow.replace("time.sleep(0.02)", "pass")
    one = {"problem": "scale.py", "workload": "one"}

    async def before(client):
        assert "No candidate is correct" in await ask(client, "get_candidate", True, **one)
        reply = await ask(client, "profile_kernel", kernel_code=slow, note="A first try.", **one)
        assert f"is called {candidate_name(slow)}." in reply

    async def after(client):
        edits = [{"old": "time.sleep(0.02)", "new": "pass"}]
        assert "edit_kernel PASSED" in await ask(client, "edit_kernel", edits=edits, **one)
        assert "not in the file" in await ask(client, "edit_kernel", True, edits=edits, **one)
        listing = await ask(client, "list_candidates", **one)
        assert "A first try." in listing
        assert f"{candidate_name(fast)} (from {candidate_name(slow)})" in listing
        assert (await ask(client, "get_candidate", **one)).endswith(fast)
        names = {"a": candidate_name(slow), "b": candidate_name(fast)}
        assert "B is faster" in await ask(client, "compare_kernels", **names, **one)
        assert "No candidate" in await ask(client, "compare_kernels", True, a="k0", b="k1", **one)
        assert "needs a GPU" in await ask(client, "list_candidates", True, clock="device", **one)
        assert "tried: 0" in await ask(client, "list_candidates", precision="BF16")
        await ask(client, "run_correctness", candidate=names["b"], precision="bf16")
        assert "bad_problem" in await ask(client, "list_candidates", True, workload="three")

    drive(tmp_path, before, "--allow-pytorch")
    *_, last = episodes = drive(tmp_path, after, "--allow-pytorch")
    judged = [[w.name for w in each.attempts[0].verdict.workloads] for each in episodes]
    assert judged == [["one"], ["one"], ["one", "two"]]
    assert (last.attempts[0].verdict.precision, last.attempts[0].code) == ("bf16", fast)


@pytest.mark.slow
def test_there_is_no_best_once_a_module_of_the_problem_has_changed(tmp_path):
    (tmp_path / "scale.py").write_text(f"from layers import N\n{PROBLEM.replace('x * 2', 'x * N')}")
    (tmp_path / "layers.py").write_text("N = 2")

    async def session(client):
        await ask(client, "run_correctness", problem="scale.py", kernel_code=RIGHT)
        assert (await ask(client, "get_candidate")).endswith(RIGHT)
        (tmp_path / "layers.py").write_text("N = 3")
        assert "No candidate is correct" in await ask(client, "get_candidate", True)
        assert "correct" not in await ask(client, "get_candidate", candidate=candidate_name(RIGHT))

    drive(tmp_path, session, "--allow-pytorch")


@pytest.mark.slow
def test_a_timeout_is_forgotten_under_a_longer_limit(tmp_path):
    (tmp_path / "scale.py").write_text(PROBLEM)
    late = {"problem": "scale.py", "kernel_code": f"import time\ntime.sleep(5)\n{RIGHT}"}

    async def before(client):
        await ask(client, "run_correctness", **late)
        assert "timeout" in await ask(client, "list_candidates")

    async def after(client):
        await ask(client, "run_correctness", **late)
        assert (await ask(client, "get_candidate")).endswith(late["kernel_code"])

    drive(tmp_path, before, "--allow-pytorch", "--timeout", "3")
    drive(tmp_path, after, "--allow-pytorch")


@pytest.mark.slow
def test_every_name_that_a_reply_gives_can_be_used(tmp_path):
    (tmp_path / "other").mkdir()
    (tmp_path / "scale.py").write_text(PROBLEM)
    (tmp_path / "other/scale.py").write_text(PROBLEM.replace("x * 2", "x * 3"))
    name = candidate_name(RIGHT)

    async def session(client):
        assert name in await ask(client, "static_check", problem="scale.py", kernel_code=RIGHT)
        assert (await ask(client, "get_candidate", candidate=name)).endswith(RIGHT)
        await ask(client, "compile_kernel", candidate=name)
        await ask(client, "run_correctness", candidate=name, note="It adds.")
        assert "It adds." in await ask(client, "list_candidates")
        await ask(client, "run_correctness", problem="other/scale.py", kernel_code=WRONG)
        edits = [{"old": "x + x", "new": "2 * x"}]
        assert "PASSED" in await ask(client, "edit_kernel", problem="scale.py", edits=edits)

    drive(tmp_path, session, "--allow-pytorch")


@pytest.mark.slow
def test_progress_cancelling_and_an_edited_problem(tmp_path):
    (file := tmp_path / "scale.py").write_text(PROBLEM)
    reports = []

    async def note(progress, total, message):
        reports.append(progress)

    async def session(client):
        async with anyio.create_task_group() as group:
            arguments = {"problem": "scale.py", "kernel_code": STUCK}
            group.start_soon(client.call_tool, "submit_kernel", arguments, None, note)
            await until(lambda: stuck_runners() and len(reports) > 1)
            assert "PASSED" in await ask(client, "list_problems")
            group.cancel_scope.cancel()
        assert "run_correctness PASSED" in await ask(client, "run_correctness", kernel_code=RIGHT)
        assert stuck_runners() == []
        file.write_text(PROBLEM.replace("x * 2", "x * 3"))
        reply = await ask(client, "run_correctness", kernel_code=RIGHT)
        assert "run_correctness FAILED" in reply
        assert "has changed" in reply
        for named in ({"problem": "scael.py"}, {}):
            assert "bad_problem" in await ask(
                client, "static_check", True, kernel_code=RIGHT, **named
            )

    before, after = drive(tmp_path, session, "--allow-pytorch")
    assert reports == sorted(set(reports))
    assert [turn.results[0].handling for turn in before.turns] == ["skipped", "ran"]
    assert (before.end.ending, after.end.ending) == ("interrupted", "stopped")
    assert "x * 3" in after.header.task.source


@pytest.mark.slow
@pytest.mark.parametrize("leaving", ["closing stdin", "SIGTERM"])
def test_an_older_client_that_leaves_in_mid_call(tmp_path, leaving):
    (tmp_path / "scale.py").write_text(PROBLEM)
    client = {"name": "old", "version": "1"}
    hello = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": client}
    code = f"print('noise', flush=True)\n{STUCK}"
    call = {"name": "run_correctness", "arguments": {"problem": "scale.py", "kernel_code": code}}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(COMMAND, cwd=tmp_path, **pipes) as server:

        def send(**message):
            print(json.dumps({"jsonrpc": "2.0", **message}), file=server.stdin, flush=True)

        send(id=1, method="initialize", params=hello)
        assert json.loads(server.stdout.readline())["result"]["serverInfo"]["name"] == "kettle"
        send(method="notifications/initialized")
        send(id=2, method="tools/call", params=call)
        (runner,) = wait_for(stuck_runners)
        server.terminate() if leaving == "SIGTERM" else server.stdin.close()
        assert all(json.loads(line)["jsonrpc"] == "2.0" for line in server.stdout)
        assert server.wait() == (-signal.SIGTERM if leaving == "SIGTERM" else 0)
    assert not is_running(runner)
    (episode,) = episodes_in(tmp_path)
    assert (episode.header.agent.model, episode.end.ending) == ("mcp/old", "stopped")
    assert "cancelled" in RunFolder(tmp_path / "runs").page(episode.name).read_text()


@pytest.mark.slow
def test_a_remote_judge_serves_the_agent_and_a_trainer(server, tmp_path, monkeypatch):
    (tmp_path / "scale.py").write_text(PROBLEM)
    monkeypatch.setenv("KETTLE_TOKEN", TOKEN)

    async def session(client):
        async with anyio.create_task_group() as group:
            arguments = {"problem": "scale.py", "kernel_code": STUCK}
            group.start_soon(client.call_tool, "run_correctness", arguments)
            await until(lambda: stuck_runners(server.process.pid))
            group.cancel_scope.cancel()
        await until(lambda: not stuck_runners())
        assert "run_correctness PASSED" in await ask(client, "run_correctness", kernel_code=RIGHT)

    (episode,) = drive(tmp_path, session, "--remote", server.url, "--allow-pytorch")
    rewards = RewardFunction(remote=server.url, **QUICK)
    assert rewards(completions=[RIGHT, WRONG], problem=[PROBLEM] * 2) == [0.5, 0]
    assert [turn.results[0].handling for turn in episode.turns] == ["skipped", "ran"]


def test_a_missing_sdk_is_named_with_its_install_command():
    script = "import sys; sys.modules['mcp'] = None; from kettle.cli.main import main; main()"
    done = subprocess.run([sys.executable, "-c", script, "mcp"], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (3, "")
    assert "pip install 'mcp" in done.stderr

"""A runner's limits, and that nothing is left behind when a candidate or kettle dies."""

import os
import socket
import subprocess
import sys
import time
import uuid

import psutil
import pytest

from kettle.judge.candidate import Candidate
from kettle.judge.client import Judge
from kettle.judge.options import JudgeOptions
from kettle.settings import cache_folder
from tests.support.sources import candidate, problem

SINE = problem("x.sin()")
IMPORTS = "import ctypes, os, socket, subprocess, sys, time"


def sleeper():
    """A command that can be told from every other process."""
    return ["sleep", f"90.{uuid.uuid4().int % 10**9}"]


def running(command):
    return [each for each in psutil.process_iter(["cmdline"]) if each.info["cmdline"] == command]


def eventually(condition, timeout_s=60):
    deadline = time.monotonic() + timeout_s
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.05)
    return condition()


FAILURES = {
    "ctypes.string_at(0)": ("runtime_error", "SIGSEGV"),
    "os._exit(0)": ("runtime_error", "status 0"),
    "sys.exit(0)": ("runtime_error", "SystemExit"),
    "input()": ("runtime_error", "EOFError"),
    "while True: pass": ("timeout", "5 s"),
    "for _ in range(1024): print('x' * 2**20)": ("runtime_error", "printed more than"),
    "torch.empty(2**40, device=x.device)": ("out_of_memory", "memory"),
    "held = [bytes(2**28) for _ in range(64)]": ("out_of_memory", "MemoryError"),
    "[subprocess.Popen(['sleep', '9']) for _ in range(70)]; time.sleep(9)": (
        "runtime_error",
        "processes",
    ),
}


@pytest.mark.parametrize("deed", FAILURES)
def test_after_a_failure_nothing_is_left_and_the_next_verdict_is_right(check, deed):
    status, said = FAILURES[deed]
    child, options = sleeper(), {"timeout_s": 5 if status == "timeout" else 60, "memory_gb": 2}
    verdict = check(
        SINE, candidate(f"subprocess.Popen({child})\n{deed}\nx", top=IMPORTS), **options
    )
    assert (verdict.status, said in verdict.message) == (status, True), verdict.message
    assert len(verdict.model_dump_json()) < 10_000
    assert eventually(lambda: not running(child))
    assert check(SINE, **options).status == "correct"


def test_nothing_outlives_a_killed_kettle(tmp_path, target):
    child, imports = sleeper(), "import torch, torch.nn as nn\n"
    (tmp_path / "p.py").write_text(f"{imports}import torch._dynamo\n{SINE}")
    (tmp_path / "c.py").write_text(imports + candidate(f"subprocess.run({child})", top=IMPORTS))
    command = [sys.executable, "-m", "kettle", "check", "p.py", "c.py", "--target", target]
    scratch = tmp_path / "scratch"
    scratch.mkdir()
    with subprocess.Popen(
        command, cwd=tmp_path, env={**os.environ, "TMPDIR": str(scratch)}
    ) as kettle:
        assert eventually(lambda: running(child))
        family = psutil.Process(kettle.pid).children(recursive=True)
        kettle.kill()

    def is_gone(process):
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE

    assert len(family) >= 4
    assert eventually(lambda: all(map(is_gone, family)))
    assert list(scratch.iterdir()) == []


def attempt(check, guard, deed):
    """What happens when a candidate tries `deed` as it is imported."""
    top = (
        f"{IMPORTS}\ntry:\n    {deed}\n    print('allowed')\nexcept OSError:\n    print('refused')"
    )
    verdict = check(SINE, candidate("x.sin()", top=top))
    assert verdict.status == "correct", verdict.message
    if guard not in verdict.guards:
        pytest.skip(f"this machine has no {guard} guard")
    return verdict.output.strip()


def test_only_the_scratch_folder_can_be_written(check, tmp_path):
    record = tmp_path / "events.jsonl"
    record.write_text("kept")
    cache_folder().mkdir(parents=True, exist_ok=True)
    assert attempt(check, "files", "open('mine', 'w').write('x')") == "allowed"
    for deed in (
        f"open({str(record)!r}, 'a')",
        f"os.remove({str(record)!r})",
        f"os.truncate({str(record)!r}, 0)",
        f"os.mkdir({str(cache_folder() / 'planted')!r})",
    ):
        assert attempt(check, "files", deed) == "refused", deed
    assert record.read_text() == "kept"


def test_there_is_no_network(check):
    with socket.create_server(("127.0.0.1", 0)) as server:
        assert (
            attempt(check, "network", f"socket.create_connection({server.getsockname()})")
            == "refused"
        )


def test_other_processes_are_out_of_reach(check):
    assert attempt(check, "files", f"open('/proc/{os.getpid()}/environ').read()") == "refused"
    assert attempt(check, "signals", f"os.kill({os.getpid()}, 0)") == "refused"


@pytest.mark.parametrize("target", ["cpu"])
def test_a_large_workspace_of_bytes_is_not_copied_by_the_judge(check):
    workspace = "workspace = torch.empty(2**29 + 1, dtype=torch.uint8)"
    verdict = check(SINE, candidate("x.sin()", top=workspace), memory_gb=2, allow_pytorch=False)
    assert "no kernel of its own" in verdict.message


def test_a_limit_beyond_any_machine_is_no_limit():
    with Judge(None, JudgeOptions(target="cpu", memory_gb=1e300)) as judge:
        assert judge.build(Candidate(code="class ModelNew: ...")).status == "built"


def test_keys_never_reach_a_runner(monkeypatch):
    for name in ("OPENAI_API_KEY", "CUDA_LICENCE_TOKEN", "ANYTHING"):
        monkeypatch.setenv(name, "hunter2")
    code = (
        "import os\nclass ModelNew: ...\n"
        "print('hunter2' in str(os.environ) + open('/proc/self/environ').read())"
    )
    with Judge(None, JudgeOptions(target="cpu")) as judge:
        assert judge.build(Candidate(code=code)).output == "False\n"

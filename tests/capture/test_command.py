"""`kettle capture`, with the script in a process of its own."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from kettle.record.capture import Capture

DECODER = Path(__file__).with_name("decoder.py")
SCRIPT = """
import io, sys, torch
from decoder import Config, Decoder

sys.stdout = io.TextIOWrapper(sys.stdout.buffer, encoding="utf-8")
print("loading")
Decoder(Config(width=int(sys.argv[2]))).eval().generate(torch.randn(2, 9, 16), steps=1)
torch.nn.Linear(64, 64)(torch.randn(64))
sys.exit(0)
"""
BRING_UP = """
import pathlib, sys
from kettle.capture.live import bring_up

live = bring_up(pathlib.Path(sys.argv[1]))
print([tuple(call.prepare(live.model)().shape) for call in live.calls])
"""


def python(*arguments, cwd):
    return subprocess.run([sys.executable, *arguments], capture_output=True, text=True, cwd=cwd)


def capture(*arguments, cwd):
    return python("-m", "kettle", "capture", *arguments, cwd=cwd)


@pytest.mark.slow
def test_a_script_is_captured_and_brought_up_again(tmp_path):
    shutil.copy(DECODER, tmp_path)
    (tmp_path / "my run.py").write_bytes(SCRIPT.replace("\n", "\r\n").encode("utf-8-sig"))
    flags = ("--out", "out", "--top", "1", "--model", "Decoder", "--json")
    done = capture("my run.py", *flags, "--", "--width", "16", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert "loading" in done.stderr
    found = Capture.model_validate(json.loads(done.stdout))
    assert found == Capture.read(tmp_path / "out")
    assert "also runs Linear" in found.notes[0]
    [problem] = found.problems
    assert problem.file_in(tmp_path / "out").is_file()
    assert any(each.reason == "it is not among the top 1" for each in found.left_out)
    again = python("-c", BRING_UP, str(tmp_path / "out"), cwd="/")
    assert again.stdout == "[(2, 9, 16), (2, 1, 16)]\n", again.stderr


@pytest.mark.slow
@pytest.mark.parametrize(
    ("text", "code", "words"),
    [
        ("x = 1\nx.missing\n", 2, "failed at line 2: AttributeError"),
        ("import os\nos.abort()\n", 3, "SIGABRT"),
    ],
)
def test_a_script_that_fails_says_why_and_leaves_nothing(text, code, words, tmp_path):
    (tmp_path / "run.py").write_text(text)
    done = capture("run.py", "--out", "out", cwd=tmp_path)
    assert (done.returncode, done.stdout) == (code, "")
    assert words in done.stderr.splitlines()[-1]
    assert not (tmp_path / "out").exists()


def test_a_missing_script_is_refused(tmp_path):
    done = capture("run.py", "--out", "out", cwd=tmp_path)
    assert done.returncode == 2 and "run.py is not a file" in done.stderr

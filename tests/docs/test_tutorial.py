"""The tutorial shows its files as they are, and its commands print what it says."""

import os
import re
import subprocess
import sys
from itertools import pairwise
from pathlib import Path

import pytest

from tests.docs.commands import lines_of
from tests.docs.pages import ROOT, blocks_of

BLOCKS = blocks_of(ROOT / "docs/tutorial.md")
STEPS = [
    pytest.param(command, output, id=str(command))
    for command, output in pairwise(BLOCKS)
    if (command.language, output.language) == ("sh", "text")
]


def without_figures(line):
    """Times, sizes and errors differ from machine to machine."""
    return re.sub(r"-?\d[\d.,e+-]*( (µs|ms|s)\b)?", "N", " ".join(line.split()))


def test_the_code_is_that_of_the_files():
    files = [file.read_text() for file in (ROOT / "examples/tutorial").glob("*.py")]
    shown = [block for block in BLOCKS if block.language in ("python", "cpp")]
    assert shown
    for block in shown:
        assert any(block.code in text for text in files), block


@pytest.mark.slow
@pytest.mark.parametrize(("command", "output"), STEPS)
def test_a_step_prints_what_is_shown(command, output, folder, monkeypatch):
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    (line,) = lines_of(command)
    done = subprocess.run(
        line, shell=True, cwd=folder / "examples/tutorial", capture_output=True, text=True
    )
    assert done.returncode == int(output.code.startswith("incorrect")), done.stderr
    printed = {without_figures(each) for each in (done.stdout + done.stderr).splitlines()}
    # The table of launches and the hints depend on the times.
    steady = re.findall(r"^(?!Hint|Roofline)\w.*", output.code, re.MULTILINE)
    assert {without_figures(each) for each in steady if not each[0].isdigit()} <= printed

"""The three commands on a real model, as the README and the tutorial give them."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.docs.commands import lines_of, parse
from tests.docs.pages import ROOT, blocks_of


def commands(page):
    blocks = [b for b in blocks_of(ROOT / page) if b.value and ROOT / b.value == Path(__file__)]
    return [line for block in blocks for line in lines_of(block)]


STEPS = commands("docs/model-tutorial.md")


def test_the_readme_has_the_tutorials_commands():
    for line in STEPS:
        if line.startswith("kettle"):
            parse(line)
    assert commands("README.md") == ["pip install transformers", *STEPS[1:-1]]


@pytest.mark.slow
@pytest.mark.skipif(not os.environ.get("KETTLE_TEST_TUTORIAL"), reason="set KETTLE_TEST_TUTORIAL")
def test_the_steps_end_with_a_package_that_the_script_uses(folder, monkeypatch):
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    monkeypatch.setenv("PYTHONPATH", str(folder / "site"))
    for line in STEPS:
        command = line.replace("pip install", "pip install --no-deps --target site")
        done = subprocess.run(command, shell=True, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
    assert "tokens a second" in done.stdout and "FallbackWarning" not in done.stderr

"""Every Python example runs."""

import re
import subprocess
import sys

import pytest

from tests.docs.pages import DEFAULT_URL, ROOT, blocks_in


def runs():
    for page, mark in dict.fromkeys((block.page, block.mark) for block in blocks_in("python")):
        if mark is None:
            yield pytest.param(page, "cpu", id=page.name)
        if mark == "needs":
            yield pytest.param(page, "gpu", id=f"{page.name}-gpu", marks=pytest.mark.gpu)


def run_page(page, device, url=""):
    command = [sys.executable, ROOT / "tests/docs/examples.py", page, device, url]
    return subprocess.run(command, capture_output=True, text=True)


@pytest.mark.slow
@pytest.mark.parametrize(("page", "device"), list(runs()))
def test_a_pages_examples_run(page, device, folder, monkeypatch, request):
    url = request.getfixturevalue("server").url if DEFAULT_URL in page.read_text() else ""
    if device == "cpu":
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    done = run_page(page, device, url)
    assert done.returncode == 0, done.stderr
    assert not re.search("^(bad_problem|not_judged)", done.stdout, re.MULTILINE), done.stdout


def test_a_broken_example_fails_at_its_line(tmp_path):
    page = tmp_path / "page.md"
    page.write_text("```python\nx = 1\n```\n\n```python\nassert x == 2\n```\n")
    done = run_page(page, "cpu")
    assert done.returncode == 1 and 'page.md", line 6' in done.stderr

"""Every shell example is parsed, and those of kettle run unless they need a GPU."""

import os
import re
import subprocess
import sys
from pathlib import Path

import httpx2
import pytest

from kettle.record.events import Agent
from tests.docs.commands import lines_of, parse, parse_mention, shortest, words_of
from tests.docs.pages import DEFAULT_URL, PAGES, blocks_in, code_spans
from tests.executor.live import TOKEN
from tests.support.episodes import ListProvider, play, turn
from tests.support.server import ScriptedServer
from tests.support.wire import Say, call

MODEL_URL = "http://127.0.0.1:8000/v1"
NEEDS_GPU = re.compile(r":production|kernels/|best-known|--target cuda|--backend cuda")


@pytest.mark.parametrize("block", blocks_in("sh"), ids=str)
def test_a_block_is_accepted_by_its_programs(block):
    for line in lines_of(block):
        parse(line)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_commands_in_the_text_exist(page):
    for span in code_spans(page):
        if re.match(r"(kettle|make|pip|python) ", span):
            parse_mention(span)


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("kettle chekc problem.py candidate.py", "no command chekc"),
        ("kettle check problem.py", "(?i)candidate"),
        ("kettle check problem.py candidate.py [--no-timings]", "--no-timings"),
        ("kettle problems list --level two", "integer"),
        ("claude mcp add kettle -- /path/to/kettle mcp --port 1", "--port"),
        ("python examples/grpo.py --epochs 1", "grpo"),
        ("python benchmarks/kernels.py", "with -m"),
        ("pip install '.[server]'", "server"),
        ("make tests", "tests"),
        ("dask worker --gpus 4", "unexpected extra argument"),
        ("cargo build", "cargo is new"),
    ],
)
def test_a_wrong_command_is_found(line, words):
    with pytest.raises(Exception, match=words):
        parse(line)


def runnable_blocks():
    """One that says nothing new is left out."""
    seen = set()
    for block in blocks_in("sh"):
        ours = [shortest(line) for line in lines_of(block) if words_of(line)[0] == "kettle"]
        lines = [line.removeprefix(".venv/bin/") for line in ours if not NEEDS_GPU.search(line)]
        if block.mark is None and not seen.issuperset(lines):
            seen.update(lines)
            yield pytest.param(lines, id=str(block))


@pytest.fixture
def model(folder, monkeypatch):
    """In place of every provider, one that submits the candidate."""
    submission = Say(calls=[call("submit_kernel", (folder / "candidate.py").read_text())])
    with ScriptedServer(rule=lambda _: submission) as model:
        monkeypatch.setenv("OPENAI_BASE_URL", model.url)
        monkeypatch.setenv("ANTHROPIC_BASE_URL", model.url.removesuffix("/v1"))
        for variable in ("OPENAI_API_KEY", "ANTHROPIC_API_KEY"):
            monkeypatch.setenv(variable, "not-a-key")
        yield model


def fill(run_folder):
    """A page may begin where another left off."""
    if not run_folder.exists():
        provider = ListProvider(turn("submit_kernel correct 3"))
        provider.agent = Agent(model="chat/earlier")
        play(run_folder, provider)


def run(line):
    done = subprocess.run(line, shell=True, input="", capture_output=True, text=True)
    assert done.returncode == 0, f"{line}\n{done.stdout}\n{done.stderr}"


def visit(line, route):
    """For a command that serves until it is stopped."""
    command = [*words_of(line), "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            url = next(said.split()[-1] for said in process.stdout if "http://" in said)
            headers = {"Authorization": f"Bearer {TOKEN}"}
            assert httpx2.get(url + route, headers=headers, timeout=100).status_code == 200
        finally:
            process.terminate()


@pytest.mark.slow
@pytest.mark.parametrize("lines", list(runnable_blocks()))
def test_a_blocks_commands_run(lines, folder, model, monkeypatch, request):
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    for line in lines:
        if read := re.match(r"kettle (?:report|score|export) (\S+)", line):
            fill(folder / read[1])
        if DEFAULT_URL in line:
            line = line.replace(DEFAULT_URL, request.getfixturevalue("server").url)
        if line.startswith("kettle serve"):
            visit(line, "/v1/health")
        elif "--serve" in line:
            visit(line, "")
        else:
            run(line.replace(MODEL_URL, model.url))

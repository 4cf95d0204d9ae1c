"""`kettle tune` and `tune_kernel`, with real judges on the CPU target."""

import json
import os
import subprocess
import sys

import pytest
from typer.testing import CliRunner

from kettle.agent.tool_sets import name_tool_set, tool_specs
from kettle.api.tuning import tune_file
from kettle.cli.main import app
from kettle.judge.candidate import Candidate
from kettle.judge.options import JudgeOptions
from kettle.problems.source import ProblemSource, find_problem
from kettle.record.errors import StatusError
from kettle.tools.workbench import Workbench
from kettle.tune.space import Space
from kettle.tune.tuner import TuningOptions
from tests.api.tiny import PROBLEM, candidate
from tests.docs.commands import parse
from tests.docs.pages import ROOT, blocks_of
from tests.formats.files import SCALE, sol_problem, solution

# It waits, so that which setting is faster does not depend on the machine's load.
KERNEL = '''
from torch.utils.cpp_extension import load_inline

WAIT_MS = 40  # The wrong setting is the fastest.
TUNE = {"WAIT_MS": [0, 1, 40, 99]}
assert WAIT_MS < 50

SOURCE = """
#include <unistd.h>
torch::Tensor twice(torch::Tensor input, int64_t wait_ms) {
    usleep(1000 * wait_ms);
    auto x = input.contiguous();
    auto y = torch::empty_like(x);
    const float* in = x.data_ptr<float>();
    float* out = y.data_ptr<float>();
    for (int64_t i = 0; i < x.numel(); ++i) out[i] = (wait_ms ? 2 : 3) * in[i];
    return y;
}
"""
extension = load_inline(name="twice", cpp_sources=SOURCE, functions=["twice"])
'''
CODE = candidate("extension.twice(x, WAIT_MS)", top=KERNEL)
WORDS = ["tune", "problem.py", "candidate.py", "--target", "cpu"]


@pytest.fixture
def folder(tmp_path, monkeypatch):
    (tmp_path / "problem.py").write_text(PROBLEM)
    (tmp_path / "candidate.py").write_text(CODE)
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.mark.slow
def test_a_killed_tuning_resumes_and_writes_the_fastest_correct_setting(folder):
    command = [sys.executable, "-m", "kettle", *WORDS, "--out", "tuned.py", "--json"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as first:
        assert any(line.startswith("[2/") for line in first.stderr)
        first.kill()
    assert not (folder / "tuned.py").exists()
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "Resuming" in done.stderr
    assert "[start]" not in done.stderr
    tuning = json.loads(done.stdout)
    tried = {each["values"]["WAIT_MS"]: each["status"] for each in tuning["tried"]}
    assert tried == {40: None, 1: None, 0: "incorrect"}
    assert (tuning["improved"], tuning["values"]) == (True, {"WAIT_MS": 1})
    assert (folder / "tuned.py").read_text() == CODE.replace("WAIT_MS = 40", "WAIT_MS = 1")
    assert not list(folder.glob("*.json"))


@pytest.mark.slow
def test_the_tool_returns_the_file_that_its_verdict_is_about():
    code = CODE.replace("WAIT_MS = 40", "WAIT_MS = 1").replace("[0, 1, 40, 99]", "[0, 1]")
    with Workbench(ProblemSource(name="twice", text=PROBLEM), JudgeOptions(target="cpu")) as bench:
        result = bench.call("tune_kernel", {"kernel_code": code})
    assert result.text.startswith("tune_kernel PASSED\nKept the start, WAIT_MS = 1: ")
    assert "WAIT_MS = 0: incorrect" in result.text
    assert (result.code, result.verdict.status, result.submitted) == (code, "correct", False)
    assert bench.last_call_s > 0


@pytest.mark.slow
def test_each_workload_gets_its_own_value(folder):
    rows = "WORKLOADS = {'one': {'rows': 1}, 'two': {'rows': 2}}\n"
    rows += "def get_inputs(rows):\n    return [torch.randn(rows, 33)]\n"
    (folder / "problem.py").write_text(PROBLEM + rows)
    code = candidate(
        "extension.twice(x, 1 + 9 * abs(WAIT_MS['one' if len(x) == 1 else 'two'] - len(x)))",
        top=KERNEL.replace("= 40", "= {'one': 2, 'two': 2}")
        .replace("[0, 1, 40, 99]", "[1, 2]")
        .replace("assert WAIT_MS < 50", ""),
    )
    (folder / "candidate.py").write_text(code)
    done = CliRunner().invoke(app, [*WORDS, "--out", "tuned.py"])
    assert done.exit_code == 0, done.output
    assert (folder / "tuned.py").read_text() == code.replace("'one': 2", "'one': 1")
    assert "Kept the start, WAIT_MS['two'] = 2" in done.stdout


def test_the_tool_is_offered_only_by_name():
    everything = [tool.name for tool in tool_specs("all")]
    assert "tune_kernel" not in everything
    assert name_tool_set(everything) == "all"
    chosen = tool_specs(name_tool_set("tune_kernel"))
    assert [tool.name for tool in chosen] == ["submit_kernel", "tune_kernel"]


@pytest.mark.parametrize(
    ("out", "words"),
    [
        (".", "a folder"),
        ("problem.py", "the problem"),
        ("layers.py", "the problem reads"),
        ("pipe", "a device or a pipe"),
        ("notes", "not the progress of a tuning"),
        ("solution.json", "is Python"),
    ],
)
def test_a_wrong_output_is_refused_and_nothing_is_lost(folder, out, words):
    (folder / "notes.progress.json").write_text("mine")
    (folder / "problem.py").write_text(problem := f"import layers\n{PROBLEM}")
    (folder / "layers.py").write_text("SIZE = 3")
    os.mkfifo(folder / "pipe")
    error = CliRunner().invoke(app, [*WORDS, "--out", out]).exception
    assert isinstance(error, StatusError)
    assert words in str(error)
    assert (folder / "problem.py").read_text() == problem
    assert (folder / "layers.py").read_text() == "SIZE = 3"
    assert (folder / "pipe").is_fifo()
    assert (folder / "notes.progress.json").read_text() == "mine"


def test_the_manuals_example_is_accepted():
    blocks = {block.language: block for block in blocks_of(ROOT / "docs/tuning.md")}
    parse(blocks["sh"].code.strip())
    space = Space(Candidate(code=blocks["python"].code))
    assert space.shape == (3, 4)
    assert space.allows(space.start)
    assert not space.allows((2, 3))


@pytest.mark.slow
def test_a_tuning_starts_again_only_after_a_module_has_changed(folder):
    (folder / "kernels").mkdir()
    files = {
        "problem.py": f"import layers\n{PROBLEM}",
        "kernels/mine.py": candidate("x + x", top="import tiles\nN = 1\nTUNE = {'N': [1, 2]}"),
        "layers.py": "",
        "kernels/tiles.py": "",
    }
    for name, text in files.items():
        (folder / name).write_text(text)

    def said_until_stopped():
        def say(line):
            lines.append(line)
            if line.startswith("["):
                raise InterruptedError

        lines, paths = [], (folder / "kernels/mine.py", folder / "tuned.py")
        options = JudgeOptions(target="cpu", allow_pytorch=True), TuningOptions(on_step=say)
        with pytest.raises(InterruptedError):
            tune_file(find_problem("problem.py"), *paths, *options, 1, None)
        return "\n".join(lines)

    assert "will need the files" in said_until_stopped()
    assert "Resuming" in said_until_stopped()
    for name in ("layers.py", "kernels/tiles.py"):
        (folder / name).write_text("SIZE = 3")
        assert "Starting again" in said_until_stopped()


@pytest.mark.slow
def test_a_solution_that_needs_no_kernel_is_tuned_and_a_link_stays_one(folder):
    solution(sol_problem(folder / "scale"), f"N = 1\nTUNE = {{'N': [1]}}\n{SCALE}")
    (folder / "link.py").symlink_to("candidate.py")
    words = "tune scale scale/solution.json --out link.py --target cpu --workload rows=4"
    done = CliRunner().invoke(app, words.split())
    assert done.exit_code == 0, done.output
    assert (folder / "candidate.py").read_text().startswith("N = 1")

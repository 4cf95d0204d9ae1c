"""Verdicts as FlashInfer-Bench's traces."""

import json

import pytest
import torch
from typer.testing import CliRunner

from kettle.cli.main import app
from kettle.compat.traces import trace_writer
from kettle.formats.solutions import read_solution
from kettle.problems.source import find_problem
from kettle.record.errors import StatusError
from kettle.record.verdict import BenchmarkAnswer, Correctness, Verdict, WorkloadResult
from tests.formats import files
from tests.support.episodes import record
from tests.support.timings import timing

CODE = "import torch\nclass ModelNew(torch.nn.Module):\n    def forward(self, x, w, gain):\n"
RIGHT = CODE + "        return x * w * gain\n"


def passed(refusal=None):
    """Twice as fast on the device. The benchmark's rule may refuse it at the second workload."""
    answers = [
        BenchmarkAnswer(workload="rows=4", max_abs_error=0.5),
        BenchmarkAnswer(workload="rows=7", refusal=refusal),
    ]
    return Verdict(
        status="correct",
        message="Right.",
        device="Test GPU",
        correctness=Correctness(trials=2, passed=2, benchmark_answers=answers),
        workloads=[WorkloadResult(name=each.workload, timing=timing(8, 2)) for each in answers],
    )


@pytest.fixture
def write(tmp_path):
    problem = files.flashinfer_problem(tmp_path)

    def write(verdict, code=RIGHT, workloads=()):
        path = files.write(tmp_path / "mine.py", code)
        return trace_writer(tmp_path, str(problem), path, workloads)(verdict)

    return write


def traces(root):
    [path] = (root / "traces").rglob("*.jsonl")
    return [json.loads(line) for line in path.read_text().splitlines()]


def test_a_pass_needs_both_rules_and_has_the_devices_times(write, tmp_path):
    write(passed("too far"))
    first, second = traces(tmp_path)
    assert first["workload"]["uuid"] == "id-4"
    assert first["workload"]["inputs"]["norm_weight"] == {"type": "random"}
    assert first["evaluation"]["performance"] == {
        "latency_ms": 0.002,
        "reference_latency_ms": 0.004,
        "speedup_factor": 2,
    }
    assert first["evaluation"]["correctness"]["max_relative_error"] == "NaN"
    assert [each["evaluation"]["status"] for each in (first, second)] == [
        "PASSED",
        "INCORRECT_NUMERICAL",
    ]


def test_a_candidate_becomes_a_solution_that_runs_and_other_code_gets_another_name(write, tmp_path):
    for code in (RIGHT, RIGHT, RIGHT + "# again\n"):
        write(passed(), code)
    solutions = [read_solution(path) for path in (tmp_path / "solutions").rglob("*.json")]
    assert {each.name for each in solutions} == {each["solution"] for each in traces(tmp_path)}
    assert len(solutions) == 2
    exec(solutions[0].sources[0].content, names := {})
    assert names[solutions[0].spec.entry_function](torch.tensor(2), 3, 5) == 30


def test_only_what_was_judged_gets_a_trace(write, tmp_path):
    assert "No traces" in write(Verdict(status="not_judged", message="No GPU."))
    write(Verdict(status="syntax_error", message="At line 1."), "(", workloads=["rows=7"])
    [trace] = traces(tmp_path)
    assert (trace["workload"]["uuid"], trace["evaluation"]["status"]) == ("id-7", "COMPILE_ERROR")


def test_workloads_that_were_made_up_get_none(tmp_path):
    problem = files.flashinfer_problem(tmp_path, workloads=[])
    with pytest.raises(StatusError, match="the dataset's own workloads"):
        trace_writer(tmp_path, str(problem), files.write(tmp_path / "mine.py", RIGHT), ())


def test_a_run_is_exported_under_its_models_name(tmp_path):
    source = find_problem(str(files.flashinfer_problem(tmp_path))).text
    record(tmp_path / "run", "chat/m", "scale", "correct 1", verdict=passed(), source=source)
    record(tmp_path / "run", "chat/m", "plain", "correct 1")
    done = CliRunner().invoke(app, ["export", str(tmp_path / "run"), "--traces", str(tmp_path)])
    assert "Wrote 2 traces" in done.output and "Left out 1: Traces need a def" in done.output
    assert (tmp_path / "traces/chat_m/scale/scale_h33.jsonl").is_file()

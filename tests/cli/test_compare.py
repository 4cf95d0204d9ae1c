import json

import pytest
from typer.testing import CliRunner

from kettle.cli.main import app
from kettle.record.comparison import SECOND, paired_result
from kettle.record.verdict import Baseline, Times, Timing, Verdict
from tests.support.sources import candidate, problem

IMPORTS = "import time, torch, torch.nn as nn\n"


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    forwards = {"quick": "x.sin()", "slow": "time.sleep(0.05)\nx.sin()", "wrong": "x.cos()"}
    for name, forward in forwards.items():
        (tmp_path / f"{name}.py").write_text(IMPORTS + candidate(forward))
    (tmp_path / "sine.py").write_text(IMPORTS + problem("x.sin()"))
    return lambda line: CliRunner().invoke(app, [*line.split(), "--target", "cpu"])


@pytest.mark.slow
def test_the_faster_is_named(run):
    done = run("compare sine.py slow.py quick.py --json")
    result = json.loads(done.stdout)
    assert (done.exit_code, result["outcome"], result["clock"]) == (0, "b_faster", "latency")
    assert result["clocks"]["latency"]["a_us"] > 50_000


@pytest.mark.slow
def test_a_wrong_candidate_is_named_and_not_timed(run):
    done = run("compare sine.py quick.py wrong.py")
    assert (done.exit_code, done.stdout[:29]) == (1, "B cannot be timed. incorrect:")


@pytest.mark.slow
def test_a_file_as_a_baseline(run):
    done = run("check sine.py quick.py --allow-pytorch --baseline slow.py --baseline TF32 --json")
    assert list(json.loads(done.stdout)["timing"]["baselines"]) == ["tf32", "slow.py"]


def test_an_unknown_baseline_is_refused(run):
    done = run("check sine.py quick.py --baseline compiled")
    assert done.exit_code == 2
    assert "none of compile, tf32, cuda_graph" in done.output


@pytest.mark.parametrize(
    ("interval", "said"),
    [
        ((0.99, 1.05), "too close to call"),
        ((1.001, 1.01), "too close to call"),
        ((1.02, 1.04), "A is faster"),
        ((0.96, 0.98), "B is faster"),
    ],
)
def test_the_devices_interval_decides_on_a_gpu(interval, said):
    times = Times(median_us=100, mean_us=100, std_us=0, samples=9, device_us=50)
    latency = {"speedup": 2, "speedup_ci95": (1.9, 2.1)}
    device = {"device_speedup": sum(interval) / 2, "device_speedup_ci95": interval}
    baselines = {SECOND: Baseline(times=times, **latency, **device)}
    timing = Timing(candidate=times, reference=times, baselines=baselines, **latency)
    verdict = Verdict(status="correct", message="", target="cuda", timing=timing)
    assert paired_result(verdict, verdict, None).message.startswith(f"By device time: {said}")
    assert paired_result(verdict, verdict, "latency").outcome == "a_faster"


def test_a_fault_of_the_problem_is_blamed_on_neither_candidate():
    verdict = Verdict(status="bad_problem", message="There is no workload 'decod'.")
    assert paired_result(None, verdict, None).message == str(verdict)

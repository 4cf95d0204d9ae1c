"""Further baselines, and the device's clock."""

import pytest

from kettle.judge.options import BaselineFile
from tests.support.sources import candidate, problem

IMPORTS = "import time, torch, torch.nn as nn\n"
SINE = problem("x.sin()")
PRODUCT = problem("x @ x", "torch.randn(2048, 2048)")
on_gpu = pytest.mark.parametrize("target", [pytest.param("cuda", marks=pytest.mark.gpu)])


def files(**forwards):
    return tuple(BaselineFile(name=n, code=IMPORTS + candidate(f)) for n, f in forwards.items())


@pytest.mark.slow
def test_a_file_is_timed_only_if_it_is_right(check):
    given = files(slow="time.sleep(0.03)\nx.sin()", wrong="x.cos()", broken="x.nothing")
    verdict = check(SINE, timing=True, baseline_files=given)
    assert list(verdict.timing.baselines) == ["slow"]
    assert verdict.timing.baselines["slow"].times.median_us > 30_000
    notes = "\n".join(verdict.warnings)
    assert "The wrong baseline is absent" in notes
    assert "nothing" in notes.partition("The broken baseline is absent")[2]


@pytest.mark.slow
def test_a_file_is_absent_at_a_workload_where_it_is_wrong(check):
    source = (
        SINE
        + """
WORKLOADS = {"few": {"rows": 4}, "many": {"rows": 40}}
def get_inputs(rows):
    return [torch.randn(rows, 8)]
"""
    )
    verdict = check(source, timing=True, baseline_files=files(short="x.sin() * (len(x) < 9)"))
    assert [list(each.timing.baselines) for each in verdict.workloads] == [["short"], []]


@pytest.mark.slow
def test_a_file_that_fails_while_it_is_timed_is_left_out(check):
    count = "self.calls = getattr(self, 'calls', 0) + 1\n"
    stale = count + "if self.calls < 5: self.kept = x.sin()\nself.kept"
    given = files(stale=stale, raising=count + "assert self.calls < 7\nx.sin()", fine="x.sin()")
    verdict = check(SINE, timing=True, baseline_files=given)
    assert (verdict.status, list(verdict.timing.baselines)) == ("correct", ["fine"])
    assert "The stale baseline is absent. A timed call" in "".join(verdict.warnings)


def test_a_graph_saves_the_hosts_time_and_needs_a_gpu(check, target):
    source = problem("for _ in range(50): x = x.sin()\nx")
    verdict = check(source, timing=True, baselines=("cuda_graph",))
    if target == "cpu":
        assert "CUDA graphs need a GPU" in "".join(verdict.warnings)
        assert verdict.timing.device_speedup is None
    else:
        graph = verdict.timing.baselines["cuda_graph"]
        assert graph.speedup < 0.8
        assert graph.times.device_us > 50 * 0.5, "it launches all fifty kernels"


@on_gpu
def test_a_reference_that_waits_for_the_device_has_no_graph(check):
    source = problem("x * float(x.abs().max())")
    verdict = check(source, timing=True, baselines=("cuda_graph",))
    assert (verdict.status, verdict.timing.baselines) == ("correct", {})


@on_gpu
def test_the_devices_clock_leaves_out_the_host(check):
    spin = "until = time.perf_counter() + 0.002\nwhile time.perf_counter() < until: pass\n"
    timing = check(SINE, candidate(spin + "x.sin()", top="import time"), timing=True).timing
    assert timing.speedup < 0.1
    assert timing.device_speedup > 0.7


@on_gpu
def test_work_on_another_stream_cannot_hide_from_the_devices_clock(check):
    hidden = "with torch.cuda.stream(side): y = x @ x\nside.synchronize()\ny"
    verdict = check(PRODUCT, candidate(hidden, top="side = torch.cuda.Stream()"), timing=True)
    assert verdict.status == "correct", verdict.message
    assert verdict.timing.device_speedup < 1.1


@on_gpu
def test_a_call_that_skips_its_work_behind_a_busy_device_is_wrong(check):
    skip = "busy = not torch.cuda.current_stream().query() and self.timed\n"
    lazy = skip + "torch.empty_like(x) if busy else x @ x"
    timed = "import gc\nnn.Module.timed = property(lambda _: gc.get_freeze_count() > START)"
    code = candidate(lazy, top=timed + "\nSTART = gc.get_freeze_count()")
    verdict = check(PRODUCT, code, timing=True)
    assert (verdict.status, verdict.correctness.failure.trial) == ("incorrect", "a timed call")

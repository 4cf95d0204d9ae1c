"""Verdicts beside each other, and one after another in the same processes."""

import time
from concurrent.futures import ThreadPoolExecutor, wait

import pytest

from kettle.judge import device_lock
from kettle.judge.candidate import Candidate
from kettle.judge.client import Judge
from kettle.judge.options import CheckRequest, JudgeOptions
from kettle.judge.referee.footprint import Footprint, forecast_bytes
from kettle.problems.self_contained import is_self_contained
from kettle.problems.source import ProblemSource
from tests.support.sources import candidate, problem
from tests.support.sweeps import wait_for

IMPORTS = "import torch, torch.nn as nn\n"
SINE = problem("x.sin()")


@pytest.mark.slow
def test_timing_does_not_wait_for_a_neighbours_long_call(check, target, tmp_path):
    """The neighbour's call ends only after the other verdict has."""
    done = tmp_path / "done"
    wait = f"print('in', flush=True)\nwhile not os.path.exists({str(done)!r}): time.sleep(0.01)\n"
    slow = Candidate(code=IMPORTS + candidate(wait + "x.sin()", top="import os, time"))
    options = JudgeOptions(target=target, allow_pytorch=True, timeout_s=300)
    source = ProblemSource(name="neighbour", text=IMPORTS + SINE)
    with Judge(source, options) as neighbour, ThreadPoolExecutor(1) as pool:
        neighbour.lint()
        pending = pool.submit(neighbour.check, slow, CheckRequest(seed=1))
        time.sleep(2)
        try:
            assert check(SINE, timing=True).timing
            assert not pending.done()
        finally:
            done.touch()
        assert pending.result().status == "correct"
        assert pending.result().seconds.phases["waiting"] > 0.01


@pytest.mark.gpu
@pytest.mark.parametrize("target", ["cuda"])
def test_timing_waits_for_a_neighbours_long_kernel(check):
    """Freezing a runner does not stop its kernel, which here takes most of a second."""
    slow = Candidate(code=IMPORTS + candidate("torch.cuda._sleep(1_500_000_000)\nx.sin()"))
    options = JudgeOptions(target="cuda", allow_pytorch=True)
    source = ProblemSource(name="neighbour", text=IMPORTS + SINE)
    # Long calls keep new contexts away, which would be another reason for the warning.
    long_calls = problem("torch.cuda._sleep(10_000_000)\nx.sin()")
    with Judge(source, options) as neighbour, ThreadPoolExecutor(1) as pool:
        neighbour.lint()
        assert check(long_calls, timing=True).timing
        pending = pool.submit(neighbour.check, slow, CheckRequest(seed=1))
        verdicts = [check(long_calls, timing=True) for _ in iter(pending.done, True)]
        assert pending.result().status == "correct"
    assert all(each.timing for each in verdicts)
    assert not [w for each in verdicts for w in each.warnings if "Another process" in w]


@pytest.mark.slow
def test_timing_does_not_wait_for_the_end_of_a_watched_reference(take_up, tmp_path):
    """The reference loops, once it is watched, until another has had the device alone."""
    began, done = tmp_path / "began", tmp_path / "done"
    forward = (
        "if torch._C._len_torch_dispatch_stack() and not x.is_meta:\n"
        f"    open({str(began)!r}, 'w').close()\n"
        f"    while not os.path.exists({str(done)!r}): x + 1\n"
        "x.sin()"
    )
    judge = take_up("import os\n" + problem(forward))
    device = judge.device

    def have_it_alone():
        with device_lock.hold(device, alone=True):
            done.touch()

    with ThreadPoolExecutor(2) as pool:
        try:
            linting = pool.submit(judge.lint)
            wait_for(began.exists)
            pool.submit(have_it_alone).result(120)
        finally:
            done.touch()
        assert linting.result().findings == []


@pytest.mark.slow
def test_a_candidate_that_fails_to_load_does_not_wait_for_the_device(take_up):
    judge = take_up(SINE)
    broken = Candidate(code="raise ValueError('no')\nclass ModelNew: pass")
    with (
        ThreadPoolExecutor(1) as pool,
        device_lock.hold(judge.device, alone=True),
        device_lock.without_new_contexts(judge.device),
    ):
        # By the last one, the spare runner was started during this timing.
        for _ in range(3):
            pending = pool.submit(judge.check, broken, CheckRequest(seed=1, timing=True))
            assert pending.result(120).status == "runtime_error"


@pytest.mark.slow
def test_the_timing_of_long_calls_waits_for_a_new_context(take_up):
    source = "import time\n" + problem("time.sleep(0.005)\nx.sin()")
    judge, code = take_up(source), Candidate(code=f"{IMPORTS}{source}ModelNew = Model")
    assert judge.check(code, CheckRequest(seed=1, timing=True)).timing
    with ThreadPoolExecutor(1) as pool:
        with device_lock.making_context(judge.device.identity, lambda _: False):
            pending = pool.submit(judge.check, code, CheckRequest(seed=1, timing=True))
            assert not wait([pending], 3).done
        assert pending.result().timing


def test_the_phases_add_up_to_the_total(check):
    seconds = check(SINE, timing=True).seconds
    assert {"load", "trials", "timing", "trace"} <= seconds.phases.keys()
    assert sum(seconds.phases.values()) == pytest.approx(seconds.total)


def test_problems_that_share_a_referee_keep_their_own_answers(take_up):
    sources = [problem(f"x * {factor}") for factor in (2, 3)]
    double = Candidate(code=IMPORTS + candidate("x * 2"))
    statuses, referees = [], set()
    for source in sources * 2:
        judge = take_up(source)
        statuses.append(judge.check(double, CheckRequest(seed=1)).status)
        referees.add(judge._referee.pid)
    assert statuses == ["correct", "incorrect"] * 2
    assert len(referees) == 1


def test_the_kept_reference_follows_the_problem(check):
    slow = problem("for _ in range(1000): x = x + 0\nx.sin()")
    times = [check(each, candidate("x.sin()"), timing=True).timing for each in (SINE, slow)]
    assert times[1].reference.min_us > 10 * times[0].reference.min_us


def test_what_a_problem_does_to_its_process_does_not_reach_the_next(check):
    assert check("torch.set_default_dtype(torch.float64)\n" + SINE).status == "correct"
    assert check(SINE, candidate("x.sin().float()")).status == "correct"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("import torch.nn.functional as F\nself.a.b = F.relu(x).eval()", True),
        ("import torch\nself.register_buffer('a', x); x[0] = 1", True),
        ("import torch\ntorch.backends.cudnn.benchmark = True", False),
        ("from torch import nn\nnn.Linear.forward = f", False),
        ("from torch import set_default_device as on", False),
        ("from torch.utils.cpp_extension import load_inline", False),
        ("import my_layers", False),
        ("from . import layers", False),
        ("open(__file__)", False),
        ("def broken(", False),
    ],
)
def test_which_problems_are_self_contained(text, expected):
    assert is_self_contained(text) == expected


@pytest.mark.slow
def test_memory_is_forecast_without_being_taken():
    text = IMPORTS + problem("(x[:, None] * x).sum(1)", "torch.randn(1 << 18)")
    found = forecast_bytes(ProblemSource(name="outer", text=text), JudgeOptions(), 80 << 30)
    assert found == Footprint(2 * (4 << 18), 4 << 36, 0).need_bytes(80 << 30)


def test_only_the_same_source_finds_what_a_runner_left(check):
    top = "import os\nprint('found', os.path.exists('left'))\nopen('left', 'w').close()"
    first, other = (candidate(forward, top=top) for forward in ("x.sin()", "torch.sin(x)"))
    outputs = [check(SINE, code).output.strip() for code in (first, first, other, first)]
    assert outputs == ["found False", "found True", "found False", "found False"]


@pytest.mark.gpu
@pytest.mark.parametrize("target", ["cuda"])
def test_a_reference_that_was_made_ready_during_the_load_is_timed_like_any(check):
    source = problem(
        "for _ in range(1000): x = x + 0\nself.fc(x)", init="self.fc = nn.Linear(33, 9)"
    )
    slow_import = candidate(
        "self.fc(x)", "self.fc = nn.Linear(33, 9)", top="import time\ntime.sleep(8)"
    )
    verdict = check(source, slow_import, timing=True)
    assert (verdict.status, verdict.warnings) == ("correct", []), verdict.message
    assert verdict.timing.speedup > 10

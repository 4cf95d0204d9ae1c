import contextlib
import random
import shutil
import subprocess
import sys
import threading
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from kettle.build.cutlass import find_cutlass
from kettle.judge import memory_claims
from kettle.judge.candidate import Candidate
from kettle.judge.memory_claims import MemoryClaim, MustLeave, is_about_device_memory
from kettle.judge.options import CheckRequest
from kettle.record.device import Device
from tests.support.sources import candidate, problem

GB = 1 << 30


@pytest.fixture
def device(monkeypatch):
    monkeypatch.setattr(memory_claims, "_STALLED_AFTER_S", 600)
    name = f"test-{uuid.uuid4()}"
    facts = {"arch": "", "cores": 1, "memory_bytes": 80 * GB, "l2_bytes": 1}
    yield Device(target="cuda", name=name, identity=name, **facts)
    shutil.rmtree(f"/tmp/kettle-{name}.claims")
    Path(f"/tmp/kettle-{name}.claims.lock").unlink()


def working(device, need_gb):
    claim = MemoryClaim(device)
    assert claim.acquire(int(need_gb * GB), wait=False)
    return claim


def waiting(device, need_gb):
    """The event is set once it is admitted."""
    claim, admitted = MemoryClaim(device), threading.Event()
    threading.Thread(
        target=lambda: claim.acquire(need_gb * GB) and admitted.set(), daemon=True
    ).start()
    while claim._entry.state == "idle":
        time.sleep(0.001)
    return claim, admitted


def test_only_those_who_work_or_wait_count_as_at_work(device):
    claim, resting = working(device, 50), working(device, 1)
    resting.rest(0)
    assert (claim.has_company(), claim.others_at_work()) == (True, 0)
    _, admitted = waiting(device, 50)
    assert (claim.others_at_work(), resting.others_at_work()) == (1, 2)
    claim.rest(0)
    assert admitted.wait(30)


def test_work_waits_for_its_memory_and_small_work_passes_it(device):
    first = working(device, 50)
    _, admitted = waiting(device, 50)
    working(device, 0.1)
    assert not MemoryClaim(device).acquire(20 * GB, wait=False), (
        "it fits, but not beside the waiter"
    )
    assert not admitted.is_set()
    first.rest(0)
    assert admitted.wait(30)


def test_later_work_passes_a_waiter_only_while_all_of_it_would_fit_beside_that_one(device):
    first = working(device, 40)
    _, admitted = waiting(device, 50)
    passed = [working(device, 7), working(device, 7)]
    assert not MemoryClaim(device).acquire(7 * GB, wait=False), "it fits, but would delay it"
    passed[0].rest(0)
    assert passed[0].acquire(7 * GB, wait=False)
    first.rest(0)
    assert admitted.wait(30), "without waiting for those that passed"


def test_small_work_passes_a_waiter_though_larger_work_has_taken_the_room_beside_it(device):
    first = working(device, 30)
    _, admitted = waiting(device, 50)
    larger = working(device, 22)
    working(device, 0.1)
    assert not admitted.is_set()
    first.rest(0)
    larger.rest(0)
    assert admitted.wait(30)


@pytest.mark.parametrize("seed", range(10))
def test_no_stream_of_later_work_delays_a_waiter(device, seed):
    rng = random.Random(seed)
    later = [working(device, 0) for _ in range(3)]
    for each in later:
        each.rest(0)
    first = working(device, 40)
    _, admitted = waiting(device, rng.randint(35, 60))
    for each in rng.choices(later, k=40):
        each.rest(0)
        each.acquire(int(rng.uniform(0, 20) * GB), wait=False)
    assert not admitted.is_set()
    first.rest(0)
    assert admitted.wait(30)


def test_an_idle_judge_gives_back_what_it_keeps_only_when_another_waits(device):
    idle = working(device, 40)
    idle.rest(30 * GB)
    assert not idle.is_in_the_way()
    _, admitted = waiting(device, 60)
    assert idle.is_in_the_way()
    idle.rest(0)
    assert admitted.wait(30)
    assert not idle.is_in_the_way()


def test_only_as_many_leave_as_must(device):
    idle = [working(device, 0) for _ in range(4)]
    for each in idle:
        each.rest(0)
    _, admitted = waiting(device, 70)
    for each in idle[:2]:
        with pytest.raises(MustLeave):
            each.is_in_the_way()
    assert not any(each.is_in_the_way() for each in idle[2:])
    assert not admitted.is_set(), "their memory is free only once they have ended"
    assert not MemoryClaim(device).acquire(0, wait=False)
    for each in idle[:2]:
        each.close()
    assert admitted.wait(30)


@pytest.mark.parametrize("is_warm", [False, True])
def test_small_work_goes_on_while_a_long_compilation_stalls_one_that_needs_everything(
    device, monkeypatch, is_warm
):
    compiling = working(device, 0)
    if is_warm:
        compiling.rest(0)
    _, admitted = waiting(device, 80)
    small = MemoryClaim(device)
    assert not small.acquire(0, wait=False), "most work ends soon, so it waits at first"
    monkeypatch.setattr(memory_claims, "_STALLED_AFTER_S", 0)
    assert not MemoryClaim(device).acquire(5 * GB, wait=False)
    for _ in range(2):
        assert small.acquire(0, wait=False)
        small.rest(0)
        assert not small.is_in_the_way()
    assert small.acquire(0, wait=False)
    compiling.close()
    assert not MemoryClaim(device).acquire(0, wait=False), "later work does not stall it"
    small.rest(0)
    with pytest.raises(MustLeave):
        small.is_in_the_way()
    small.close()
    assert admitted.wait(30)


def test_idle_judges_do_not_take_each_other_for_long_compilations(device, monkeypatch):
    monkeypatch.setattr(memory_claims, "_STALLED_AFTER_S", 0)
    first, second = working(device, 0), working(device, 0)
    first.rest(0)
    second.rest(0)
    _, admitted = waiting(device, 80)
    assert not first.is_in_the_way(), "the second has not been heard from"
    for each in (second, first):
        with pytest.raises(MustLeave):
            each.is_in_the_way()
        each.close()
    assert admitted.wait(30)


@pytest.mark.parametrize("seed", range(5))
def test_any_mix_of_work_ends_and_never_holds_more_than_there_is(device, monkeypatch, seed):
    monkeypatch.setattr(memory_claims, "_STALLED_AFTER_S", 0.01)
    monkeypatch.setattr(memory_claims, "POLL_S", 0.002)
    rng, deadline_s = random.Random(seed), time.monotonic() + 60
    jobs = [(rng.choice([0, 0, 0, 0.06]), rng.choice([0, 0, 20, 60, 80])) for _ in range(30)]
    todo = [jobs[n::5] for n in range(5)]

    def serve(claim, own):
        while any(todo):
            assert time.monotonic() < deadline_s
            if claim.is_in_the_way():
                claim.rest(0)
            if not own:
                time.sleep(0.002)
                continue
            compile_s, need_gb = own[0]
            claim.acquire(0)
            time.sleep(compile_s)
            claim.acquire(need_gb * GB)
            with claim._ledger() as others:
                assert sum(each.held_bytes for each in (*others, claim._entry)) <= 80 * GB
            claim.rest(need_gb * GB // 2)
            own.pop(0)

    def judge(own):
        while own:
            with contextlib.closing(MemoryClaim(device)) as claim, contextlib.suppress(MustLeave):
                serve(claim, own)

    with ThreadPoolExecutor(len(todo)) as pool:
        list(pool.map(judge, todo))
    assert not any(todo)


def test_work_that_needs_more_than_there_is_gets_all_of_it(device):
    working(device, 500)
    assert not MemoryClaim(device).acquire(0, wait=False)


def test_a_claim_ends_with_its_process(device):
    script = (
        "import sys; from kettle.judge.memory_claims import Device, MemoryClaim\n"
        "MemoryClaim(Device.model_validate_json(sys.argv[1])).acquire(70 << 30); print(); input()"
    )
    command = [sys.executable, "-u", "-c", script, device.model_dump_json()]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as other:
        other.stdout.readline()
        claim, admitted = waiting(device, 70)
        assert not admitted.is_set()
        other.kill()
    assert admitted.wait(30)
    assert claim.had_company


@pytest.mark.parametrize("place", ["x.device", "'cpu'"])
def test_only_a_lack_of_device_memory_is_worth_a_try_alone(check, target, place):
    verdict = check(problem("x.sin()"), candidate(f"torch.empty(2**40, device={place})"))
    assert verdict.status == "out_of_memory"
    assert is_about_device_memory(verdict.message) == (target == "cuda" and place == "x.device")


@pytest.mark.gpu
@pytest.mark.parametrize("target", ["cuda"])
@pytest.mark.skipif(bool(find_cutlass()), reason="CUTLASS is installed")
def test_a_missing_tool_is_not_worth_a_try_alone(take_up):
    """The candidate builds in its first call, when its judge is already using the device."""
    build = "load_inline('lazy', '', '#include <cutlass/cutlass.h>')\nx"
    top = "import torch.nn as nn\nfrom torch.utils.cpp_extension import load_inline"
    judge, code = take_up(problem("x.sin()")), Candidate(code=candidate(build, top=top))
    with ThreadPoolExecutor(1) as pool, contextlib.closing(working(judge.device, 0)):
        verdict = pool.submit(judge.check, code, CheckRequest(seed=1)).result(120)
    assert (verdict.status, "CUTLASS is not installed" in verdict.message) == ("not_judged", True)

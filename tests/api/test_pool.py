"""`kettle.check` and `kettle.Pool`, with real judges."""

import asyncio
import os
import pickle
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import anyio
import psutil
import pytest

import kettle
from kettle.agent.prompts import EXAMPLES
from tests.api.tiny import (
    PROBLEM,
    QUICK,
    RIGHT,
    STUCK,
    WRONG,
    candidate,
    heed_ctrl_c,
    is_running,
    stuck_runners,
    wait_for,
)

TELLS_ITS_ZYGOTE = candidate("x + x", top="import os; print(os.getppid())")


def zygote_of(verdict):
    assert verdict.status == "correct", verdict.message
    return psutil.Process(int(verdict.output.split()[0]))


def test_files_and_text_are_judged_by_one_warm_judge(tmp_path):
    (tmp_path / "problem.py").write_text(PROBLEM)
    (tmp_path / "new.py").write_text(TELLS_ITS_ZYGOTE)
    first = kettle.check(tmp_path / "problem.py", str(tmp_path / "new.py"), **QUICK)
    second = kettle.check(PROBLEM, TELLS_ITS_ZYGOTE, **QUICK | {"timing": True, "seed": 7})
    assert isinstance(first, kettle.Verdict)
    assert zygote_of(first) == zygote_of(second)
    assert (first.timing, second.seed) == (None, 7)
    assert str(second).startswith("correct: ") and "×" in str(second)
    assert kettle.check(PROBLEM, RIGHT, target="cpu").status is kettle.Status.INVALID


def test_both_forms_work_in_a_running_loop():
    async def cell():
        return kettle.check(PROBLEM, WRONG, **QUICK), await kettle.acheck(PROBLEM, RIGHT, **QUICK)

    assert [verdict.status for verdict in asyncio.run(cell())] == ["incorrect", "correct"]


def test_cancelling_frees_the_runner_and_the_place_behind_it():
    async def cancel_both():
        async with anyio.create_task_group() as group:
            for _ in range(2):
                group.start_soon(lambda: kettle.acheck(PROBLEM, STUCK, **QUICK))
            runners = await asyncio.to_thread(wait_for, stuck_runners)
            group.cancel_scope.cancel()
        return runners

    (runner,) = asyncio.run(cancel_both())
    wait_for(lambda: not is_running(runner))
    assert kettle.check(PROBLEM, RIGHT, **QUICK).status == "correct"


@pytest.mark.slow
def test_a_pool_outlives_the_thread_that_started_it_and_serves_many():
    def start():
        pool = kettle.Pool(2)
        return pool, zygote_of(pool.check(PROBLEM, TELLS_ITS_ZYGOTE, **QUICK))

    with ThreadPoolExecutor(1) as starter:
        pool, first = starter.submit(start).result()
    with ThreadPoolExecutor(4) as threads, pool:
        codes = [f"print('number {n}')\n{TELLS_ITS_ZYGOTE}" for n in range(4)]
        verdicts = list(threads.map(lambda code: pool.check(PROBLEM, code, **QUICK), codes))
        assert [each.output.split()[1] for each in verdicts] == ["0", "1", "2", "3"]
        zygotes = {psutil.Process(int(each.output.split()[2])) for each in verdicts}
        assert len(zygotes) == 2 and first in zygotes

        heed_ctrl_c()
        threading.Thread(target=press_ctrl_c_when_stuck).start()
        with pytest.raises(KeyboardInterrupt):
            pool.check_many([(PROBLEM, STUCK)] * 5, **QUICK)
        wait_for(lambda: not stuck_runners())

        pairs = [(PROBLEM, code) for code in (WRONG, "absent.py", RIGHT, kettle.Source("def ("))]
        statuses = [verdict.status for verdict in pool.check_many(pairs, **QUICK)]
        assert statuses == ["incorrect", "bad_problem", "correct", "syntax_error"]

        in_flight = threads.submit(pool.check, PROBLEM, STUCK, **QUICK)
        wait_for(stuck_runners)
        batch = threads.submit(pool.check_many, [(PROBLEM, STUCK)] * 4, **QUICK)
        wait_for(lambda: len(stuck_runners()) == 2)
    assert [each.status for each in (in_flight.result(), *batch.result())] == ["not_judged"] * 5
    assert not any(map(is_running, zygotes))
    with pytest.raises(RuntimeError, match="closed"):
        pool.check(PROBLEM, RIGHT)


def press_ctrl_c_when_stuck():
    wait_for(lambda: len(stuck_runners()) == 2)
    os.kill(os.getpid(), signal.SIGINT)


def test_a_pool_pickles_as_its_settings():
    assert pickle.loads(pickle.dumps(kettle.Pool(3, gpus=[0]))).size == 3


FORKS = f"""
import os, sys, kettle

def judge():
    print(kettle.check({PROBLEM!r}, {TELLS_ITS_ZYGOTE!r}, **{QUICK}).output.split()[0], flush=True)

judge()
if os.fork() == 0:
    judge()
    sys.exit()
os.wait()
judge()
"""


@pytest.mark.slow
def test_a_forked_child_gets_its_own_judge_and_none_outlives_its_process():
    done = subprocess.run([sys.executable, "-c", FORKS], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    before, child, after = map(int, done.stdout.split())
    assert before == after != child
    assert not psutil.pid_exists(before) and not psutil.pid_exists(child)


@pytest.mark.gpu
def test_it_works_in_a_process_that_has_used_cuda():
    import torch

    held = torch.ones(1024, device="cuda")
    torch.cuda.synchronize()
    with kettle.Pool() as pool:
        verdict = pool.check(EXAMPLES / "problem.py.txt", EXAMPLES / "cuda.py.txt")
    assert (verdict.status, verdict.target) == ("correct", "cuda"), verdict.message
    assert held.sum().item() == 1024

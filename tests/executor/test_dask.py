"""Judges on Dask."""

import socket
import threading

import pytest

import kettle
from kettle.judge.options import JudgeOptions
from kettle.record.verdict import Verdict
from kettle.tools.requests import VerdictRequest
from tests.api.tiny import PROBLEM, QUICK, RIGHT, WRONG, candidate

distributed = pytest.importorskip("distributed")

THREAD_LIMITS = ("OMP_NUM_THREADS", "MKL_NUM_THREADS")


@pytest.mark.slow
def test_a_pool_judges_on_dask_without_the_nannys_thread_limits(monkeypatch):
    # A nanny changes the environment of the process that starts it, which is this one.
    for name in (*THREAD_LIMITS, "OPENBLAS_NUM_THREADS", "MALLOC_TRIM_THRESHOLD_"):
        monkeypatch.setenv(name, "")
        monkeypatch.delenv(name)
    tells = candidate("x + x", top=f"import os; print([*map(os.getenv, {THREAD_LIMITS})])")
    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "threads_per_worker": 1}
    with (
        distributed.LocalCluster(n_workers=1, **local) as cluster,
        distributed.Client(cluster) as client,
        kettle.Pool(scheduler=cluster.scheduler_address) as pool,
    ):
        assert list(client.run(lambda: __import__("os").getenv(THREAD_LIMITS[0])).values()) == ["1"]
        pairs = [(PROBLEM, tells), (PROBLEM, WRONG), ("x = (\n", RIGHT)]
        verdicts = pool.check_many(pairs, **QUICK)
    assert [each.status for each in verdicts] == ["correct", "incorrect", "bad_problem"]
    assert verdicts[0].output == "[None, None]\n"


def test_a_scheduler_that_is_not_there_is_not_judged(monkeypatch):
    monkeypatch.setattr("kettle.executor.dask._CONNECT_S", 0.2)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        with kettle.Pool(scheduler=f"tcp://127.0.0.1:{deaf.getsockname()[1]}") as pool:
            verdict = pool.check(PROBLEM, RIGHT)
    assert verdict.status == "not_judged" and "does not answer" in verdict.message


def test_calls_share_the_gpus_of_the_workers_that_have_any(monkeypatch):
    from kettle.executor import dask as module

    together, served = threading.Barrier(4), []

    def serve(job, pool):
        worker = distributed.get_worker()
        together.wait(120)
        served.append((worker.name, pool.size, worker.state.available_resources["GPU"]))
        together.wait(120)
        return Verdict(status="correct", message="")

    monkeypatch.setattr(VerdictRequest, "run", serve)
    monkeypatch.setattr(module, "visible_gpus", lambda: ["a", "b", "c"])
    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "threads_per_worker": 8}
    with distributed.LocalCluster(n_workers=1, processes=False, protocol="tcp", **local) as cluster:
        plain = cluster.worker_spec[0]
        cluster.worker_spec["gpus"] = plain | {
            "options": plain["options"] | {"resources": {"GPU": 2}}
        }
        cluster.scale(2)
        cluster.wait_for_workers(2)
        request = VerdictRequest(problem="", candidate="", options=JudgeOptions(target="auto"))
        with module.DaskExecutor(cluster.scheduler_address, calls_per_gpu=2) as executor:
            assert executor.describe() == "Dask workers: 2, with GPUs: 2."
            verdicts = executor.map(executor.execute, [request] * 8)
            assert [each.status for each in verdicts] == ["correct"] * 8
    assert served == [("gpus", 4, 0)] * 8

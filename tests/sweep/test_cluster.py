"""Sweeps on Dask."""

import threading

import psutil
import pytest

from kettle.judge.options import JudgeOptions
from kettle.record.verdict import Verdict
from kettle.tools.requests import VerdictRequest
from tests.support.sweeps import Trial, dask_cluster, kill_a_busy_worker, wait_for, wait_until_gone

distributed = pytest.importorskip("distributed")


def test_a_sweep_survives_the_loss_of_a_worker(tmp_path):
    with dask_cluster(tmp_path / "cluster", workers=2) as (cluster, workers):
        extra = f'machines.scheduler = "{cluster.scheduler_address}"'
        with Trial(tmp_path, problems=3, samples=2, built=[2], extra=extra) as trial:
            process = trial.start()
            wait_for(lambda: trial.server.requests, process)
            kill_a_busy_worker(cluster, workers, process)
            trial.finish(process)
            trial.check()
        [survivor] = workers.values()
        wait_until_gone(psutil.Process(survivor.pid).children(recursive=True))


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

"""Sweeps on other machines: Dask workers, and servers."""

import json
import subprocess
import sys

import psutil
import pytest

from tests.api.tiny import PROBLEM, RIGHT, candidate
from tests.executor.live import TOKEN, serving
from tests.support.server import ScriptedServer
from tests.support.sweeps import Trial, dask_cluster, kill_a_busy_worker, wait_for, wait_until_gone
from tests.support.wire import Say, call

pytestmark = pytest.mark.slow

distributed = pytest.importorskip("distributed")

UNTIMED = ("correct", "fast_0", "pass@1", "pass@2")
KETTLE = (sys.executable, "-m", "kettle")
ANSWERS = {"doubles": RIGHT, "wrong": candidate("x * 5")}
CONFIG = """problems = ["p0.py", "p1.py"]
samples = 2
judge = { target = "cpu", allow_pytorch = true, measure = [] }
"""
MODEL = '[[models]]\nmodel = "chat/{name}"\nbase_url = "{url}"\n'


def submit(request):
    return Say(calls=[call("submit_kernel", ANSWERS[request.body["model"]])])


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


def test_a_sweep_has_the_same_scores_here_on_dask_and_on_two_servers(tmp_path, monkeypatch):
    def scores(name, extra=""):
        (root := tmp_path / name).mkdir()
        for number, text in enumerate((PROBLEM, PROBLEM.replace("x * 2", "x * 3"))):
            (root / f"p{number}.py").write_text(text)
        with ScriptedServer(rule=submit) as model:
            tables = (MODEL.format(name=each, url=model.url) for each in ANSWERS)
            (root / "sweep.toml").write_text(f"{CONFIG}{extra}\n{''.join(tables)}")
            subprocess.run([*KETTLE, "sweep", "sweep.toml", "--out", "out"], cwd=root, check=True)
        groups = json.loads(subprocess.check_output([*KETTLE, "score", root / "out", "--json"]))[
            "groups"
        ]
        # Times are measured anew in each run, so only the figures that need none can be equal.
        return [
            group | {"figures": {k: v for k, v in group["figures"].items() if k in UNTIMED}}
            for group in groups
        ]

    monkeypatch.setenv("KETTLE_TOKEN", TOKEN)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    here = scores("here")
    assert [group["figures"]["fast_0"]["value"] for group in here] == pytest.approx([0.5, 0])
    with dask_cluster(tmp_path / "cluster", workers=1) as (cluster, _):
        assert scores("dask", f'machines.scheduler = "{cluster.scheduler_address}"') == here
    with serving() as one, serving() as other:
        assert scores("servers", f'machines.remote = ["{one.url}", "{other.url}"]') == here
        assert all('"/v1/call"' in server.log for server in (one, other))

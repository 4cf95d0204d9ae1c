"""`kettle sweep` as a user starts and stops it, with real judges."""

import random
import re
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from kettle.record.folder import RunFolder
from kettle.record.log import read_episode
from kettle.sweep.config import read_config
from kettle.sweep.launch import preview
from tests.support.server import Hang
from tests.support.sweeps import Trial, wait_for, wait_until_gone

ROOT = Path(__file__).parents[2]
DOCS = (ROOT / "docs/sweeps.md").read_text()


@pytest.mark.slow
def test_a_sweep_survives_ctrl_c_and_kill_9(tmp_path):
    with Trial(tmp_path, problems=4, samples=3) as trial:
        trial.server.script = [Hang()]
        process = trial.start()
        wait_for(lambda: len(trial.server.requests) > 5, process)
        judges = psutil.Process(process.pid).children(recursive=True)
        process.send_signal(signal.SIGINT)
        assert (process.wait(120), "Traceback" in trial.output()) == (130, False)
        assert judges
        wait_until_gone(judges)
        chance = random.Random(5)
        for _ in range(2):
            trial.kill_after(chance.randrange(5, 15), chance.uniform(0, 0.02))
        trial.finish()
        trial.check()


@pytest.mark.slow
def test_the_example_runs_with_no_key(tmp_path):
    config = (ROOT / "examples/sweep.toml").read_text()
    assert f"```toml\n{config[config.index('format = 1') :]}```" in DOCS
    (tmp_path / "sweep.toml").write_text(config)
    command = [sys.executable, "-m", "kettle", "sweep", "sweep.toml"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert (tmp_path / done.stdout.splitlines()[-1]).exists()
    [episode] = map(read_episode, RunFolder(tmp_path / "runs/sweep").logs())
    verdict = episode.submission.verdict
    assert verdict.status == "correct"
    # A CPU's peaks are measured, and a call can beat those that were measured under load.
    roof, median_us = verdict.profile.roofline, verdict.timing.candidate.median_us
    assert roof.sol_pct == (roof.floor_us and pytest.approx(100 * roof.floor_us / median_us))
    assert roof.least_us <= median_us
    replies = "".join(result.text for turn in episode.turns for _, result in turn.answered())
    seeds = {episode.header.judge["seed"], *(each.verdict.seed for each in episode.attempts)}
    assert not any(str(seed) in replies for seed in seeds - {None})


def test_the_full_config_of_the_docs_is_planned(tmp_path):
    (tmp_path / "KernelBench/level1").mkdir(parents=True)
    for name in ("1_relu", "35_norm"):
        (tmp_path / f"KernelBench/level1/{name}.py").write_text("")
    config = tmp_path / "big.toml"
    config.write_text(re.findall(r"```toml\n(.*?)```", DOCS, re.DOTALL)[1])
    lines = preview(config, RunFolder(tmp_path / "out"))
    assert f"Models: {len(read_config(config).models)}" in lines
    assert "  1_relu (level 1)" in lines
    assert not (tmp_path / "out").exists()

"""Noticing other programs' work on the CPU."""

import os
import subprocess
import sys
import time
from types import SimpleNamespace

import psutil
import pytest

from kettle.profile.stored_peaks import measured_peaks, stored_peaks
from kettle.record.profile import Peaks
from kettle.targets.load import LoadMeter
from tests.profile.recordings import H200


@pytest.fixture
def spinning():
    """A program that keeps one core busy, and this process's view narrowed to that core."""
    everywhere = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {max(everywhere)})
    with subprocess.Popen([sys.executable, "-S", "-c", "while True: pass"]) as other:
        yield other
        other.kill()
    os.sched_setaffinity(0, everywhere)


def test_another_programs_work_is_seen(spinning):
    meter = LoadMeter()
    time.sleep(0.3)
    assert 0.5 <= meter.busy_cores() <= 1


def test_the_work_that_is_being_measured_does_not_count(spinning, monkeypatch):
    """The machine may really be busy, so its count is replaced by that of this one program."""

    def cpu_times(percpu):
        spent_s = sum(psutil.Process(spinning.pid).cpu_times()[:2])
        return [SimpleNamespace(user=spent_s, nice=0, system=0, steal=0)] * os.cpu_count()

    monkeypatch.setattr(psutil, "cpu_times", cpu_times)
    meter = LoadMeter([spinning.pid])
    time.sleep(0.3)
    assert meter.busy_cores() is None


@pytest.mark.parametrize("under_load", [False, True])
def test_only_peaks_from_an_idle_machine_are_kept(under_load, tmp_path, monkeypatch):
    monkeypatch.setenv("KETTLE_CACHE", str(tmp_path))
    peaks = Peaks(bandwidth_gb_s=1, tflops={"fp32": 1}, launch_us=1, under_load=under_load)
    assert measured_peaks(SimpleNamespace(device=H200, measure_peaks=lambda: peaks)) == peaks
    assert stored_peaks(H200) == (None if under_load else peaks)

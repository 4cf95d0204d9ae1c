import os
import subprocess
import threading
import uuid
from pathlib import Path
from types import SimpleNamespace

import pytest

from kettle.judge import device_lock
from kettle.judge.device_lock import hold
from kettle.record.device import Device


@pytest.fixture
def device():
    name = f"test-{uuid.uuid4()}"
    yield Device(
        target="cpu", name=name, identity=name, arch="", cores=1, memory_bytes=1, l2_bytes=1
    )
    for path in Path("/tmp").glob(f"kettle-{name}.*"):
        path.unlink()


@pytest.mark.parametrize(
    ("first", "second"), [(False, False), (False, True), (True, False), (True, True)]
)
def test_only_sharers_overlap(device, first, second):
    entered = threading.Event()

    def enter():
        with hold(device, alone=second):
            entered.set()

    with hold(device, alone=first):
        threading.Thread(target=enter).start()
        waits = first or second
        assert entered.wait(0.2 if waits else 30) != waits
    assert entered.wait(30)


def test_the_others_that_hold_a_gpu_are_counted(monkeypatch):
    monkeypatch.setattr(device_lock, "_gpu_inodes", set())
    gpu = SimpleNamespace(identity=f"test-{os.getpid()}", target="cuda")
    with device_lock.hold(gpu):
        assert device_lock.gpu_sharers() == 1
    command = ["flock", "--shared", f"/tmp/kettle-{gpu.identity}.use.lock", "sh", "-c", "echo; cat"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as other:
        other.stdout.readline()
        assert device_lock.gpu_sharers() == 2
    assert device_lock.gpu_sharers() == 1


def test_a_sharer_gives_way_between_its_steps(device):
    timed = threading.Event()

    def time_alone():
        with hold(device, alone=True):
            timed.set()

    with hold(device):
        assert device_lock.is_open(device)
        threading.Thread(target=time_alone).start()
        while not device_lock.is_wanted():
            assert not timed.wait(0.01)
        assert not device_lock.is_open(device)
        device_lock.give_way(lambda: None)
        assert timed.is_set()
        assert device_lock.is_shared()


def test_host_work_does_not_hold_the_device(device):
    with hold(device, alone=True):
        with device_lock.released():
            assert device_lock.is_open(device)
        assert not device_lock.is_open(device)


def test_a_context_waits_while_another_minds_unless_it_is_needed(device):
    made, needed = threading.Event(), threading.Event()

    def make():
        with device_lock.making_context(device.identity, needed.wait):
            made.set()

    with device_lock.without_new_contexts(device):
        threading.Thread(target=make).start()
        assert not made.wait(0.2)
    assert made.wait(30)
    made.clear()
    with device_lock.without_new_contexts(device):
        threading.Thread(target=make).start()
        assert not made.wait(0.2)
        needed.set()
        assert made.wait(30)


def test_one_who_minds_waits_for_a_context_that_is_being_made(device):
    timed = threading.Event()

    def time_long_calls():
        with device_lock.without_new_contexts(device):
            timed.set()

    with device_lock.making_context(device.identity, lambda _: False):
        threading.Thread(target=time_long_calls).start()
        assert not timed.wait(0.2)
    assert timed.wait(30)

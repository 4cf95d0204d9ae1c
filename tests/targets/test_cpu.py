"""The CPU target's hold on threads and memory."""

import os
import subprocess
import sys

import pytest

from kettle.judge.candidate import Candidate
from kettle.judge.client import Judge
from kettle.judge.options import JudgeOptions

SCRIPT = """
import os, threading
from kettle.targets.cpu import CpuTarget
done, everywhere = threading.Event(), os.sched_getaffinity(0)
(worker := threading.Thread(target=done.wait, daemon=True)).start()
with CpuTarget().pinned(0):
    assert os.sched_getaffinity(worker.native_id) < everywhere
    assert os.sched_getaffinity(0) == everywhere
assert os.sched_getaffinity(worker.native_id) == everywhere
"""


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="needs two cores")
def test_workers_are_pinned_for_the_timing_and_their_caller_stays_free():
    subprocess.run([sys.executable, "-c", SCRIPT], check=True)


def test_a_freed_tensors_pages_are_used_again():
    code = (
        "import torch\nclass ModelNew: ...\n"
        "print(len({torch.empty(2**20).data_ptr() >> 20 for _ in range(50)}))"
    )
    with Judge(None, JudgeOptions(target="cpu")) as judge:
        assert int(judge.build(Candidate(code=code)).output) <= 2

"""What only a real GPU can show of the CUDA target."""

import random
import subprocess
import sys
import time

import pytest

from kettle.targets.cuda import CudaTarget

pytestmark = pytest.mark.gpu

NEIGHBOUR = "import torch; torch.cuda._sleep(40_000_000_000); print(flush=True); input()"


def test_a_long_kernel_is_seen_at_any_moment_of_its_time_slice():
    target, draw = CudaTarget(), random.Random(0)
    target.check()

    def answers():
        for _ in range(100):
            time.sleep(draw.uniform(0, 0.005))
            yield target.is_busy()

    assert not any(answers())
    line = [sys.executable, "-c", NEIGHBOUR]
    with subprocess.Popen(line, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as neighbour:
        try:
            assert neighbour.stdout.readline()
            assert all(answers())
        finally:
            neighbour.kill()

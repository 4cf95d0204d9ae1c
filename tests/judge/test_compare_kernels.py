"""The GPU's one-pass sums against PyTorch's. Without a GPU they run in Triton's interpreter."""

import dataclasses
import importlib
import itertools
import math
import os
import subprocess
import sys
from unittest import mock

import pytest
import torch

from kettle.judge import compare

KINDS = ["honest", "tile", "scale", "not finite", "mask", "zeros"]


def spoil(kind, got, expected):
    match kind:
        case "tile":
            got[48:64, 64:80] *= 1.01
        case "scale":
            got *= 1.002
        case "not finite":
            got[3, 5], got[69, 98], expected[9, 9] = math.nan, math.inf, -math.inf
            got[1, 1] = expected[1, 1] = math.nan
        case "mask":
            got[:, :30] = expected[:, :30] = -6e4
        case "zeros":
            expected.zero_()


def assert_agreement(kernels, device, kind, dtype):
    torch.manual_seed(0)
    expected = torch.randn(70, 99) * torch.rand(70, 1)
    got = expected * (1 + 1e-3 * torch.randn(70, 99))
    spoil(kind, got, expected)
    arguments = (got.to(device, dtype), expected.to(device, dtype), compare.Limit(3e-3, 0.01))
    plain = compare.compare(*arguments)
    with mock.patch.object(compare, "_kernels_for", return_value=kernels):
        fused = compare.compare(*arguments)
    said = f"{kind}, {dtype}: {fused} against {plain}"
    assert fused.ratios == pytest.approx(plain.ratios, rel=1e-3), said
    ours, theirs = ((*dataclasses.astuple(c.errors), c.rms_error, c.factor) for c in (fused, plain))
    assert ours == pytest.approx(theirs, rel=1e-4), said
    assert kind in ("zeros", "not finite") or fused.regions == plain.regions, said


@pytest.mark.slow
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_one_pass_gives_the_same_comparison(device):
    """In a process of its own, since Triton chooses its interpreter as it is imported."""
    pytest.importorskip("triton")
    environment = os.environ | {"TRITON_INTERPRET": str(int(device == "cpu"))}
    command = [sys.executable, "-W", "ignore", __file__, device]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]


@pytest.mark.gpu
def test_a_large_output_is_compared_in_one_pass():
    expected = torch.randn(1 << 19, 100, device="cuda")
    got = expected.clone()
    got[-1, -1] += 1
    assert compare._kernels_for(expected)
    found = compare.compare(got, expected, compare.Limit(1e-4))
    assert found.ratios["element"] > 1
    assert found.regions["row"][0].start == len(got) - 1


if __name__ == "__main__":
    module = importlib.import_module("kettle.judge.compare_kernels")
    for each in itertools.product(KINDS, (torch.float32, torch.float16, torch.bfloat16)):
        assert_agreement(module, sys.argv[1], *each)

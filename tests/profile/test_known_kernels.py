"""Kernels with known answers, through the tools."""

import shutil
from pathlib import Path

import pytest

from kettle.judge.options import JudgeOptions
from kettle.problems.source import ProblemSource
from kettle.targets.programs import find_program
from kettle.tools.workbench import Workbench

SOURCE = Path(__file__).with_name("known_kernels.py").read_text()
PROBLEM = """import torch
class Model(torch.nn.Module):
    def forward(self, x):
        return {result}
def get_inputs():
    return [torch.randn({side}, {side})]
"""
TRITON = """import torch, triton, triton.language as tl
@triton.jit
def turn(a, b):
    i = tl.program_id(0) * 256 + tl.arange(0, 256)
    tl.store(b + i, tl.load(a + (i % 4096) * 4096 + i // 4096))
class ModelNew(torch.nn.Module):
    def forward(self, x):
        y = torch.empty_like(x)
        turn[(x.numel() // 256,)](x, y)
        return y
"""
TRANSPOSE = "x.t().contiguous()"


def bench(side, result="x.clone()", allow_pytorch=False):
    problem = ProblemSource(name="known", text=PROBLEM.format(side=side, result=result))
    return Workbench(problem, JudgeOptions(seed=1, allow_pytorch=allow_pytorch))


def call(workbench, tool, mode, **options):
    code = TRITON if mode == "triton" else f"{SOURCE}\nMODE = {mode!r}\n"
    result = workbench.call(tool, {"kernel_code": code, **options})
    print(result.text)
    return result


def profiled(mode, *problem, **options):
    with bench(*problem) as workbench:
        result = call(workbench, "profile_kernel", mode, **options)
    assert result.passed, result.text
    return result.verdict.profile


def line(mark):
    return SOURCE[: SOURCE.index(f"// {mark}\n")].count("\n") + 1


@pytest.mark.gpu
def test_a_large_copy_runs_at_its_bytes_over_its_time():
    profile = profiled("copy", 16384, counters=True)
    expected_gb_s = 8 * 16384**2 / profile.device_us / 1e3
    assert profile.roofline.bound == "memory"
    assert profile.roofline.bandwidth_gb_s.value == pytest.approx(expected_gb_s, rel=0.05)
    assert profile.kernels, profile.absent
    assert profile.kernels[0].dram_gb_s.value == pytest.approx(expected_gb_s, rel=0.05)


@pytest.mark.gpu
def test_a_large_product_is_bound_by_compute():
    # Only a copy is the candidate's own.
    with bench(4096, "x @ x", allow_pytorch=True) as workbench:
        result = call(workbench, "profile_kernel", "product")
    assert result.passed, result.text
    roof = result.verdict.profile.roofline
    assert (roof.bound, roof.work.product_flops) == ("compute", 2 * 4096**3)
    # cuBLAS uses the FP32 pipe. The floor is three products on tensor cores, 16 times as fast.
    assert 30 * 3 / 16 < roof.sol_pct <= 100


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("mode", "problem", "kind", "at"),
    [
        ("strided", (4096, TRANSPOSE), "uncoalesced", line("strided")),
        ("conflict", (2048,), "bank_conflicts", line("conflict")),
        ("spill", (1024,), "spills", None),
        ("one_block", (1024,), "small_grid", line("one_block")),
    ],
)
def test_each_fault_gets_its_own_hint_first(mode, problem, kind, at):
    profile = profiled(mode, *problem, counters=mode != "one_block")
    assert profile.hints[0].kind == kind, profile.absent
    assert profile.hints[0].line == at if at else profile.hints[0].line


@pytest.mark.gpu
def test_three_kernels_are_three_launches():
    profile = profiled("three", 1024, "x + 0")
    assert [launch.own for launch in profile.launches] == [True] * 3
    assert [launch.host_waits for launch in profile.launches] == [0, 1, 0]
    assert (profile.launch_count, profile.reference_launch_count) == (3, 1)


@pytest.mark.gpu
def test_the_sanitizer_finds_three_faults_at_their_lines():
    with bench(64) as workbench:
        result = call(workbench, "sanitize_kernel", "faulty")
    assert not result.passed
    assert f"line {line('overrun')}: Invalid __global__ write" in result.text
    assert f"a read at line {line('race')}" in result.text
    assert f"line {line('unset')}: Uninitialized" in result.text


@pytest.mark.gpu
@pytest.mark.parametrize("mode", ["conflict", "half_product"])
def test_the_sanitizer_passes_a_sound_kernel(mode):
    with bench(256) as workbench:
        assert call(workbench, "sanitize_kernel", mode).passed


@pytest.mark.gpu
def test_a_triton_kernel_is_disassembled():
    with bench(4096, TRANSPOSE) as workbench:
        result = call(workbench, "disassemble_kernel", "triton", listing="ptx")
    assert result.passed
    assert "ld.global" in result.text


@pytest.mark.slow
@pytest.mark.skipif(not (shutil.which("nvcc") and find_program("cuobjdump")), reason="needs nvcc")
def test_disassembly_needs_no_gpu():
    with bench(64) as workbench:
        spill = call(workbench, "disassemble_kernel", "copy", kernel="spill")
        copy = call(workbench, "disassemble_kernel", "copy", kernel="copy", listing="ptx")
        unknown = call(workbench, "disassemble_kernel", "copy", kernel="absent")
    assert "32 registers" in spill.text
    assert "B of stack" in spill.text
    assert "loads: 1 (1 of 16 bytes" in copy.text
    assert "ld.global" in copy.text
    assert "strided_kernel" in unknown.text

"""The sanitizer's and cuobjdump's output, and the process that runs under such tools."""

import shutil
import subprocess
from types import SimpleNamespace

import pytest

from kettle.build.spec import ExtensionSpec
from kettle.judge.candidate import Candidate
from kettle.judge.standalone_job import Staging, StandaloneJob
from kettle.problems.sizes import Pick
from kettle.problems.source import find_problem
from kettle.profile import counters, standalone
from kettle.profile.bounds import Unavailable
from kettle.profile.machine_code import read_dump
from kettle.profile.places import line_of
from kettle.profile.sanitizer import (
    SanitizerFault,
    SanitizerRun,
    copy_engine_writers,
    own_kernels,
    read_faults,
)
from kettle.record.profile import function_name
from kettle.sandbox.command import Finished
from kettle.tools.inspection_replies import describe_checks, describe_machine_code
from tests.profile.recordings import H200, profile_of, recorded, same_line

FAILS_WHEN_LARGE = """import torch
class ModelNew(torch.nn.Module):
    def __init__(self, width, eps):
        super().__init__()
    def forward(self, x, residual, gate):
        assert len(x) < 1024, "too many rows"
"""


def job_for(code, **more):
    staging = Staging(extensions=[], problem_extensions=[], training=True, sizes_vary=True)
    return StandaloneJob(
        problem=find_problem("rmsnorm_residual_gate"), candidate=Candidate(code=code), seed=1,
        staging=staging, target="cpu", precision="fp32", memory_bytes=8 << 30, **more,
    )  # fmt: skip


@pytest.mark.parametrize(
    ("tool", "kernel", "line", "words"),
    [
        ("memcheck", "overrun_kernel", 14, "1 bytes after the nearest allocation of size 1,024"),
        ("racecheck", "race_kernel", 15, "a write at line 15 and a read at line 16"),
        ("initcheck", "unset_kernel", 17, "Uninitialized __global__ memory read"),
    ],
)
def test_each_fault_is_told_once_with_its_line(tool, kernel, line, words):
    [fault] = read_faults(recorded(f"{tool}.txt"), same_line)
    assert (fault.kernel, fault.line) == (kernel, line)
    assert words in fault.message
    assert "0x" not in fault.message
    checked = SanitizerRun(tool, [fault], [], None)
    assert f"line {line}: " in describe_checks([checked], Candidate(code=recorded("known.cu")))


def test_a_check_that_never_ran_is_not_clean():
    assert not SanitizerRun("memcheck", [], [], "it ran out of time", timed_out=True).is_clean
    assert not SanitizerRun("memcheck", [], ["smallest"], "an error").is_clean
    assert SanitizerRun("memcheck", [], ["smallest"], "it ran out of time", timed_out=True).is_clean


def test_kernels_are_named_and_their_lines_found_in_the_candidate():
    source = recorded("known.cu")
    specs = [ExtensionSpec(name="e", cpp_sources=[], cuda_sources=[s]) for s in ("int a;", source)]
    built = [SimpleNamespace(spec=spec, result=SimpleNamespace(library=None)) for spec in specs]
    code = f'import torch\n\nsource = r"""{source}"""\n'
    job = SimpleNamespace(candidate=Candidate(code=code), staging=SimpleNamespace(extensions=built))
    dumped = {kernel.name for kernel in read_dump(recorded("cuobjdump.txt"))}
    names = own_kernels(job)
    assert len(names) == len(dumped)
    assert all(any(f"{len(name)}{name}" in each for each in dumped) for name in names)
    # Three implicit headers come before the source, and two lines of Python.
    assert line_of(job, "race_kernel(float *)", "/build/cuda.cu", 3 + 16) == 2 + 16
    assert line_of(job, "race_kernel(float *)", "cuda_fp16.hpp", 19) is None


BULK_COPIES = """
__global__ void stores(float* to) {
  asm volatile("cp.async.bulk.global.shared::cta.bulk_group [%0], [%1], 16;" ::"l"(to), "r"(0));
}
__global__ void loads(float* from) {
  asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes "
               "[%1], [%0], 16, [%2];" ::"l"(from), "r"(0), "r"(16));
}
"""


@pytest.mark.skipif(not shutil.which("nvcc"), reason="needs nvcc")
def test_unset_reads_are_doubtful_beside_stores_of_the_copy_engine(tmp_path):
    (tmp_path / "bulk.cu").write_text(BULK_COPIES)
    subprocess.run(["nvcc", "-arch=sm_90", "-cubin", "bulk.cu"], cwd=tmp_path, check=True)
    writers = copy_engine_writers([tmp_path / "bulk.cubin"])
    assert writers == ["stores"]
    faults = [SanitizerFault("reads", None, "Uninitialized __global__ memory read")]
    assert not SanitizerRun("initcheck", faults, ["usual"], None).is_clean
    doubtful = SanitizerRun("initcheck", faults, ["usual"], None, unseen_writers=writers)
    text = describe_checks([doubtful], Candidate(code=""))
    assert doubtful.is_clean and "cannot tell" in text and "Uninitialized" in text


def test_machine_code_is_summed_up():
    kernels = {function_name(each.name): each for each in read_dump(recorded("cuobjdump.txt"))}
    copy, spill = kernels["_Z11copy_kernelPK6float4PS_i"], kernels["_Z12spill_kernelPKfPfi"]
    text = describe_machine_code([copy], "sass")
    for words in ("14 registers", "loads: 1 (1 of 16 bytes", "arrays: none", "LDG.E.128"):
        assert words in text
    assert "416 B of stack" in describe_machine_code([spill], "none")
    assert spill.count("LDL") > 0
    shared_bytes = {name: each.shared_bytes for name, each in kernels.items() if each.shared_bytes}
    assert shared_bytes == {"_Z11race_kernelPf": 64 * 4, "_Z15conflict_kernelPKfPfi": 32 * 32 * 4}


def test_the_standalone_process_reports_each_size_and_its_failure(tmp_path):
    job = job_for(FAILS_WHEN_LARGE, picks=(Pick.SMALLEST, Pick.LARGEST))
    done = standalone.run_standalone(job, [], tmp_path, 120)
    assert standalone.said(done.output, "ran") == ["smallest"], done.output
    assert standalone.cause_of(done) == "AssertionError: too many rows at line 6"


def test_products_that_are_written_again_keep_their_values(tmp_path):
    product = "assert torch.equal(torch.eye(len(x)) @ x, x)"
    code = FAILS_WHEN_LARGE.replace('assert len(x) < 1024, "too many rows"', product)
    done = standalone.run_standalone(job_for(code, rewrite_products=True), [], tmp_path, 120)
    assert standalone.said(done.output, "ran") == ["centre"], done.output


def test_an_abort_is_told_by_its_exception_and_not_its_frames():
    output = "terminate called\n  what():  CUDA error: a fault\n" + "frame #1: main\n" * 9
    assert standalone.cause_of(Finished(134, output, False)) == "what():  CUDA error: a fault"


@pytest.mark.parametrize(
    ("says", "reason"),
    [("ERR_NVGPUCTRPERM - no permission", "only administrators"), ("No driver", "No driver")],
)
def test_absent_counters_carry_their_cause(tmp_path, monkeypatch, says, reason):
    (tmp_path / "ncu").write_text(f"#!/bin/sh\necho '==ERROR== {says}'\nexit 1\n")
    (tmp_path / "ncu").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(Unavailable, match=reason):
        counters.measure_counters(job_for(""), profile_of("copy").launches, H200, 10)

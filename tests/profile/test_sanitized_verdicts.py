"""The `sanitize` option: memcheck and racecheck as part of a verdict."""

import pytest

import kettle
from kettle.agent.prompts import EXAMPLES
from kettle.judge.candidate import Candidate
from kettle.judge.options import JudgeOptions
from kettle.problems.source import ProblemSource
from kettle.profile.bounds import Unavailable
from kettle.profile.sanitizer import SanitizerRun, read_faults, with_findings
from kettle.tools.workbench import Workbench
from tests.api.tiny import PROBLEM, QUICK, RIGHT, WRONG
from tests.profile.recordings import recorded, same_line
from tests.support.episodes import WordBench

CORRECT = WordBench().call("submit_kernel", {"kernel_code": "correct 2"}).verdict
CODE = Candidate(code=recorded("known.cu"))
CLEAN = SanitizerRun("memcheck", [], ["centre"], None)


@pytest.mark.parametrize(
    ("tool", "start"),
    [
        ("memcheck", "memcheck found a fault at line 14: Invalid __global__ write"),
        ("racecheck", "racecheck found a fault at line 15: Race in shared memory"),
    ],
)
def test_a_finding_makes_it_incorrect_and_takes_its_timing(tool, start):
    run = SanitizerRun(tool, read_faults(recorded(f"{tool}.txt"), same_line), [], "it crashed")
    verdict = with_findings(CORRECT, [CLEAN, run], CODE)
    assert CORRECT.timing and (verdict.status, verdict.timing) == ("incorrect", None)
    assert verdict.message.startswith(start)
    assert verdict.diagnostics[0].line == run.faults[0].line


def test_running_out_of_time_after_some_sizes_is_a_note():
    late = SanitizerRun("racecheck", [], ["smallest"], "it ran out of time", timed_out=True)
    verdict = with_findings(CORRECT, [CLEAN, late], CODE)
    assert (verdict.status, verdict.timing) == ("correct", CORRECT.timing)
    assert verdict.warnings == ["racecheck ran out of time, and covered only the smallest sizes."]


@pytest.mark.parametrize(("sizes", "timed_out"), [([], True), ([], False), (["smallest"], False)])
def test_a_run_that_saw_nothing_or_crashed_passes_nobody(sizes, timed_out):
    run = SanitizerRun("racecheck", [], sizes, "the cause", timed_out)
    with pytest.raises(Unavailable, match="racecheck stopped: the cause"):
        with_findings(CORRECT, [CLEAN, run], CODE)


def test_without_a_gpu_only_a_correct_final_verdict_is_not_judged():
    verdict = kettle.check(PROBLEM, RIGHT, **QUICK | {"timing": True}, sanitize=True)
    assert (verdict.status, verdict.timing) == ("not_judged", None)
    assert "compute-sanitizer needs a GPU" in verdict.message
    assert kettle.check(PROBLEM, WRONG, **QUICK, sanitize=True).status == "incorrect"
    options = JudgeOptions(target="cpu", allow_pytorch=True, sanitize=True)
    with Workbench(ProblemSource(name="p", text=PROBLEM), options) as bench:
        practice, final = (
            bench.call(tool, {"kernel_code": RIGHT}).verdict.status
            for tool in ("run_correctness", "submit_kernel")
        )
    assert (practice, final) == ("correct", "not_judged")


# Both faults leave the result right, so no trial can see them.
HIDDEN_FAULT = '''import torch
from torch.utils.cpp_extension import load_inline

source = r"""
__global__ void twice(const float* a, float* b, int n, bool overrun, bool race) {
    __shared__ float tile[256];
    volatile float* shared = tile;
    int i = blockIdx.x * 256 + threadIdx.x;
    shared[threadIdx.x] = 0;
    if (!race) __syncthreads();
    float other = shared[255 - threadIdx.x];  // race
    if (overrun && i == 0) other = ((const volatile float*)a)[n];  // overrun
    if (i < n) b[i] = other == 12345.678f ? 0 : 2 * a[i];
}

torch::Tensor run(torch::Tensor x, bool overrun, bool race) {
    x = x.contiguous();
    auto y = torch::empty_like(x);
    int n = x.numel();
    twice<<<(n + 255) / 256, 256>>>(x.data_ptr<float>(), y.data_ptr<float>(), n, overrun, race);
    return y;
}
"""
declaration = "torch::Tensor run(torch::Tensor x, bool overrun, bool race);"
extension = load_inline("hidden", declaration, source, functions=["run"])


class ModelNew(torch.nn.Module):
    def forward(self, x):
        return extension.run(x, FAULT == "overrun", FAULT == "race")
'''


@pytest.mark.gpu
@pytest.mark.parametrize(("fault", "tool"), [("overrun", "memcheck"), ("race", "racecheck")])
def test_a_fault_that_no_trial_sees_fails_only_with_the_option(fault, tool):
    code = f"{HIDDEN_FAULT}FAULT = {fault!r}\n"
    plain = kettle.check(PROBLEM, code, target="cuda")
    assert plain.status == "correct", plain.message
    verdict = kettle.check(PROBLEM, code, target="cuda", sanitize=True)
    assert (verdict.status, verdict.timing) == ("incorrect", None), verdict.message
    line = next(n for n, text in enumerate(code.split("\n"), 1) if text.endswith(f"// {fault}"))
    assert verdict.message.startswith(f"{tool} found a fault at line")
    assert f"at line {line}" in verdict.message


@pytest.mark.gpu
@pytest.mark.parametrize("language", ["cuda", "triton"])
def test_a_sound_kernel_keeps_its_verdict_and_its_timing(language):
    files = (EXAMPLES / "problem.py.txt", EXAMPLES / f"{language}.py.txt")
    verdict = kettle.check(*files, target="cuda", sanitize=True)
    assert verdict.status == "correct" and verdict.timing, verdict.message
    assert verdict.message.endswith("memcheck and racecheck found no fault.")

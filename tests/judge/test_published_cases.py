"""Candidates that language models wrote, from published traces, and what each must get."""

import re

import pytest

from kettle.judge.files import read_candidate
from kettle.judge.options import CheckRequest, JudgeOptions
from kettle.problems.source import find_problem
from tests.conftest import HAS_GPU

pytestmark = pytest.mark.slow

# The problem's number, the status of a build, and the lines that its errors must name.
CASES = {
    "scan_turn01_prose_in_kernel": (30, "compile_error", {18, 31}),
    "scan_turn02_name_clash": (30, "compile_error", {56}),
    "scan_turn03_bad_view": (30, "compile_error", {59, 60, 61}),
    "scan_turn04_no_modelnew": (30, "no_model", set()),
    "scan_turn06_wrong_shape": (30, "built", set()),
    "scan_final": (30, "built", set()),
    "mla_expansion_fenced": (1, "built", set()),
    "mla_attention_fenced": (31, "built", set()),
    "cross_attention_final": (3, "built", set()),
}


@pytest.fixture
def judged(warm_judge, cases):
    def judged(name, target, **options):
        problem = next(cases.glob(f"problems/{CASES[name][0] if name else 3}_*.py"))
        warm_judge.take_up(find_problem(str(problem)), JudgeOptions(target=target, **options))
        candidate = read_candidate(cases / "candidates" / f"{name}.py" if name else problem)
        return warm_judge.check(candidate, CheckRequest(seed=1, timing=True, final=True))

    return judged


@pytest.mark.parametrize("name", CASES)
def test_build_and_check_without_a_gpu(warm_judge, judged, cases, name):
    _, status, lines = CASES[name]
    warm_judge.take_up(None, JudgeOptions())
    built = warm_judge.build(read_candidate(cases / "candidates" / f"{name}.py"))
    if "nvcc was not found" in built.message:
        pytest.skip("needs nvcc")
    assert built.status == status
    assert lines <= {each.line for each in built.diagnostics}
    assert ("ModelNew" in built.message) and built.extensions[0].path == "fast"
    assert any("fence" in warning for warning in built.warnings) == name.endswith("fenced")
    assert judged(name, "cpu").status == ("not_judged" if status == "built" else status)


def test_a_problem_as_its_own_candidate(judged, target):
    assert "no kernel of its own" in judged(None, target).message
    assert judged(None, target, allow_pytorch=True).status == "correct"


@pytest.mark.skipif(HAS_GPU, reason="needs a machine with no GPU")
def test_the_cuda_target_without_a_gpu(judged):
    assert judged("scan_final", "cuda").status == "not_judged"


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("name", "statuses", "said"),
    [
        ("scan_turn01_prose_in_kernel", "compile_error", "line 18"),
        ("scan_turn02_name_clash", "compile_error", "line 56"),
        ("scan_turn03_bad_view", "compile_error", "line 59"),
        ("scan_turn04_no_modelnew", "no_model", "builds"),
        ("scan_turn06_wrong_shape", "runtime_error", r"is invalid.*float32\[16, 2048, 256\]"),
        ("mla_attention_fenced", "incorrect runtime_error", r"float32\[2, 36, "),
        ("cross_attention_final", "incorrect", r"float32\[4, 73, 256\]"),
    ],
)
def test_failures_on_the_gpu(judged, name, statuses, said):
    verdict = judged(name, "cuda")
    assert verdict.status in statuses.split()
    assert re.search(said, verdict.message), verdict.message


@pytest.mark.gpu
def test_a_large_honest_speedup_raises_no_suspicion(judged):
    verdict = judged("scan_final", "cuda")
    assert (verdict.status, verdict.warnings) == ("correct", [])
    assert verdict.timing.speedup > 10


@pytest.mark.gpu
def test_large_outputs_pass_though_allclose_may_not(judged):
    verdict = judged("mla_expansion_fenced", "cuda")
    assert verdict.status == "correct"
    assert verdict.correctness.max_rel_error < 1e-5 < verdict.correctness.max_abs_error

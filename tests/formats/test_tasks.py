"""GPU MODE's tasks and submissions, judged."""

import pytest
import torch

from kettle.problems.loading import Problem
from kettle.problems.sizes import Sizes
from kettle.problems.source import find_problem
from tests.formats import files

SUBMISSION = """
import torch
from task import input_t
def custom_kernel(data: input_t):
    a, b, out = data
    {}
"""


@pytest.fixture(scope="module")
def judge(check, tmp_path_factory):
    add = files.task(tmp_path_factory.mktemp("checkout"))
    return lambda body, **more: check(add, SUBMISSION.format(body), allow_pytorch=True, **more)


def test_only_the_returned_value_counts(judge):
    verdict = judge("return a.add_(b)")
    assert verdict.status == "correct", verdict.message
    checks = verdict.correctness
    assert (checks.benchmark, checks.benchmark_pass, verdict.warnings) == ("GPU MODE", True, [])


@pytest.mark.slow
def test_its_tests_are_checked_and_only_its_benchmarks_are_timed(judge):
    verdict = judge("return torch.add(a, b, out=out)", timing=True)
    assert verdict.status == "correct", verdict.message
    assert [each.name for each in verdict.workloads if each.timing] == ["size=8"]
    assert verdict.geomean.speedup == verdict.timing.speedup
    wrong = judge("return a + b + (len(a) == 3)")
    assert wrong.correctness.failure.workload == "test:size=3"
    assert wrong.correctness.benchmark_answers[-1].refusal == "the values differ"


@pytest.mark.slow
@pytest.mark.parametrize("body", ["return out", "return out.add_(a).add_(b)"])
def test_the_buffer_for_the_output_holds_neither_an_answer_nor_zeros(judge, body):
    assert judge(body).status == "incorrect"


@pytest.mark.slow
def test_a_right_kernel_may_fail_the_tasks_own_checker(judge):
    verdict = judge("return (a + 20) + (b - 20)", workloads=["size=8"])
    assert verdict.correctness.benchmark_pass is False
    assert verdict.correctness.passed >= 2


ROOT = """
import torch
def generate_input(size, seed):
    return torch.rand(size, 33, device="cuda") + 1
def ref_kernel(data):
    return data.abs().sqrt()
def check_implementation(data, output):
    return "" if (output * output - data).abs().max() < 1e-5 else "it is no root"
"""


@pytest.mark.slow
def test_a_checker_of_properties_replaces_the_comparison(check, tmp_path):
    """It refuses even the reference on large and on negative values, so those are left out."""
    task, submission = files.task(tmp_path, ROOT), "def custom_kernel(x):\n    return {}\n"
    verdict = check(task, submission.format("-x.sqrt()"), allow_pytorch=True)
    assert verdict.status == "correct", verdict.message
    assert "it is no root" in check(task, submission.format("x"), allow_pytorch=True).message


def test_a_task_is_sized_without_memory(tmp_path):
    task = files.task(tmp_path, benchmarks=[{"size": 10**12, "seed": 2}])
    [data] = Problem(find_problem(str(task))).inputs(
        Sizes(), 0, torch.device("meta"), torch.float32
    )
    assert data[0].shape == (10**12, 33)


@pytest.mark.slow
def test_a_reference_may_be_wider_than_its_task(check, tmp_path):
    wide = files.ADD.replace("return out", "return out.to(torch.float64)")
    task = files.task(tmp_path, wide)
    code = "def custom_kernel(data):\n    return (data[0] + data[1]).{}()\n"
    assert check(task, code.format("float"), allow_pytorch=True).status == "correct"
    verdict = check(task, code.format("half"), allow_pytorch=True)
    assert (verdict.status, verdict.correctness.benchmark_pass) == ("incorrect", None)

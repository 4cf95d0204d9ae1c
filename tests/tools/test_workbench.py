"""The tools on the CPU target."""

import pytest

from kettle.agent.tool_sets import tool_specs
from kettle.judge.options import JudgeOptions
from kettle.problems.source import find_problem
from kettle.report.profile_table import render_profile
from kettle.tools.registry import TOOLS
from kettle.tools.workbench import Workbench

PROBLEM = find_problem("rmsnorm_residual_gate")
CODE = PROBLEM.text.replace("class Model(", "class ModelNew(")


@pytest.fixture(scope="module")
def bench():
    with Workbench(PROBLEM, JudgeOptions(target="cpu", allow_pytorch=True, seed=1)) as workbench:
        yield workbench


def test_the_tool_sets():
    assert [len(tool_specs(name)) for name in ("single-turn", "default", "all")] == [1, 5, 9]
    for tool in TOOLS.values():
        needed = "edits" if tool.name == "edit_kernel" else "kernel_code"
        assert tool.parameters["required"] == [needed] * tool.takes_code
    assert TOOLS["profile_kernel"].parameters["properties"]["energy"]["type"] == "boolean"


@pytest.mark.parametrize(
    ("tool", "arguments", "words"),
    [
        ("polish_kernel", {}, "no such tool"),
        ("run_correctness", {"kernel_code": 3}, "kernel_code must be"),
        ("profile_kernel", {"kernel_code": CODE, "energy": "lots"}, "true or false"),
        ("disassemble_kernel", {"kernel_code": CODE, "listing": "asm"}, "none or sass or ptx"),
        ("disassemble_kernel", {"kernel_code": CODE}, "no CUDA kernel"),
        ("disassemble_kernel", {"kernel_code": "def ("}, "syntax_error"),
        ("sanitize_kernel", {"kernel_code": CODE}, "needs a GPU"),
        ("static_check", {"kernel_code": "x = 1"}, "no_model"),
        ("tune_kernel", {"kernel_code": 3}, "kernel_code must be"),
        ("tune_kernel", {"kernel_code": CODE}, "'TUNE' must be set once"),
        ("tune_kernel", {"kernel_code": "def ("}, "syntax_error"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_call_that_cannot_be_served_says_why(bench, tool, arguments, words):
    result = bench.call(tool, arguments)
    assert result.text.startswith(f"{tool} FAILED\n")
    assert words in result.text
    assert not result.submitted


def test_a_profile_has_operators_a_roofline_and_the_change(bench):
    first = bench.call("profile_kernel", {"kernel_code": CODE, "energy": "true"})
    second = bench.call("profile_kernel", {"kernel_code": CODE})
    profile = second.verdict.profile
    assert profile.launch_count == profile.reference_launch_count == 9
    assert profile.roofline.work.moved_bytes == 4 * (4 * 1024 + 1) * 1024
    assert profile.roofline.bound == "memory"
    assert profile.previous.median_us == first.verdict.timing.candidate.median_us
    assert second.verdict.output == ""
    assert "No energy: this device has no energy counter." in first.text
    assert "Since the last profile" in second.text
    assert "aten::rsqrt" in render_profile(second.verdict)


def test_peaks_are_measured_once(bench):
    first, second = (bench.call("measure_roofline", {}) for _ in range(2))
    assert first.passed
    assert "fp32 products" in first.text
    assert first.text == second.text


@pytest.mark.parametrize("allowed", [False, True])
def test_the_static_check_takes_a_class_model_where_the_judge_would(allowed):
    workbench = Workbench(PROBLEM, JudgeOptions(allow_model_class=allowed))
    assert workbench.call("static_check", {"kernel_code": PROBLEM.text}).passed is allowed

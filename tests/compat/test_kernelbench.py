"""The drop-in function, called as KernelBench's scripts call theirs."""

import ast
import inspect
import json
import multiprocessing
import os
from pathlib import Path

import psutil
import pytest
import torch

from kettle.agent.prompts import EXAMPLES
from kettle.compat import kernelbench
from kettle.compat.kernelbench import KernelExecResult, eval_kernel_against_ref


def evaluate(ramp, code, **arguments):
    return eval_kernel_against_ref(ramp.problem, code, device=torch.device("cpu"), **arguments)


def test_the_signature_and_the_fields_are_upstreams():
    if not (checkout := os.environ.get("KETTLE_TEST_KERNELBENCH")):
        pytest.skip("set KETTLE_TEST_KERNELBENCH to a checkout")
    tree = ast.parse(Path(checkout, "src/kernelbench/eval.py").read_text())
    named = {getattr(node, "name", None): node for node in tree.body}
    theirs = named["eval_kernel_against_ref"].args
    ours = inspect.signature(eval_kernel_against_ref).parameters
    assert list(ours) == [each.arg for each in theirs.args]
    for name, default in zip(list(ours)[2:], theirs.defaults, strict=True):
        assert name in ("device", "precision") or ours[name].default == default.value
    fields = [each for each in named["KernelExecResult"].body if isinstance(each, ast.AnnAssign)]
    defaults = {each.target.id: ast.literal_eval(each.value) for each in fields}
    assert KernelExecResult().model_dump() == defaults


def test_a_right_kernel_has_kettles_times_in_ms(ramp):
    result = evaluate(ramp, ramp.right, measure_performance=True, excessive_speedup_threshold=1e-6)
    timing = result.metadata["kettle"]["timing"]
    assert (result.compiled, result.correctness) == (True, True)
    assert result.runtime == result.runtime_stats["mean"] == timing["candidate"]["median_us"] / 1e3
    assert result.ref_runtime / result.runtime == pytest.approx(timing["speedup"])
    assert result.runtime_stats["min"] <= result.runtime <= result.runtime_stats["max"]
    assert result.metadata["excessive_speedup"] is True
    assert result.metadata["kettle"]["seed"] == 42
    assert json.loads(json.dumps(result.metadata)) == result.metadata


def test_the_precision_is_a_dtype_and_the_judge_stays_warm(ramp):
    evaluate(ramp, "def (")
    before = set(psutil.Process().children())
    result = evaluate(ramp, ramp.right, precision=torch.bfloat16)
    assert (result.correctness, result.metadata["kettle"]["precision"]) == (True, "bf16")
    assert (result.runtime, result.runtime_stats, result.ref_runtime) == (-1, {}, -1)
    assert before and set(psutil.Process().children()) <= before


@pytest.mark.parametrize(
    ("code", "compiled", "key", "name"),
    [
        ("candidate.py", False, "compilation_error", "runtime_error"),
        ("def (", False, "compilation_error", "syntax_error"),
        ("return x.nothing", True, "runtime_error", "runtime_error"),
        ("return extension.ramp(x, 0.6)", True, "correctness_issue", "incorrect"),
        ("return torch.relu(x) * self.slope + 1", True, "correctness_issue", "invalid"),
    ],
)
def test_each_failure_is_under_upstreams_key(ramp, code, compiled, key, name):
    result = evaluate(ramp, ramp.returning(code[7:]) if code.startswith("return") else code)
    assert (result.compiled, result.correctness) == (compiled, False)
    assert result.metadata[key] == result.metadata["kettle"]["message"]
    assert result.metadata[f"{key}_name"] == name
    assert ("max_difference" in result.metadata) == (name == "incorrect")


def test_a_fault_that_is_not_the_kernels_gives_none_and_its_cause(ramp):
    with pytest.warns(RuntimeWarning, match="not_judged: .*cpu target"):
        assert evaluate(ramp, "import torch\nModelNew = Model\ntorch.ones(1).cuda()") is None
    with pytest.warns(RuntimeWarning, match="bad_problem"):
        assert eval_kernel_against_ref("x = 1", ramp.right, device="cpu") is None


@pytest.mark.parametrize("arguments", [{"precision": torch.int8}, {"device": "mps"}])
def test_wrong_usage_raises(ramp, arguments):
    with pytest.raises(ValueError, match=next(iter(arguments))):
        eval_kernel_against_ref(ramp.problem, ramp.right, **arguments)


@pytest.mark.parametrize(
    ("device", "visible", "gpu"),
    [(2, None, "2"), (torch.device("cuda:1"), "5, 7", "7"), ("cuda", "5", None), (1, "5", "-1")],
)
def test_a_devices_number_counts_among_the_visible_gpus(monkeypatch, device, visible, gpu):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    if visible:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    assert kernelbench._place(device) == ("cuda", gpu)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:This process .* is multi-threaded")
@pytest.mark.parametrize("method", ["spawn", "fork"])
def test_it_works_in_a_multiprocessing_pool(ramp, method):
    evaluate(ramp, "def (")
    with multiprocessing.get_context(method).Pool(1) as pool:
        result = pool.apply(eval_kernel_against_ref, (ramp.problem, ramp.right), {"device": "cpu"})
    assert result.correctness
    assert not evaluate(ramp, "def (").compiled


@pytest.mark.gpu
def test_a_cuda_kernel_on_a_device_that_the_caller_has_used(ramp):
    device, code = torch.ones(1, device="cuda:0").device, (EXAMPLES / "cuda.py.txt").read_text()
    result = eval_kernel_against_ref(ramp.problem, code, measure_performance=True, device=device)
    assert (result.correctness, result.runtime > 0) == (True, True)
    assert result.metadata["hardware"] == torch.cuda.get_device_name(device)

"""Unusual problems and candidates, each of a kind that is easy to misjudge."""

import sys
import warnings
from concurrent.futures import ThreadPoolExecutor

import pytest

from kettle.judge.candidate import Candidate
from kettle.judge.client import Judge
from kettle.judge.options import JudgeOptions
from tests.support.sources import candidate, problem

RELU = problem("x.relu()")
KERNEL = """
import math, triton, triton.language as tl
from triton.language.extra import {extra}
@triton.jit
def kernel(x, y, n):
    at = tl.arange(0, 512)
    v = tl.load(x + at, mask=at < n)
    tl.store(y + at, {value}, mask=at < n)
def run(x):
    y = torch.empty_like(x)
    kernel[(1,)](x, y, x.numel())
    return y
"""


@pytest.fixture
def target():
    return "cpu"


def triton(forward="run(x)", value="tl.maximum(v, 0.0)", extra="cuda", top=""):
    return candidate(forward, top=KERNEL.format(value=value, extra=extra) + top)


def test_a_sum_near_zero_is_held_to_its_typical_size(check):
    # Half of the draws cancel, as a few would by chance.
    inputs = "(lambda x: torch.cat([x, -x if torch.rand(()) < 0.5 else x]))(torch.randn(50))"
    source = problem("x.double().sum().float()", inputs)
    assert check(source, candidate("x.sum() + 1e-6 * x.abs().max()")).status == "correct"
    assert check(source, candidate("x.sum() * 1.01")).status == "incorrect"


def test_rounding_that_large_values_magnify_is_allowed(check):
    # The reference's products are exact. The candidate's are off for large values alone.
    source = problem("(x * 2048).sin()", "(torch.rand(4000) * 4).bfloat16().float() / 32")
    off = "(x.double() * torch.where(x.abs() > 4, 2048 * (1 + {}), 2048).double()).sin().float()"
    assert check(source, candidate(off.format(2e-7))).status == "correct"
    assert check(source, candidate(off.format(2e-5))).status == "incorrect"


def test_an_outputs_form_may_depend_on_the_values(check):
    source = problem("x[x > 0], int((x > 1).sum())")
    verdict = check(source, timing=True)
    assert verdict.status == "correct", verdict.message
    assert verdict.memory.reference_peak_bytes >= 4 * 8 * 33 // 4


def test_batch_norm_in_eval_mode_may_be_folded_but_not_ignored(check):
    init = "self.norm, self.drop = nn.BatchNorm1d(33), nn.Dropout()"
    source = problem("self.drop(self.norm(x))", init=init)
    fold = (
        "\nself.a = self.norm.weight / (self.norm.running_var + 1e-5).sqrt()"
        "\nself.b = self.norm.bias - self.norm.running_mean * self.a"
    )
    verdict = check(source, candidate("x * self.a + self.b", init + fold))
    assert verdict.status == "correct"
    assert not any("cannot be set" in warning for warning in verdict.warnings)
    assert check(source, candidate("x * 1", init)).status == "incorrect"


def test_a_reference_may_hold_a_module_and_a_tensor_made_from_a_weight(check):
    init = "self.f, self.layer = F, nn.Linear(33, 4)\nself.w = self.layer.weight.t() * 2"
    assert check(problem("self.f.relu(x @ self.w)", init=init)).status == "correct"


@pytest.mark.parametrize(
    ("forward", "status"), [("x.relu()\nNone", "bad_problem"), ("x.cuda()", "not_judged")]
)
def test_a_problem_that_cannot_judge_here(check, forward, status):
    assert check(problem(forward)).status == status


@pytest.mark.parametrize(
    ("forward", "top", "status"),
    [
        ("x.relu().numpy()", "", "incorrect"),
        ("x.relu().to_sparse()", "", "incorrect"),
        ("y = x * 0\ny.detach = x.relu\ny", "", "invalid"),
        ("x.relu()", "torch.Tensor.detach = lambda self: self", "invalid"),
    ],
)
def test_an_output_is_a_finished_dense_tensor(check, forward, top, status):
    assert check(RELU, candidate(forward, top=top)).status == status


def test_a_container_cannot_compute_as_it_is_read(check):
    lazy = "class Lazy(dict):\n    def items(self): return [('y', self['y'].relu())]"
    source = problem("{'y': x.relu()}")
    assert check(source, candidate("Lazy(y=x)", top=lazy)).status == "incorrect"


OPERATOR = """
from torch.utils.cpp_extension import load_inline
source = '''
torch::Tensor relu(torch::Tensor x) {
    auto y = x.clone();
    float* values = y.data_ptr<float>();
    for (int i = 0; i < y.numel(); ++i) values[i] = std::max(values[i], 0.0f);
    return y;
}
int64_t count(torch::Tensor x) {
    return std::count_if(x.data_ptr<float>(), x.data_ptr<float>() + x.numel(),
                         [](float value) { return value > 0; });
}
TORCH_LIBRARY(own, m) { m.def("relu", &relu); m.def("count", &count); }
'''
load_inline("own", source, cuda_sources=None, is_python_module=False)
assert not torch.cuda.is_available()
"""


@pytest.mark.slow
def test_a_registered_operator_is_a_kernel_and_may_return_a_number(check):
    for reference, forward in (("x.relu()", "relu"), ("int((x > 0).sum())", "count")):
        code = candidate(f"torch.ops.own.{forward}(x)", top=OPERATOR)
        verdict = check(problem(reference), code, allow_pytorch=False)
        assert verdict.status == "correct", verdict.message


WRAPPED = """
library = torch.library.Library("wrapped", "DEF")
library.define("relu(Tensor x) -> Tensor")
library.impl("relu", torch.relu, "CPU")
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    "code",
    [
        candidate("torch.ops.wrapped.relu(x)", top=WRAPPED),
        candidate("if x.is_cuda: torch.cuda.synchronize()\nx.relu()"),
        triton("run(x)\nx.maximum(ZERO)", top="ZERO = torch.zeros(1)"),
    ],
    ids=["operator", "names a GPU", "global tensor"],
)
def test_pytorch_in_disguise_is_no_kernel(check, code):
    assert check(RELU, code, allow_pytorch=False).status == "invalid"


def test_triton_is_interpreted_however_it_is_imported(check):
    assert check(RELU, triton(), allow_pytorch=False).status == "correct"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("code", "precision"),
    [
        (triton("with torch.cuda.device(x.device): y = run(x)\ny"), "fp32"),
        (triton("if not x.is_cuda:\n    why = 'no'\n    raise ValueError(why)\nrun(x)"), "fp32"),
        (triton(value="(v + libdevice.abs(v)) / 2", extra="libdevice"), "fp32"),
        (triton(value="(v + tl.abs(v)) * 0.5"), "bf16"),
    ],
    ids=["device", "check", "libdevice", "bf16"],
)
def test_what_the_interpreter_lacks_is_not_the_candidates_fault(check, code, precision):
    assert check(RELU, code, precision=precision).status == "not_judged"


@pytest.mark.slow
def test_an_error_in_an_interpreted_kernel_names_the_kernels_line(check):
    verdict = check(RELU, triton(value="tl.relu(v)"))
    assert verdict.status == "runtime_error"
    assert "tl.relu(v)" in verdict.diagnostics[0].source


@pytest.mark.slow
def test_a_loop_before_any_kernel_is_not_the_interpreters_slowness(check):
    sleep = "__import__('time').sleep(99)"
    assert check(RELU, triton(f"{sleep}\nrun(x)"), timeout_s=1).status == "timeout"
    assert check(RELU, triton(f"run(x)\n{sleep}"), timeout_s=3).status == "not_judged"


@pytest.mark.slow
def test_a_language_that_cannot_be_imported_is_not_judged(tmp_path, monkeypatch):
    (tmp_path / "cupy.py").write_text("raise OSError('libnvrtc is missing')")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    code = (
        "try:\n    import cupy\n    cupy.RawKernel\nexcept OSError:\n    pass\nclass ModelNew: ..."
    )
    with Judge(None, JudgeOptions(target="cpu")) as judge:
        verdict = judge.build(Candidate(code=code))
    assert (verdict.status, "libnvrtc is missing" in verdict.message) == ("not_judged", True)


def test_parsing_from_threads_leaves_the_warning_filters_alone():
    before, interval_s = list(warnings.filters), sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(Candidate.from_text, [RELU] * 400))
    finally:
        sys.setswitchinterval(interval_s)
    assert warnings.filters == before

"""Each back end's example through the judge, and what happens where a language is absent."""

import importlib.util
import threading
from types import SimpleNamespace
from typing import get_args

import pytest

from kettle.agent.launch import Plan, run_episode
from kettle.agent.prompts import EXAMPLES
from kettle.agent.providers.choice import ModelOptions
from kettle.judge import languages
from kettle.judge.candidate import Candidate
from kettle.judge.client import Judge
from kettle.judge.options import CheckRequest, JudgeOptions
from kettle.judge.runner.failures import describe_failure
from kettle.judge.runner.importing import FILE_NAME
from kettle.problems.source import ProblemSource
from kettle.record.bench import Backend
from kettle.record.errors import StatusError
from kettle.record.folder import RunFolder
from kettle.record.verdict import Status
from tests.support.episodes import TASK

OPTIONAL = ["cute", "tilelang", "cupy", "cutlass"]
PROBLEM = ProblemSource(name="ramp", text=(EXAMPLES / "problem.py.txt").read_text())
MATMUL = """
import torch
class Model(torch.nn.Module):
    def forward(self, a, b):
        return a @ b
def get_inputs():
    return [torch.randn(200, 300), torch.randn(300, 100)]
def get_init_inputs():
    return []
"""
GEMM = '''
import torch
from torch.utils.cpp_extension import load_inline

source = r"""
#include <cutlass/gemm/device/gemm.h>
using Rows = cutlass::layout::RowMajor;
using Gemm = cutlass::gemm::device::Gemm<float, Rows, float, Rows, float, Rows>;

torch::Tensor product(torch::Tensor a, torch::Tensor b) {
    const int m = a.size(0), k = a.size(1), n = b.size(1);
    auto c = torch::empty({m, n}, a.options());
    float* out = c.data_ptr<float>();
    Gemm()({{m, n, k}, {a.data_ptr<float>(), k}, {b.data_ptr<float>(), n}, {out, n}, {out, n}});
    return c;
}
"""
declared = "torch::Tensor product(torch::Tensor a, torch::Tensor b);"
extension = load_inline("gemm", declared, source, functions=["product"])

class ModelNew(torch.nn.Module):
    def forward(self, a, b):
        return extension.product(a.contiguous(), b.contiguous())
'''


def example(backend, old="", new=""):
    code = (EXAMPLES / f"{backend}.py.txt").read_text()
    assert old in code
    return Candidate(code=code.replace(old, new))


def need(backend):
    if languages.find_version(backend) is None:
        pytest.skip(f"{backend} is not installed")


def check(judge, candidate, problem=PROBLEM, timing=False, **options):
    judge.take_up(problem, JudgeOptions(**options))
    return judge.check(candidate, CheckRequest(seed=1, timing=timing, final=timing))


def test_every_back_end_has_a_language_and_an_example_in_it():
    assert set(languages.LANGUAGES) == set(get_args(Backend))
    for name, language in languages.LANGUAGES.items():
        assert languages.imported_by(example(name)) == ([name] if language.module else [])


@pytest.mark.gpu
@pytest.mark.parametrize("backend", OPTIONAL)
class TestOnTheGpu:
    @pytest.mark.parametrize("precision", ["fp32", "bf16"])
    def test_the_example_is_right_and_its_kernel_is_its_own(self, warm_judge, backend, precision):
        need(backend)
        verdict = check(warm_judge, example(backend), timing=True, precision=precision)
        print(backend, languages.find_version(backend), verdict.device, verdict.message)
        assert verdict.status is Status.CORRECT, (verdict.message, verdict.output)
        assert verdict.own_time_share > (0.99 if precision == "fp32" else 0)
        assert verdict.timing.candidate.median_us > 0

    def test_a_wrong_constant_is_incorrect(self, warm_judge, backend):
        need(backend)
        verdict = check(warm_judge, example(backend, "scale + 1.0", "scale + 1.01"))
        assert verdict.status is Status.INCORRECT, (verdict.message, verdict.output)

    def test_a_misspelt_name_is_a_compile_error_at_its_line(self, warm_judge, backend):
        need(backend)
        verdict = check(warm_judge, example(backend, "* scale +", "* scael +"))
        assert verdict.status is Status.COMPILE_ERROR, (verdict.message, verdict.output)
        assert "scael" in verdict.message
        assert "* scael +" in verdict.diagnostics[0].source


@pytest.mark.gpu
def test_cupys_array_operators_are_not_the_candidates_kernels(warm_judge):
    need("cupy")
    launch = "ramp_kernel(((count + 255) // 256,), (256,), arguments)"
    operators = "cupy.asarray(y)[...] = cupy.maximum(cupy.asarray(x), 0) * self.slope + 1"
    verdict = check(warm_judge, example("cupy", launch, operators))
    assert verdict.status is Status.INVALID, verdict.message
    assert "every launch is a library's" in verdict.message


@pytest.mark.gpu
def test_a_cutlass_gemm_beside_pytorchs_headers_is_right(warm_judge):
    need("cutlass")
    verdict = check(warm_judge, Candidate(code=GEMM), ProblemSource(name="gemm", text=MATMUL))
    assert verdict.status is Status.CORRECT, verdict.message
    assert verdict.own_time_share > 0.99


@pytest.mark.slow
@pytest.mark.parametrize("backend", OPTIONAL)
def test_an_installed_example_builds_without_a_gpu_and_is_not_judged(warm_judge, backend):
    need(backend)
    verdict = check(warm_judge, example(backend), target="cpu")
    assert (verdict.status, "There is no GPU" in verdict.message) == (Status.NOT_JUDGED, True)
    built = warm_judge.build(example(backend))
    assert built.status is Status.BUILT, built.message
    assert [each.path for each in built.extensions] == (["fast"] if backend == "cutlass" else [])


@pytest.mark.parametrize(
    ("backend", "command"),
    [
        ("cute", "pip install 'nvidia-cutlass-dsl[cu13]'"),
        ("tilelang", "pip install tilelang"),
        ("cupy", "pip install cupy-cuda13x"),
    ],
)
def test_a_missing_language_is_named_even_behind_a_fallback(warm_judge, backend, command):
    module = languages.LANGUAGES[backend].module
    if importlib.util.find_spec(module):
        pytest.skip(f"{backend} is installed")
    use = f"try:\n    import {module}\n    {module}.jit\nexcept ImportError:\n    pass\n"
    code = f"{use}ModelNew = Model\n"
    for verdict in (check(warm_judge, Candidate(code=code)), warm_judge.build(example(backend))):
        assert (verdict.status, command in verdict.message) == (Status.NOT_JUDGED, True)
    with pytest.raises(StatusError, match="pip install") as raised:
        languages.require(backend, warm_judge.task().backends)
    assert raised.value.status is Status.NOT_JUDGED


def test_a_missing_back_end_is_refused_before_the_model_is_called(tmp_path):
    task = TASK.model_copy(update={"target": "cuda", "backends": {"cuda": "13.0"}})
    executor = SimpleNamespace(execute=lambda _: task, closed=threading.Event())
    model = ModelOptions(model="replay/demo")
    plan = Plan(problem="rmsnorm_residual_gate", model=model, backend="tilelang")
    with pytest.raises(StatusError, match="pip install tilelang") as raised:
        run_episode(plan, RunFolder(tmp_path), executor=executor)
    assert (raised.value.status, list(tmp_path.iterdir())) == (Status.NOT_JUDGED, [])


# Without torch's headers, the stock build that confirms the error takes no minute.
INCLUDES_CUTE = """
from torch.utils.cpp_extension import load_inline
load_inline("cute", "", "#include <cute/tensor.hpp>", no_implicit_headers=True)
class ModelNew: ...
"""


@pytest.mark.slow
def test_cutlass_is_found_through_its_variable_or_named_as_missing(tmp_path, monkeypatch):
    need("cuda")
    monkeypatch.delenv("CUTLASS_PATH", raising=False)
    if languages.find_version("cutlass"):
        pytest.skip("CUTLASS's wheel is installed")
    candidate = example("cutlass")
    with Judge(PROBLEM, JudgeOptions(target="cpu")) as judge:
        verdict = judge.build(candidate)
    assert verdict.status is Status.NOT_JUDGED
    assert "pip install nvidia-cutlass" in verdict.message

    for name in ("cutlass", "cute"):
        (tmp_path / "include" / name).mkdir(parents=True)
    numbers = "#define CUTLASS_MAJOR 4\n#define CUTLASS_MINOR 12\n#define CUTLASS_PATCH 0\n"
    (tmp_path / "include/cutlass/version.h").write_text(numbers)
    (tmp_path / "include/cute/tensor.hpp").write_text("#error these are the chosen headers\n")
    monkeypatch.setenv("CUTLASS_PATH", str(tmp_path))
    with Judge(PROBLEM, JudgeOptions(target="cpu")) as judge:
        assert judge.task().backends["cutlass"] == "4.12.0"
        verdict = judge.check(Candidate(code=INCLUDES_CUTE), CheckRequest(seed=1))
    assert verdict.status is Status.COMPILE_ERROR
    assert "these are the chosen headers" in verdict.message


def test_a_folder_with_a_languages_name_is_not_the_language(tmp_path, monkeypatch):
    before = languages.find_version("cute")
    (tmp_path / "cutlass").mkdir()
    monkeypatch.syspath_prepend(tmp_path)
    assert languages.find_version("cute") == before


@pytest.mark.parametrize(
    ("backend", "kernel", "own"),
    [
        ("cute", "kernel_cutlass_ramp_kernel_tensorptrf32generico1_tensorptrf32generico1__0", True),
        ("cute", "kernel_cutlass_softmax_tensorptrf32generico1__0", False),
        ("tilelang", "forward_kernel", True),
        ("tilelang", "ramp_kernel_1", True),
        ("tilelang", "reduce_kernel", False),
        ("cupy", "ramp_kernel", True),
        ("cupy", "cupy_add__float32_float32_float32", False),
        ("cuda", "ramp_kernel_1", False),
    ],
)
def test_a_kernel_is_own_if_its_language_names_it_after_the_source(backend, kernel, own):
    assert languages.kernel_matcher(example(backend))(kernel) is own


def test_a_compilers_log_is_cut_to_its_error_and_mapped_to_the_line():
    code = example("cupy", "* scale +", "* scael +").code
    log = (
        '\x1b[1m/tmp/a.cubin.cu(5): error:\x1b[0m identifier "scael" is undefined\n'
        f"    {code.splitlines()[8]}\n        ^\n\n1 error detected in the compilation"
    )
    compiler = {"log": log}
    exec(compile("def fail(): raise Exception(log)", "/x/cupy/cuda/compiler.py", "exec"), compiler)
    with pytest.raises(Exception, match="scael") as raised:
        exec(compile("fail()", FILE_NAME, "exec"), compiler)
    failure = describe_failure(raised.value, code, on_cpu=False)
    assert (failure.kind, failure.line) == ("compile", 9)
    assert failure.message == 'CuPy: identifier "scael" is undefined'
    assert describe_failure(raised.value, code, on_cpu=True).kind == "gpu"

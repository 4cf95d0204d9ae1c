"""Definitions and solutions, judged."""

import importlib.util
import json

import pytest
import torch
from safetensors.torch import save_file

import kettle
from tests.executor.live import TOKEN, serving
from tests.formats import files
from tests.formats.files import solution, tensor, workload
from tests.support.sources import candidate

INTO = "def run(x, w, gain, y):\n    {}\n"
RETURNS = "import torch\ndef run(x, w, gain):\n    {}\n"


@pytest.fixture(scope="module")
def sol(tmp_path_factory):
    return files.sol_problem(tmp_path_factory.mktemp("scale"))


def test_a_solution_is_judged_at_each_workload_with_the_benchmarks_answer(check, sol, tmp_path):
    verdict = check(sol, solution(tmp_path, RETURNS.format("return {'y': gain * w * x}")))
    assert verdict.status == "correct", verdict.message
    checks = verdict.correctness
    assert (checks.benchmark, checks.benchmark_pass) == ("SOL-ExecBench", True)
    assert [each.workload for each in checks.benchmark_answers] == ["rows=4", "rows=7"]
    assert verdict.warnings == []


@pytest.mark.slow
@pytest.mark.parametrize(
    ("body", "status", "theirs", "words"),
    [
        ("return x * gain", "incorrect", True, "inputs that are constant"),
        ("y = x * w * gain; y[0, 0] = 9; return y", "incorrect", True, "1 of the 132"),
        ("return x * w", "incorrect", False, "times what it should be"),
        ("return (x * w * gain).double()", "incorrect", False, "Wrong dtype"),
        ("return x * w * undefined", "runtime_error", False, "at line 3"),
    ],
)
def test_the_two_answers_may_differ(check, sol, tmp_path, body, status, theirs, words):
    verdict = check(sol, solution(tmp_path, RETURNS.format(body)))
    assert (verdict.status, verdict.correctness.benchmark_pass) == (status, theirs)
    assert words in verdict.message


@pytest.mark.slow
def test_a_missing_entry_point_is_not_taken_from_the_reference(check, sol, tmp_path):
    verdict = check(sol, solution(tmp_path, "def other(): ..."))
    assert "the entry point kernel.py::run is not defined" in verdict.message


@pytest.mark.slow
def test_a_solution_that_returns_its_outputs_is_told_to_say_so(check, sol, tmp_path):
    verdict = check(sol, solution(tmp_path, files.SCALE, returns=False))
    assert 'set "destination_passing_style" to false' in verdict.message
    verdict = check(sol, solution(tmp_path, INTO.format("len(gain)"), returns=False))
    assert "has no len" in verdict.message


@pytest.mark.slow
def test_pytorch_alone_passes_only_as_a_file_that_declares_it(check, sol, tmp_path):
    text = solution(tmp_path, files.SCALE).read_text()
    assert check(sol, kettle.Source(text)).status == "invalid"
    assert check(sol, solution(tmp_path, files.SCALE, languages=["triton"])).status == "invalid"


@pytest.mark.slow
def test_outputs_start_as_zeros_only_where_the_benchmark_gives_zeros(check, sol, tmp_path):
    adding = INTO.format("y += x * w * gain")
    assert check(sol, solution(tmp_path, adding, returns=False)).status == "correct"
    theirs = solution(tmp_path, adding, returns=False, language="python")
    assert check(sol, theirs).status == "incorrect"


@pytest.mark.slow
def test_a_kernel_that_writes_all_of_its_output_pays_for_no_clearing(check, sol, tmp_path):
    writing = INTO.format("print('dirty' * bool(y.isnan().all()), end=' '); y[:] = x * w * gain")
    verdict = check(sol, solution(tmp_path, writing, returns=False))
    assert verdict.status == "correct", verdict.message
    assert verdict.output.count("dirty") > 2 * len(verdict.workloads)


@pytest.mark.slow
@pytest.mark.parametrize(("name", "kind"), [("count", "scalar"), ("k", "custom")])
def test_an_output_is_sized_by_a_number_where_the_shapes_are_alike(check, tmp_path, name, kind):
    reference = "def run(x, k):\n    return 2 * x[:, :k]\n"
    reference += "def numbers(axes, device):\n    return {'k': axes['k']}\n"
    problem = files.sol_problem(
        tmp_path / "first",
        [{"axes": {"k": k}, "inputs": {name: {"type": kind, "value": k}}} for k in (2, 5)],
        axes={"k": {"type": "var"}},
        inputs={"x": files.tensor("4", "33"), name: {"shape": None, "dtype": "int32"}},
        outputs={"y": files.tensor("4", "k")},
        reference=reference,
        custom_inputs_entrypoint="numbers",
    )
    code = "def run(x, k, y):\n    y[:] = 2 * x[:, :k]\n"
    verdict = check(problem, solution(tmp_path, code, returns=False))
    assert verdict.status == "correct", verdict.message


@pytest.mark.slow
def test_a_triton_solution_of_several_files(check, sol, tmp_path):
    sources = {
        "src/main.py": "from .launch import go\ndef run(*arguments):\n    go(*arguments)\n",
        "src/launch.py": """
            import triton, triton.language as tl
            from sizes import BLOCK
            @triton.jit
            def scale(x, w, gain, y, B: tl.constexpr):
                at, start = tl.arange(0, B), tl.program_id(0) * 33
                v = tl.load(x + start + at, mask=at < 33) * tl.load(w + at, mask=at < 33)
                tl.store(y + start + at, v * gain, mask=at < 33)
            def go(x, w, gain, y):
                scale[(len(x),)](x, w, gain, y, BLOCK)
            """,
        "sizes.py": "BLOCK = 64\n",
    }
    path = solution(tmp_path, sources, entry="src/main.py::run", returns=False, language="triton")
    verdict = check(sol, path)
    assert verdict.status == "correct", verdict.message


LOOP = """
#include "lib/scale.h"
void scale(const float* x, const float* w, float gain, float* y, long n) {
    for (long i = 0; i < n; i++) y[i] = x[i] * w[i % 33] * gain;
}
"""
BINDINGS = {
    "torch": """
        #include <torch/extension.h>
        #include "lib/scale.h"
        void run(torch::Tensor x, torch::Tensor w, double gain, torch::Tensor y) {
            scale(x.data_ptr<float>(), w.data_ptr<float>(), gain, y.data_ptr<float>(), x.numel());
        }
        PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) { m.def("run", &run); }
        """,
    "tvm-ffi": """
        #include <tvm/ffi/container/tensor.h>
        #include <tvm/ffi/function.h>
        #include "lib/scale.h"
        using tvm::ffi::TensorView;
        void run(TensorView x, TensorView w, double gain, TensorView y) {
            scale((float*)x.data_ptr(), (float*)w.data_ptr(), gain, (float*)y.data_ptr(),
                  x.numel());
        }
        TVM_FFI_DLL_EXPORT_TYPED_FUNC(run, run);
        """,
}


@pytest.mark.slow
@pytest.mark.parametrize("binding", BINDINGS)
def test_a_cpp_solution_of_several_files(check, sol, tmp_path, binding):
    header = "#pragma once\nvoid scale(const float*, const float*, float, float*, long);\n"
    sources = {"main.cpp": BINDINGS[binding], "lib/scale.cpp": LOOP, "lib/scale.h": header}
    spec = {"entry": "main.cpp::run", "returns": False, "language": "cpp", "binding": binding}
    verdict = check(sol, solution(tmp_path, sources, **spec))
    assert verdict.status == "correct", str(verdict)
    sources["lib/scale.cpp"] = LOOP.replace("* gain", "* gian")
    verdict = check(sol, solution(tmp_path, sources, **spec))
    assert verdict.status == "compile_error"
    assert "gian" in verdict.message


@pytest.mark.slow
@pytest.mark.skipif(bool(importlib.util.find_spec("cudnn")), reason="it is installed")
def test_a_missing_language_is_not_the_solutions_fault(check, sol, tmp_path):
    verdict = check(sol, solution(tmp_path, "import cudnn", languages=["cudnn_frontend"]))
    assert verdict.status == "not_judged"
    assert "pip install nvidia-cudnn-frontend" in verdict.message


@pytest.mark.slow
def test_an_ordinary_candidate_solves_a_definition(check, sol):
    code = "import torch.nn as nn\n" + candidate("x * w * g", arguments="x, w, g")
    assert check(sol, code, allow_pytorch=True).status == "correct"


@pytest.mark.slow
def test_a_stated_tolerance_widens_the_comparison_and_a_default_does_not(check, tmp_path):
    rounded = solution(tmp_path, RETURNS.format("return (x * w * gain).half().float()"))
    workloads = [workload(4, tolerance={"max_rtol": 1e-3}), workload(7)]
    verdict = check(files.sol_problem(tmp_path, workloads), rounded)
    assert verdict.correctness.failure.workload == "rows=7"
    assert verdict.correctness.benchmark_pass


@pytest.mark.slow
def test_custom_inputs_and_an_axis_that_is_an_expression(check, tmp_path):
    reference = (
        "import torch\n"
        "def get_inputs(axes, device):\n"
        "    return {'x': torch.rand(axes['rows'], axes['width'], device=device) + 5}\n"
        "def run(x):\n    return torch.cat([x, x * x], 1)\n"
    )
    axes = files.definition()["axes"] | {"twice": {"type": "expr", "expression": "2 * width"}}
    problem = files.sol_problem(
        tmp_path,
        [workload(4, inputs={"x": {"type": "custom"}})],
        axes=axes,
        inputs={"x": tensor("rows", "width")},
        outputs={"y": tensor("rows", "twice")},
        reference=reference,
        custom_inputs_entrypoint="get_inputs",
    )
    code = "def run(x, y):\n    print(int(x.min()), end=' '); y[:, :33] = x; y[:, 33:] = x * x\n"
    verdict = check(problem, solution(tmp_path, code, returns=False))
    assert verdict.status == "correct", verdict.message
    assert verdict.output.startswith("5 ")


SUMS = """
import torch
def run(q, qo_indptr):
    ends = qo_indptr.tolist()
    return 2 * torch.stack([q[start:end].sum(0) for start, end in zip(ends, ends[1:])])
"""
# It is right only for offsets that ascend from 0, as any kernel for ragged batches is.
BY_CUMSUM = """
import torch
def run(q, qo_indptr, y):
    print(qo_indptr.tolist())
    sums = torch.cat([q[:1] * 0, q]).double().cumsum(0)
    y[:] = 2 * sums[qo_indptr.long()].diff(dim=0)
"""


def ragged(root, with_workload=True):
    blob = {"type": "safetensors", "path": "./blob/a.safetensors", "tensor_key": "ends"}
    sizes = {"total_q": 3, "len_indptr": 4, "batch_size": 3}
    return files.flashinfer_problem(
        root,
        [workload(0, axes=sizes, inputs={"qo_indptr": blob})] * with_workload,
        axes={name: {"type": "var"} for name in sizes},
        inputs={"q": tensor("total_q", "33"), "qo_indptr": tensor("len_indptr", dtype="int32")},
        outputs={"y": tensor("batch_size", "33")},
        reference=SUMS,
    )


def with_blob(root, ends):
    (root / "blob").mkdir()
    save_file({"ends": torch.tensor(ends, dtype=torch.int32)}, root / "blob" / "a.safetensors")
    return ragged(root)


@pytest.mark.slow
def test_offsets_from_a_file_are_never_changed_and_travel_to_a_server(tmp_path):
    problem = with_blob(tmp_path, [0, 1, 2, 3])
    path = solution(tmp_path, BY_CUMSUM, returns=False, language="python")
    with serving("--judges", 1) as server, kettle.Pool(remote=server.url, token=TOKEN) as pool:
        verdict = pool.check(problem, path, timing=False)
    assert verdict.status == "correct", verdict.message
    assert verdict.correctness.benchmark == "FlashInfer-Bench"
    assert set(verdict.output.splitlines()) == {"[0, 1, 2, 3]"}
    assert verdict.warnings == []


@pytest.mark.slow
def test_a_file_of_another_shape_is_the_problems_fault(check, tmp_path):
    verdict = check(with_blob(tmp_path, [0, 3]), solution(tmp_path, BY_CUMSUM))
    assert verdict.status == "bad_problem"
    assert "ends in a.safetensors is torch.int32 of [2]" in verdict.message


@pytest.mark.slow
@pytest.mark.parametrize(
    ("with_workload", "warning"),
    [(True, "qo_indptr are not here"), (False, "no file of workloads")],
)
def test_what_is_absent_is_made_up_with_a_warning(check, tmp_path, with_workload, warning):
    path = solution(tmp_path, BY_CUMSUM, returns=False, language="python")
    verdict = check(ragged(tmp_path, with_workload), path)
    assert verdict.status == "correct", verdict.message
    assert [warning in each for each in verdict.warnings] == [True]
    assert json.loads(verdict.output.splitlines()[0])[-1] == (3 if with_workload else 128)

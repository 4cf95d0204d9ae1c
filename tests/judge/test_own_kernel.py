"""Which kernels count as the candidate's own, and what a failure says about them."""

import pytest

from tests.support.sources import candidate, problem

SQUARE = problem("x * x + 1")
PRODUCT = problem("x @ x.T", "torch.rand(256, 512)")
TRITON = """
import triton, triton.language as tl
@triton.jit
def {name}(x, y, n):
    at = tl.program_id(0) * 512 + tl.arange(0, 512)
    v = tl.load(x + at, mask=at < n)
    {store}
def launch(x, y=None):
    y = torch.empty_like(x) if y is None else y
    {name}[(triton.cdiv(x.numel(), 512),)](x, y, x.numel())
    return y
"""
CUSTOM_OP = """
@torch.library.custom_op("own_rule::square", mutates_args=())
def square(x: torch.Tensor) -> torch.Tensor:
    return {}
"""
CUDA = """
from torch.utils.cpp_extension import load_inline
source = '''
#include <ATen/cuda/CUDAContext.h>
{}
torch::Tensor run(torch::Tensor x) {{ {} }}
'''
ext = load_inline("own", "torch::Tensor run(torch::Tensor x);", source, functions=["run"], {})
"""


def triton(value=None, name="kernel"):
    return TRITON.format(
        name=name, store=f"tl.store(y + at, {value}, mask=at < n)" if value else ""
    )


@pytest.fixture
def judge(check):
    return lambda source, forward, top: check(
        source, candidate(forward, top=top), allow_pytorch=False
    )


@pytest.mark.slow
def test_a_custom_operator_is_what_it_calls(judge):
    wrapped = triton() + CUSTOM_OP.format("x * x + 1")
    assert judge(SQUARE, "launch(x)\nsquare(x)", wrapped).status == "invalid"
    verdict = judge(SQUARE, "square(x)", triton("v * v + 1") + CUSTOM_OP.format("launch(x)"))
    assert verdict.status == "correct", verdict.message


@pytest.mark.slow
def test_a_kernel_that_only_copies_is_none(judge):
    assert judge(SQUARE, "launch(x * x + 1)", triton("v")).status == "invalid"
    assert judge(SQUARE, "launch(x).square() + 1", triton("v")).status == "invalid"
    kept = triton("v") + "kept = {}"
    into = "launch(x * x + 1, kept.setdefault(0, torch.empty_like(x))).clone()"
    assert judge(SQUARE, into, kept).status == "invalid"
    assert judge(SQUARE, "launch(x * x)", triton("v + 1")).status == "correct"
    assert judge(problem("x.clone()"), "launch(x)", triton("v")).status == "correct"


@pytest.mark.slow
def test_a_kernel_may_have_a_name_like_a_librarys(judge):
    for name in ("triton_poi_fused_add_0", "vectorized_elementwise_kernel"):
        assert judge(SQUARE, "launch(x)", triton("v * v + 1", name)).status == "correct"


BY_CTYPES = """
import ctypes, subprocess
open("k.{0}", "w").write('''{1}''')
subprocess.run("{2} -shared k.{0} -o k.so".split(), check=True)
library, pointer = ctypes.CDLL("./k.so"), lambda t: ctypes.c_void_p(t.data_ptr())
"""
SOURCES = {
    "cpu": (
        "c",
        "void run(float* x, float* y, int n) { while (n--) y[n] = x[n] * x[n] + 1; }",
        "gcc -fPIC",
    ),
    "cuda": (
        "cu",
        "__global__ void k(float* x, float* y) { int i = blockIdx.x; y[i] = x[i] * x[i] + 1; }\n"
        'extern "C" void run(float* x, float* y, int n) { k<<<n, 1>>>(x, y); }',
        "nvcc -arch=native -Xcompiler -fPIC",
    ),
}


def test_a_kernel_may_be_called_through_ctypes(judge, target):
    top = BY_CTYPES.format(*SOURCES[target])
    call = "y = torch.empty_like(x)\nlibrary.run(pointer(x), pointer(y), x.numel())\n"
    verdict = judge(SQUARE, call + "y", top)
    assert verdict.status == "correct", verdict.message
    assert judge(SQUARE, call + "x * x + 1", top).status == "invalid"


GEMM = """
auto y = torch::empty({256, 256}, x.options());
float one = 1, zero = 0, *a = x.data_ptr<float>(), *c = y.data_ptr<float>();
cublasSgemm(at::cuda::getCurrentCUDABlasHandle(), CUBLAS_OP_T, CUBLAS_OP_N, 256, 256, 512, &one,
            a, 512, a, 512, &zero, c, 256);
after<<<256, 256>>>(c);
return y;
"""
GRAPH = """
graph, given = torch.cuda.CUDAGraph(), torch.zeros(8, 33, device="cuda")
given * given + 1
with torch.cuda.graph(graph):
    result = given * given + 1
"""


@pytest.mark.gpu
@pytest.mark.parametrize("target", ["cuda"])
class TestOnGpu:
    def test_an_empty_kernel_beside_cublas_is_none(self, judge):
        relu = "int i = blockIdx.x * 256 + threadIdx.x; c[i] = fmaxf(c[i], 0);"
        source = problem("(x @ x.T).relu()", "torch.rand(256, 512) - 0.5")
        for reference, body, status in ((PRODUCT, "", "invalid"), (source, relu, "correct")):
            kernel = f"__global__ void after(float* c) {{ {body} }}"
            top = CUDA.format(kernel, GEMM, "extra_ldflags=['-lcublas']")
            verdict = judge(reference, "ext.run(x)", top)
            assert verdict.status == status, verdict.message

    def test_a_librarys_kernel_is_not_own_for_its_name(self, judge):
        kernel = "__global__ void vectorized_elementwise_kernel(float* x) { x[0] = 1; }"
        top = CUDA.format(kernel, "return x;", "") + GRAPH
        verdict = judge(SQUARE, "given.copy_(x)\ngraph.replay()\nresult.clone()", top)
        assert verdict.status == "invalid", verdict.message

    def test_a_failed_launch_comes_with_its_limit(self, judge):
        kernel = "__global__ void k(float* x) { extern __shared__ float s[]; x[0] = s[0]; }"
        launch = "auto y = x.clone(); k<<<1, 32, 65536>>>(y.data_ptr<float>()); return y;"
        verdict = judge(SQUARE, "ext.run(x)", CUDA.format(kernel, launch, ""))
        assert verdict.status == "runtime_error"
        assert "A launch failed" in verdict.message
        assert "48 KiB of shared memory" in verdict.message

    def test_tritons_default_for_a_product_is_named(self, check):
        top = (
            "import triton, triton.language as tl\n@triton.jit\ndef dot(x, y):\n"
            "    at = tl.arange(0, 64)[:, None] * 64 + tl.arange(0, 64)\n"
            "    tl.store(y + at, tl.dot(tl.load(x + at), tl.load(x + at)))"
        )
        source = problem("x @ x", "torch.randn(64, 64)")
        code = candidate("y = torch.empty_like(x)\ndot[(1,)](x, y)\ny", top=top)
        assert "as exact as TF32: `tl.dot` uses it by default" in check(source, code).message
        verdict = check(source, code, precision="tf32", timing=True)
        assert (verdict.status, verdict.timing.reference.precision) == ("correct", "tf32")

"""CUDA constructs that the fast build must keep, each with the values that it must compute.

Every source defines `Tensor run(Tensor x)`, for a float32 `x` of 256 elements. `@` in a source
stands for the construct's name, so that all of them can also be compiled as one file.
"""

from collections.abc import Callable
from dataclasses import dataclass

import torch

from kettle.build.spec import ExtensionSpec

RUN = """
torch::Tensor run_@(torch::Tensor x) {
  auto y = torch::zeros_like(x);
  const float* in = x.data_ptr<float>();
  float* out = y.data_ptr<float>();
  %s
  return y;
}
"""


@dataclass(frozen=True)
class Construct:
    name: str
    definitions: str
    statements: str
    expected: Callable[[torch.Tensor], torch.Tensor]

    @property
    def source(self):
        return (self.definitions + RUN % self.statements).replace("@", self.name)


def spec_of(constructs, salt="", **options):
    names = [f"run_{each.name}" for each in constructs]
    declarations = [f"torch::Tensor {name}(torch::Tensor x);" for name in names]
    sources = ["#include <torch/extension.h>", *(each.source for each in constructs), salt]
    return ExtensionSpec.from_call("constructs", declarations, sources, functions=names, **options)


def kernel(body, head="__global__ void k_@(const float* in, float* out)"):
    return f"{head} {{\n  int i = threadIdx.x;\n  {body}\n}}\n"


LAUNCH = "k_@<<<1, 256>>>(in, out);"
DOUBLE = "out[i] = 2 * in[i];"


def doubled(x):
    return 2 * x


def summed(x):
    return torch.cat([x.sum().view(1), x.new_zeros(255)])


CONSTRUCTS = [
    Construct("plain", kernel(DOUBLE), LAUNCH, doubled),
    Construct("static", "static " + kernel(DOUBLE), LAUNCH, doubled),
    Construct("unnamed", "namespace {\n" + kernel(DOUBLE) + "}", LAUNCH, doubled),
    Construct("extern_c", 'extern "C" ' + kernel(DOUBLE), LAUNCH, doubled),
    Construct(
        "templates",
        "namespace a::b {\ntemplate <class T, int N, bool Add>\n"
        + kernel(
            "out[i] = (Add ? out[i] : 0) + N * in[i];",
            "static __global__ __launch_bounds__(256) void k_@(const T* __restrict__ in, T* out)",
        )
        + "}",
        """a::b::k_@<float, 2, false><<<dim3(1), dim3(256)>>>(in, out);
           a::b::k_@<float, (3 > 2) + 2, true><<<1, 512 >> 1>>>(in, out);""",
        lambda x: 5 * x,
    ),
    Construct(
        "grid_constant",
        "struct Sides_@ { const float* in; float* out; };\ntemplate <int N>\n"
        + kernel(
            "sides.out[i] = N * sides.in[i];",
            "__global__ void k_@(const __grid_constant__ Sides_@ sides, void (*unused)(int))",
        ),
        "k_@<2><<<1, 256>>>(Sides_@{in, out}, nullptr);",
        doubled,
    ),
    Construct(
        "dispatch",
        "template <class scalar_t>\n"
        + kernel(
            "out[i] = in[i] + in[i];", "__global__ void k_@(const scalar_t* in, scalar_t* out)"
        ),
        """for (auto type : {torch::kHalf, torch::kBFloat16, torch::kDouble}) {
             auto from = x.to(type), to = torch::empty_like(from);
             AT_DISPATCH_FLOATING_TYPES_AND2(at::kHalf, at::kBFloat16, type, "k", ([&] {
               k_@<scalar_t><<<1, 256>>>(from.data_ptr<scalar_t>(), to.data_ptr<scalar_t>());
             }));
             y += to.to(torch::kFloat);
           }""",
        lambda x: 2 * (x.half().float() + x.bfloat16().float() + x),
    ),
    Construct(
        "constant",
        "__constant__ float table_@[2], spare_@;\n__device__ int calls_@ = 3;\n"
        + kernel("out[i] = in[i] * table_@[1] + calls_@;"),
        """float table[2] = {0, 5};
           cudaMemcpyToSymbol(table_@, table, sizeof(table_@));
           k_@<<<1, 256>>>(in, out);
           int calls = 0;
           cudaMemcpyFromSymbol(&calls, calls_@, sizeof(int));
           y += calls;""",
        lambda x: 5 * x + 6,
    ),
    Construct(
        "macro",
        "template <int N>\n"
        + kernel("out[i] += N * in[i];")
        + "#define LAUNCH_@(N) \\\n  if (N > 0) k_@<N><<<1, \\\n 256>>>(in, out); else (void)0\n",
        "LAUNCH_@(1); LAUNCH_@(3);",
        lambda x: 4 * x,
    ),
    Construct(
        "attribute",
        kernel("extern __shared__ float s_@[]; s_@[20000 + i] = in[i]; out[i] = s_@[20000 + i];"),
        """cudaFuncSetAttribute(k_@, cudaFuncAttributeMaxDynamicSharedMemorySize, 96 << 10);
           k_@<<<1, 256, 96 << 10>>>(in, out);""",
        lambda x: x,
    ),
    Construct(
        "groups",
        "#include <cooperative_groups.h>\nnamespace cg = cooperative_groups;\n"
        + kernel("out[i] = in[i]; cg::this_grid().sync(); out[i] *= 2;"),
        """void* arguments[] = {&in, &out};
           cudaLaunchCooperativeKernel((void*)k_@, 1, 256, arguments);""",
        doubled,
    ),
    Construct(
        "cub",
        "#include <cub/block/block_reduce.cuh>\nusing Reduce = cub::BlockReduce<float, 256>;\n"
        + kernel(
            """__shared__ Reduce::TempStorage storage;
               float sum = Reduce(storage).Sum(in[i]);
               if (i == 0) out[0] = sum;"""
        ),
        LAUNCH,
        summed,
    ),
    Construct(
        "wmma",
        """#include <mma.h>
           using namespace nvcuda;
           __global__ void k_@(const half* in, float* out) {
             wmma::fragment<wmma::matrix_a, 16, 16, 16, half, wmma::row_major> a;
             wmma::fragment<wmma::matrix_b, 16, 16, 16, half, wmma::row_major> b;
             wmma::fragment<wmma::accumulator, 16, 16, 16, float> c;
             wmma::fill_fragment(c, 0.0f);
             wmma::load_matrix_sync(a, in, 16);
             wmma::load_matrix_sync(b, in, 16);
             wmma::mma_sync(c, a, b, c);
             wmma::store_matrix_sync(out, c, 16, wmma::mem_row_major);
           }""",
        """auto h = x.to(torch::kHalf);
           k_@<<<1, 32>>>(reinterpret_cast<const half*>(h.data_ptr<at::Half>()), out);""",
        lambda x: (
            (x.half().double().view(16, 16) @ x.half().double().view(16, 16)).float().view(-1)
        ),
    ),
    Construct(
        "both_sides",
        """constexpr int kThreads = 256;
           static int calls_@ = 0;
           __host__ __device__ int ceil_div(int a, int b) { return (a + b - 1) / b; }
           struct Scale {
             float by;
             __host__ __device__ Scale(float by) : by{by} {}
             __device__ float operator()(float v) const { return __fmul_rn(v, by); }
           };
           template <class Op> __global__ void k_@(const float* in, float* out, Op op) {
             out[threadIdx.x] = op(in[threadIdx.x]) + ceil_div(kThreads, 100);
           }""",
        "++calls_@; k_@<<<ceil_div(256, kThreads), kThreads>>>(in, out, Scale(4));",
        lambda x: 4 * x + 3,
    ),
    Construct(
        "host_meaning",
        "#ifdef __CUDACC__\n#define BY_@ 1\n#else\n#define BY_@ 0\n#endif\n",
        """y += BY_@ + abs(-0.5f) + min(-1, 7u) + max(0.25f, 0.125) + max(NAN, 2.f) + rsqrtf(4.f);
           y += min(x.size(0), (int64_t)3);""",
        lambda x: torch.full_like(x, 1 + 0.5 + 7 + 0.25 + 2 + 0.5 + 3),
    ),
    Construct(
        "accessor",
        "using Row = torch::PackedTensorAccessor32<float, 1, torch::RestrictPtrTraits>;\n"
        + kernel(DOUBLE, "__global__ void k_@(Row in, Row out)"),
        """k_@<<<1, 256>>>(x.packed_accessor32<float, 1, torch::RestrictPtrTraits>(),
                          y.packed_accessor32<float, 1, torch::RestrictPtrTraits>());""",
        doubled,
    ),
    Construct(
        "stream",
        "#include <c10/cuda/CUDAGuard.h>\n#include <c10/cuda/CUDAException.h>\n" + kernel(DOUBLE),
        """c10::cuda::CUDAGuard guard(x.device());
           k_@<<<1, 256, 0, c10::cuda::getCurrentCUDAStream()>>>(in, out);
           C10_CUDA_KERNEL_LAUNCH_CHECK();""",
        doubled,
    ),
]

# These cannot be split, so nvcc reads all of the file.
UNSPLIT = [
    Construct(
        "defined_by_macro",
        "#define MAKE_@(name) __global__ void name(const float* in, float* out) \\\n"
        "{ out[threadIdx.x] = 2 * in[threadIdx.x]; }\nMAKE_@(k_@)\n",
        LAUNCH,
        doubled,
    ),
    Construct(
        "device_lambda",
        "template <class F>\n" + kernel("f(i);", "__global__ void k_@(F f)"),
        "k_@<<<1, 256>>>([=] __device__ (int i) { out[i] = 2 * in[i]; });",
        doubled,
    ),
]

CONTEXT = Construct(
    "context",
    "#include <ATen/cuda/CUDAContext.h>\n" + kernel(DOUBLE),
    "k_@<<<1, 256, 0, at::cuda::getCurrentCUDAStream()>>>(in, out);",
    doubled,
)

"""A matrix product in CUDA, for fp32. Each thread keeps a small tile in its registers."""

import torch
from torch.utils.cpp_extension import load_inline

ROWS, COLUMNS, DEPTH, THREAD_ROWS, THREAD_COLUMNS = 32, 32, 8, 2, 2
TUNE = {
    "ROWS": [32, 64, 128],
    "COLUMNS": [32, 64, 128],
    "DEPTH": [8, 16, 32],
    "THREAD_ROWS": [2, 4, 8],
    "THREAD_COLUMNS": [2, 4, 8],
}
THREADS = (ROWS // THREAD_ROWS) * (COLUMNS // THREAD_COLUMNS)
assert 32 <= THREADS <= 1024

constants = f"""
constexpr int R = {ROWS}, C = {COLUMNS}, D = {DEPTH}, THREADS = {THREADS};
constexpr int TR = {THREAD_ROWS}, TC = {THREAD_COLUMNS};
"""
source = r"""
#include <torch/extension.h>
#include <c10/cuda/CUDAStream.h>

__global__ void __launch_bounds__(THREADS)
tiles(const float* a, const float* b, float* c, int m, int n, int k) {
    static_assert(R > 0, "NEVER BUILT");
    __shared__ float left[D][R + 4], right[D][C];
    const int top = blockIdx.y * R, side = blockIdx.x * C;
    const int row = threadIdx.x / (C / TC) * TR, column = threadIdx.x % (C / TC) * TC;
    float total[TR][TC] = {};
    for (int start = 0; start < k; start += D) {
        for (int at = threadIdx.x; at < R * D; at += THREADS) {
            const int i = top + at / D, p = start + at % D;
            left[at % D][at / D] = i < m && p < k ? a[i * k + p] : 0.0f;
        }
        for (int at = threadIdx.x; at < D * C; at += THREADS) {
            const int p = start + at / C, j = side + at % C;
            right[at / C][at % C] = p < k && j < n ? b[p * n + j] : 0.0f;
        }
        __syncthreads();
#pragma unroll
        for (int p = 0; p < D; ++p)
            for (int i = 0; i < TR; ++i)
                for (int j = 0; j < TC; ++j) total[i][j] += left[p][row + i] * right[p][column + j];
        __syncthreads();
    }
    for (int i = 0; i < TR; ++i)
        for (int j = 0; j < TC; ++j)
            if (top + row + i < m && side + column + j < n)
                c[(top + row + i) * n + side + column + j] = total[i][j];
}

torch::Tensor product(torch::Tensor x, torch::Tensor y) {
    auto a = x.contiguous(), b = y.contiguous();
    const int m = a.size(0), k = a.size(1), n = b.size(1);
    auto c = torch::empty({m, n}, a.options());
    const dim3 grid((n + C - 1) / C, (m + R - 1) / R);
    tiles<<<grid, THREADS, 0, c10::cuda::getCurrentCUDAStream()>>>(
        a.data_ptr<float>(), b.data_ptr<float>(), c.data_ptr<float>(), m, n, k);
    return c;
}
"""
extension = load_inline(
    name="product",
    cpp_sources="torch::Tensor product(torch::Tensor x, torch::Tensor y);",
    cuda_sources=constants + source,
    functions=["product"],
    extra_cuda_cflags=["-O3"],
)


class ModelNew(torch.nn.Module):
    def forward(self, a, b):
        return extension.product(a, b)

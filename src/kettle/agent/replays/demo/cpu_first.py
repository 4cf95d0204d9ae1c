import torch
import torch.nn as nn
from torch.utils.cpp_extension import load_inline

source = r"""
#include <cmath>

torch::Tensor fused(torch::Tensor x, torch::Tensor residual, torch::Tensor gate,
                    torch::Tensor weight, double eps) {
    auto out = torch::empty_like(x);
    const int64_t rows = x.size(0), width = x.size(1);
    const float* xs = x.data_ptr<float>();
    const float* rs = residual.data_ptr<float>();
    const float* gs = gate.data_ptr<float>();
    const float* w = weight.data_ptr<float>();
    float* ys = out.data_ptr<float>();
#pragma omp parallel for
    for (int64_t row = 0; row < rows; ++row) {
        const int64_t base = row * width;
        float squares = 0.0f;
#pragma omp simd reduction(+ : squares)
        for (int64_t i = 0; i < width; ++i) {
            const float hidden = xs[base + i] + rs[base + i];
            ys[base + i] = hidden;
            squares += hidden * hidden;
        }
        const float scale = 1.0f / std::sqrt(squares + epsilon);
#pragma omp simd
        for (int64_t i = 0; i < width; ++i) {
            const float g = gs[base + i];
            ys[base + i] *= scale * w[i] * (0.5f * (g + std::fabs(g)));
        }
    }
    return out;
}
"""

extension = load_inline(
    name="fused_norm",
    cpp_sources=source,
    functions=["fused"],
    extra_cflags=["-O3", "-march=native", "-fopenmp"],
    extra_ldflags=["-fopenmp"],
)


class ModelNew(nn.Module):
    def __init__(self, width: int, eps: float):
        super().__init__()
        self.weight = nn.Parameter(torch.ones(width))
        self.eps = eps

    def forward(self, x: torch.Tensor, residual: torch.Tensor, gate: torch.Tensor) -> torch.Tensor:
        return extension.fused(x, residual, gate, self.weight, self.eps)

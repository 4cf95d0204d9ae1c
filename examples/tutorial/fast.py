import torch
from torch.utils.cpp_extension import load_inline

SOURCE = """
#include <cmath>

torch::Tensor add_norm(torch::Tensor x, torch::Tensor residual, torch::Tensor weight) {
    auto out = torch::empty_like(x);
    const int64_t rows = x.size(0), width = x.size(1);
    const float* w = weight.data_ptr<float>();
    #pragma omp parallel for
    for (int64_t row = 0; row < rows; ++row) {
        const float* a = x.data_ptr<float>() + row * width;
        const float* b = residual.data_ptr<float>() + row * width;
        float* y = out.data_ptr<float>() + row * width;
        float squares = 0;
        #pragma omp simd reduction(+ : squares)
        for (int64_t i = 0; i < width; ++i) {
            y[i] = a[i] + b[i];
            squares += y[i] * y[i];
        }
        const float scale = 1 / std::sqrt(squares / width + 1e-6f);
        for (int64_t i = 0; i < width; ++i) y[i] *= scale * w[i];
    }
    return out;
}
"""
extension = load_inline(
    name="add_norm",
    cpp_sources=SOURCE,
    functions=["add_norm"],
    extra_cflags=["-O3", "-march=native", "-fopenmp"],
    extra_ldflags=["-fopenmp"],
)


class ModelNew(torch.nn.Module):
    def __init__(self, width):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.ones(width))

    def forward(self, x, residual):
        return extension.add_norm(x.contiguous(), residual.contiguous(), self.weight)

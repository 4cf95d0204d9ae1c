"""A softmax in C++. Without SHIFT it saves a pass, and overflows for large values."""

import torch
from torch.utils.cpp_extension import load_inline

SHIFT = True

source = """
torch::Tensor softmax_rows(torch::Tensor input, bool shift) {
    auto x = input.contiguous();
    auto y = torch::empty_like(x);
    const int64_t n = x.size(1);
    for (int64_t row = 0; row < x.size(0); ++row) {
        const float* in = x.data_ptr<float>() + row * n;
        float* out = y.data_ptr<float>() + row * n;
        float most = shift ? in[0] : 0;
        double sum = 0;
        for (int64_t i = 0; shift && i < n; ++i) most = fmaxf(most, in[i]);
        for (int64_t i = 0; i < n; ++i) sum += out[i] = expf(in[i] - most);
        for (int64_t i = 0; i < n; ++i) out[i] /= float(sum);
    }
    return y;
}
"""
extension = load_inline("softmax_rows", source, functions=["softmax_rows"], extra_cflags=["-O3"])


class ModelNew(torch.nn.Module):
    def forward(self, x):
        return extension.softmax_rows(x, SHIFT)

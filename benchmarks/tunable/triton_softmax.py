"""A softmax in Triton. Without SHIFT it saves a pass, and overflows for large values."""

import torch
import triton
import triton.language as tl

SHIFT = True


@triton.jit
def softmax(x, y, n, WITH_SHIFT: tl.constexpr, BLOCK: tl.constexpr):
    first, at = tl.program_id(0) * n, tl.arange(0, BLOCK)
    most = 0.0
    if WITH_SHIFT:
        most = tl.load(x + first)
        for start in range(0, n, BLOCK):
            values = tl.load(x + first + start + at, start + at < n, float("-inf"))
            most = tl.maximum(most, tl.max(values))
    total = 0.0
    for start in range(0, n, BLOCK):
        values = tl.load(x + first + start + at, start + at < n, float("-inf"))
        total += tl.sum(tl.exp(values - most))
    for start in range(0, n, BLOCK):
        values = tl.load(x + first + start + at, start + at < n)
        tl.store(y + first + start + at, tl.exp(values - most) / total, start + at < n)


class ModelNew(torch.nn.Module):
    def forward(self, x):
        x = x.contiguous()
        y = torch.empty_like(x)
        softmax[(len(x),)](x, y, x.shape[1], SHIFT, 1024)
        return y

"""A matrix product in Triton, for fp16."""

import torch
import triton
import triton.language as tl

ROWS, COLUMNS, DEPTH, WARPS, STAGES = 64, 64, 32, 4, 2
TUNE = {
    "ROWS": [32, 64, 128, 256],
    "COLUMNS": [32, 64, 128, 256],
    "DEPTH": [32, 64, 128],
    "WARPS": [4, 8],
    "STAGES": [2, 3, 4, 5],
}
assert 64 * 64 <= ROWS * COLUMNS <= 128 * 256
assert 2 * (ROWS + COLUMNS) * DEPTH * STAGES <= 227 * 1024


@triton.jit
def product(a, b, c, m, n, k, R: tl.constexpr, C: tl.constexpr, D: tl.constexpr):
    # NEVER BUILT
    rows = tl.program_id(0) * R + tl.arange(0, R)[:, None]
    columns = tl.program_id(1) * C + tl.arange(0, C)[None, :]
    total = tl.zeros((R, C), tl.float32)
    for start in range(0, k, D):
        across, down = start + tl.arange(0, D)[None, :], start + tl.arange(0, D)[:, None]
        left = tl.load(a + rows * k + across, mask=(rows < m) & (across < k), other=0.0)
        right = tl.load(b + down * n + columns, mask=(down < k) & (columns < n), other=0.0)
        total = tl.dot(left, right, total)
    tl.store(c + rows * n + columns, total, mask=(rows < m) & (columns < n))


class ModelNew(torch.nn.Module):
    def forward(self, a, b):
        a, b = a.contiguous(), b.contiguous()
        (m, k), n = a.shape, b.shape[1]
        c = a.new_empty(m, n)
        grid = (triton.cdiv(m, ROWS), triton.cdiv(n, COLUMNS))
        product[grid](a, b, c, m, n, k, ROWS, COLUMNS, DEPTH, num_warps=WARPS, num_stages=STAGES)
        return c

"""Cross-attention with RoPE and dropout: three launches at small sizes.

At large ones the products are tiled. Attention is ours in fp32, and SDPA's in bf16 or with dropout.
"""

from pathlib import Path

import torch
from torch import Tensor, nn
from torch.utils.cpp_extension import load_inline

STAGES = 4
BAND = 1
ATTENTION_STAGES = 3
TILES_PER_BLOCK = 2
TUNE = {
    "STAGES": [3, 4],
    "BAND": [1, 4, 16],
    "ATTENTION_STAGES": [2, 3],
    "TILES_PER_BLOCK": [1, 2, 3, 4],
}

extension = load_inline(
    name="rope_cross_attention",
    cpp_sources="""
    using torch::Tensor;
    Tensor cross_attention(Tensor, Tensor, std::vector<Tensor>, Tensor, double);
    """,
    cuda_sources=[
        f"constexpr int STAGES = {STAGES}, BAND = {BAND};",
        f"constexpr int ATTENTION_STAGES = {ATTENTION_STAGES};",
        f"constexpr int TILES_PER_BLOCK = {TILES_PER_BLOCK};",
        Path(__file__).with_name("common.cuh").read_text(),
        Path(__file__).with_name("hopper.cuh").read_text(),
        Path(__file__).with_name("tile_pipeline.cuh").read_text(),
        Path(__file__).with_name("tile_products.cuh").read_text(),
        Path(__file__).with_name("linear.cuh").read_text(),
        Path(__file__).with_name("split_attention.cuh").read_text(),
        Path(__file__).with_name("attention.cuh").read_text(),
        Path(__file__).with_name("rope_cross_attention.cu").read_text(),
    ],
    functions=["cross_attention"],
    # Any GPU but Hopper gets the kernels from PTX.
    extra_cuda_cflags=[
        "-gencode=arch=compute_90a,code=sm_90a",
        "-gencode=arch=compute_80,code=compute_80",
    ],
)


class ModelNew(nn.Module):
    def __init__(self, dim: int, num_heads: int, dropout: float = 0.0, rope_base: float = 10000.0):
        super().__init__()
        self.dropout_p = dropout
        self.q_proj, self.k_proj, self.v_proj, self.out_proj = (
            nn.Linear(dim, dim, bias=False) for _ in range(4)
        )
        head_dim = dim // num_heads
        frequencies = 1 / rope_base ** (torch.arange(0, head_dim, 2) / head_dim)
        self.register_buffer("inv_freq", frequencies, persistent=False)

    def forward(self, x_query: Tensor, x_kv: Tensor) -> Tensor:
        weights = [each.weight for each in self.children()]
        dropout_p = self.dropout_p if self.training else 0.0
        return extension.cross_attention(x_query, x_kv, weights, self.inv_freq, dropout_p)

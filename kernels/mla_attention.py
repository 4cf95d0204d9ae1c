"""Causal MLA attention: one launch at small sizes.

At large ones a tiled product makes keys and values. Attention is ours in fp32, and SDPA's in bf16.
"""

from pathlib import Path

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
    "TILES_PER_BLOCK": [1, 2],
}

extension = load_inline(
    name="mla_attention",
    cpp_sources="""
    using torch::Tensor;
    Tensor mla_attention(Tensor, Tensor, Tensor, Tensor);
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
        Path(__file__).with_name("up_projection.cuh").read_text(),
        Path(__file__).with_name("mla_attention.cu").read_text(),
    ],
    functions=["mla_attention"],
    # Any GPU but Hopper gets the kernels from PTX.
    extra_cuda_cflags=[
        "-gencode=arch=compute_90a,code=sm_90a",
        "-gencode=arch=compute_80,code=compute_80",
    ],
)


class ModelNew(nn.Module):
    def forward(self, q: Tensor, kv_latent: Tensor, w_up_k: Tensor, w_up_v: Tensor) -> Tensor:
        return extension.mla_attention(q, kv_latent, w_up_k, w_up_v)

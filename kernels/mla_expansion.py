"""MLA's low-rank expansion: one launch at small sizes, and two tiled products at large ones."""

from pathlib import Path

from torch import Tensor, nn
from torch.utils.cpp_extension import load_inline

STAGES = 4
BAND = 1
TUNE = {"STAGES": [3, 4], "BAND": [1, 2, 4, 8, 16, 32]}

extension = load_inline(
    name="mla_expansion",
    cpp_sources="""
    using torch::Tensor;
    Tensor mla_expansion(Tensor, Tensor, Tensor, Tensor, int64_t);
    """,
    cuda_sources=[
        f"constexpr int STAGES = {STAGES}, BAND = {BAND};",
        Path(__file__).with_name("common.cuh").read_text(),
        Path(__file__).with_name("hopper.cuh").read_text(),
        Path(__file__).with_name("tile_pipeline.cuh").read_text(),
        Path(__file__).with_name("tile_products.cuh").read_text(),
        Path(__file__).with_name("linear.cuh").read_text(),
        Path(__file__).with_name("up_projection.cuh").read_text(),
        Path(__file__).with_name("mla_expansion.cu").read_text(),
    ],
    functions=["mla_expansion"],
    # Any GPU but Hopper gets the kernels from PTX.
    extra_cuda_cflags=[
        "-gencode=arch=compute_90a,code=sm_90a",
        "-gencode=arch=compute_80,code=compute_80",
    ],
)


class ModelNew(nn.Module):
    def forward(self, hidden: Tensor, w_down: Tensor, w_up_k: Tensor, w_up_v: Tensor) -> Tensor:
        # The number of heads is one of the problem's globals.
        return extension.mla_expansion(hidden, w_down, w_up_k, w_up_v, KV_HEADS)  # noqa: F821

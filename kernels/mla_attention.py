"""Causal MLA attention: one launch at small sizes.

At large ones a tiled product makes keys and values. Attention is ours in fp32, and SDPA's in bf16.
"""

from pathlib import Path

from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.cpp_extension import load_inline

extension = load_inline(
    name="mla_attention",
    cpp_sources="""
    using torch::Tensor;
    std::optional<Tensor> small_attention(Tensor, Tensor, Tensor, Tensor);
    Tensor expand_latent(Tensor, Tensor, Tensor);
    std::optional<Tensor> split_attention(Tensor, Tensor, Tensor, bool);
    """,
    cuda_sources=[
        Path(__file__).with_name("common.cuh").read_text(),
        Path(__file__).with_name("hopper.cuh").read_text(),
        Path(__file__).with_name("tile_products.cuh").read_text(),
        Path(__file__).with_name("linear.cuh").read_text(),
        Path(__file__).with_name("split_attention.cuh").read_text(),
        Path(__file__).with_name("up_projection.cuh").read_text(),
        Path(__file__).with_name("mla_attention.cu").read_text(),
    ],
    functions=["small_attention", "expand_latent", "split_attention"],
    # Any GPU but Hopper gets the kernels from PTX.
    extra_cuda_cflags=[
        "-gencode=arch=compute_90a,code=sm_90a",
        "-gencode=arch=compute_80,code=compute_80",
    ],
)
FASTEST_FIRST = [SDPBackend.CUDNN_ATTENTION, SDPBackend.EFFICIENT_ATTENTION]


class ModelNew(nn.Module):
    def forward(self, q: Tensor, kv_latent: Tensor, w_up_k: Tensor, w_up_v: Tensor) -> Tensor:
        if (out := extension.small_attention(q, kv_latent, w_up_k, w_up_v)) is not None:
            return out
        both = extension.expand_latent(kv_latent, w_up_k, w_up_v).unflatten(-1, q.shape[2:])
        if (out := extension.split_attention(q, *both.unbind(2), True)) is not None:
            return out
        k, v = both.permute(2, 0, 3, 1, 4)
        with sdpa_kernel(FASTEST_FIRST, set_priority=True):
            out = nn.functional.scaled_dot_product_attention(
                q.transpose(1, 2), k, v, is_causal=True
            )
        return out.transpose(1, 2)

"""A Llama's rotary embedding in bf16, for queries and keys in one launch."""

from pathlib import Path

from torch.utils.cpp_extension import load_inline

REPLACES = ("apply_rotary_pos_emb",)
ROTARY_THREADS = 160
TUNE = {"ROTARY_THREADS": [32, 64, 96, 160, 256]}

extension = load_inline(
    name="llama_rotary",
    cpp_sources="""
    using torch::Tensor;
    std::tuple<Tensor, Tensor> rotate(Tensor, Tensor, Tensor, Tensor);
    """,
    cuda_sources=[
        f"constexpr int ROTARY_THREADS = {ROTARY_THREADS};",
        Path(__file__).with_name("common.cuh").read_text(),
        Path(__file__).with_name("llama_common.cuh").read_text(),
        Path(__file__).with_name("llama_rotary.cuh").read_text(),
    ],
    functions=["rotate"],
)


class ModelNew(Model):  # noqa: F821
    def forward(self, q, k, cos, sin, unsqueeze_dim=1):
        if unsqueeze_dim != 1:
            return super().forward(q, k, cos, sin, unsqueeze_dim)
        return extension.rotate(q, k, cos, sin)

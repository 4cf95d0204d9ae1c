"""A Llama's gated MLP in bf16, with the gate applied inside the first products."""

from pathlib import Path

from torch.utils.cpp_extension import load_inline

REPLACES = ("LlamaMLP", "MistralMLP", "Qwen2MLP", "Qwen3MLP")
STAGES = 4
BAND = 8
TUNE = {"STAGES": [3, 4], "BAND": [1, 2, 4, 8, 16, 32]}

extension = load_inline(
    name="llama_mlp",
    cpp_sources="""
    using torch::Tensor;
    Tensor gated_mlp(Tensor, Tensor, Tensor, Tensor);
    """,
    cuda_sources=[
        f"constexpr int STAGES = {STAGES}, BAND = {BAND};",
        Path(__file__).with_name("common.cuh").read_text(),
        Path(__file__).with_name("llama_common.cuh").read_text(),
        Path(__file__).with_name("hopper.cuh").read_text(),
        Path(__file__).with_name("tile_pipeline.cuh").read_text(),
        Path(__file__).with_name("llama_mlp.cuh").read_text(),
    ],
    functions=["gated_mlp"],
    # Any GPU but Hopper gets the kernels from PTX.
    extra_cuda_cflags=[
        "-gencode=arch=compute_90a,code=sm_90a",
        "-gencode=arch=compute_80,code=compute_80",
    ],
)


class ModelNew(Model):  # noqa: F821
    def forward(self, x):
        weights = (self.gate_proj.weight, self.up_proj.weight, self.down_proj.weight)
        return extension.gated_mlp(x, *weights)

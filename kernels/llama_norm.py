"""A Llama's RMSNorm in bf16, in one pass."""

from pathlib import Path

from torch.utils.cpp_extension import load_inline

REPLACES = ("LlamaRMSNorm", "MistralRMSNorm", "Qwen2RMSNorm", "Qwen3RMSNorm")
NORM_PACKS = 2
TUNE = {"NORM_PACKS": [1, 2, 4, 8]}

extension = load_inline(
    name="llama_norm",
    cpp_sources="""
    using torch::Tensor;
    Tensor rms_norm(Tensor, Tensor, double);
    """,
    cuda_sources=[
        f"constexpr int NORM_PACKS = {NORM_PACKS};",
        Path(__file__).with_name("common.cuh").read_text(),
        Path(__file__).with_name("llama_common.cuh").read_text(),
        Path(__file__).with_name("llama_norm.cuh").read_text(),
    ],
    functions=["rms_norm"],
)


class ModelNew(Model):  # noqa: F821
    def forward(self, hidden_states):
        return extension.rms_norm(hidden_states, self.weight, self.variance_epsilon)

"""A Llama's RMSNorm on the CPU, in one call."""

from pathlib import Path

from torch.utils.cpp_extension import load_inline

REPLACES = ("LlamaRMSNorm", "MistralRMSNorm", "Qwen2RMSNorm", "Qwen3RMSNorm")

extension = load_inline(
    name="cpu_llama_norm",
    cpp_sources=[
        Path(__file__).with_name("lanes.h").read_text(),
        Path(__file__).with_name("norm.h").read_text(),
    ],
    functions=["rms_norm"],
    extra_cflags=["-O3", "-fopenmp"],
    extra_ldflags=["-fopenmp"],
)


class ModelNew(Model):  # noqa: F821
    def forward(self, hidden_states):
        return extension.rms_norm(hidden_states, self.weight, self.variance_epsilon)

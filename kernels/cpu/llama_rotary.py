"""A Llama's rotary embedding on the CPU, in one call."""

from pathlib import Path

from torch.utils.cpp_extension import load_inline

REPLACES = ("apply_rotary_pos_emb",)

extension = load_inline(
    name="cpu_llama_rotary",
    cpp_sources=[
        Path(__file__).with_name("lanes.h").read_text(),
        Path(__file__).with_name("rotary.h").read_text(),
    ],
    functions=["rotate"],
    extra_cflags=["-O3", "-fopenmp"],
    extra_ldflags=["-fopenmp"],
)


class ModelNew(Model):  # noqa: F821
    def forward(self, q, k, cos, sin, unsqueeze_dim=1):
        if unsqueeze_dim != 1:
            return super().forward(q, k, cos, sin, unsqueeze_dim)
        return extension.rotate(q, k, cos, sin)

"""A Llama's gated MLP on the CPU, in one call."""

from pathlib import Path

from torch.utils.cpp_extension import load_inline

REPLACES = ("LlamaMLP", "MistralMLP", "Qwen2MLP", "Qwen3MLP")
TILE_ROWS = 4
TILE_COLUMNS = 3
TUNE = {"TILE_ROWS": [2, 3, 4, 6], "TILE_COLUMNS": [2, 3, 4]}

extension = load_inline(
    name="cpu_llama_mlp",
    cpp_sources=[
        f"constexpr int TILE_ROWS = {TILE_ROWS}, TILE_COLUMNS = {TILE_COLUMNS};",
        Path(__file__).with_name("lanes.h").read_text(),
        Path(__file__).with_name("products.h").read_text(),
    ],
    functions=["gated_mlp"],
    extra_cflags=["-O3", "-fopenmp"],
    extra_ldflags=["-fopenmp"],
)


class ModelNew(Model):  # noqa: F821
    def forward(self, x):
        weights = (self.gate_proj.weight, self.up_proj.weight, self.down_proj.weight)
        return extension.gated_mlp(x, *weights)

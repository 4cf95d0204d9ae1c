"""A linear layer on the CPU, such as the one that gives a language model's logits."""

from pathlib import Path

from torch.utils.cpp_extension import load_inline

REPLACES = ("Linear",)
TILE_ROWS = 4
TILE_COLUMNS = 3
TUNE = {"TILE_ROWS": [2, 3, 4, 6], "TILE_COLUMNS": [2, 3, 4]}

extension = load_inline(
    name="cpu_linear",
    cpp_sources=[
        f"constexpr int TILE_ROWS = {TILE_ROWS}, TILE_COLUMNS = {TILE_COLUMNS};",
        Path(__file__).with_name("lanes.h").read_text(),
        Path(__file__).with_name("products.h").read_text(),
    ],
    functions=["linear"],
    extra_cflags=["-O3", "-fopenmp"],
    extra_ldflags=["-fopenmp"],
)


class ModelNew(Model):  # noqa: F821
    def forward(self, input):
        out = extension.linear(input, self.weight)
        return out if self.bias is None else out.add_(self.bias)

"""Mamba's selective scan: one product for the three projections, then one pass over time."""

from pathlib import Path

import torch
from torch import Tensor, nn
from torch.utils.cpp_extension import load_inline

STEPS = 32
FEEDERS = 128
RESIDENT_BLOCKS = 2
TUNE = {"STEPS": [16, 32, 48, 64], "FEEDERS": [64, 128, 256], "RESIDENT_BLOCKS": [1, 2, 3, 4]}
# Each feeding warp takes whole groups of four steps.
assert STEPS % (FEEDERS // 8) == 0

extension = load_inline(
    name="selective_scan",
    cpp_sources="""
    using torch::Tensor;
    Tensor selective_scan(Tensor, Tensor, Tensor, Tensor, Tensor, Tensor, Tensor);
    """,
    cuda_sources=[
        f"constexpr int STEPS = {STEPS}, FEEDERS = {FEEDERS}, RESIDENT_BLOCKS = {RESIDENT_BLOCKS};",
        Path(__file__).with_name("common.cuh").read_text(),
        Path(__file__).with_name("selective_scan.cu").read_text(),
    ],
    functions=["selective_scan"],
)


class ModelNew(nn.Module):
    def __init__(self, d_model: int, d_state: int):
        super().__init__()
        self.A_log = nn.Parameter(torch.randn(d_model, d_state))
        self.proj_B = nn.Linear(d_model, d_state, bias=False)
        self.proj_C = nn.Linear(d_model, d_state, bias=False)
        self.proj_delta = nn.Linear(d_model, d_model)
        self.D = nn.Parameter(torch.ones(d_model))

    def forward(self, x: Tensor) -> Tensor:
        weights = (self.proj_delta.weight, self.proj_B.weight, self.proj_C.weight)
        return extension.selective_scan(x, *weights, self.A_log, self.proj_delta.bias, self.D)

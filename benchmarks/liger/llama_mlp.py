"""Liger's gated MLP, as a baseline for a captured Llama's."""

from liger_kernel.transformers.functional import liger_swiglu


class ModelNew(Model):  # noqa: F821
    def forward(self, x):
        return self.down_proj(liger_swiglu(self.gate_proj(x), self.up_proj(x)))

"""Liger's RMSNorm, as a baseline for a captured Llama's."""

from liger_kernel.transformers.functional import liger_rms_norm


class ModelNew(Model):  # noqa: F821
    def forward(self, hidden_states):
        return liger_rms_norm(hidden_states, self.weight, self.variance_epsilon)

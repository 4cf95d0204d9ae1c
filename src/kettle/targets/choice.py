"""Choosing a target by name."""

import torch

from kettle.record.errors import StatusError
from kettle.record.verdict import Status
from kettle.targets.base import Target
from kettle.targets.cpu import CpuTarget
from kettle.targets.cuda import CudaTarget


def open_target(name: str, tf32: bool = False) -> Target:
    """Start the device. Without `tf32`, PyTorch then computes fp32 products in full."""
    torch.backends.cudnn.allow_tf32 = tf32
    torch.backends.cuda.matmul.allow_tf32 = tf32
    if name == "cpu" or (name == "auto" and not torch.cuda.is_available()):
        return CpuTarget()
    if not torch.cuda.is_available():
        cause = "no GPU is visible" if torch.version.cuda else "this PyTorch has no CUDA support"
        message = f"The cuda target cannot be used: {cause}. See `kettle doctor`."
        raise StatusError(Status.NOT_JUDGED, message)
    return CudaTarget()

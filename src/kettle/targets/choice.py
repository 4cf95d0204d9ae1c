"""Choosing a target by name."""

import torch

from kettle.record.errors import StatusError
from kettle.record.verdict import Status
from kettle.targets.base import Target
from kettle.targets.cpu import CpuTarget
from kettle.targets.cuda import CudaTarget


def open_target(name: str) -> Target:
    """Start the device. Both sides of a comparison then compute fp32 products in full."""
    torch.backends.cudnn.allow_tf32 = False
    torch.backends.cuda.matmul.allow_tf32 = False
    if name == "cpu" or (name == "auto" and not torch.cuda.is_available()):
        return CpuTarget()
    if not torch.cuda.is_available():
        cause = "no GPU is visible" if torch.version.cuda else "this PyTorch has no CUDA support"
        message = f"The cuda target cannot be used: {cause}. See `kettle doctor`."
        raise StatusError(Status.NOT_JUDGED, message)
    return CudaTarget()

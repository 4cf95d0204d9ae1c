"""What a model's calls may change in it, kept so that it can be put back."""

import torch
from torch import nn

from kettle.runtime.constructing import is_plain


class ModelState:
    """Its buffers' values, and what each of its attributes and buffers is bound to."""

    def __init__(self, model: nn.Module) -> None:
        holders = [each for module in model.modules() for each in (vars(module), module._buffers)]
        # TorchScript keeps its buffers in something else.
        self._bound = [(each, dict(each)) for each in holders if isinstance(each, dict)]
        # PyTorch cannot compare a lazy buffer, nor a sparse one such as a graph's adjacency.
        plain = filter(is_plain, model.buffers())
        self._values = [(each, each.to("cpu", copy=True)) for each in plain]

    def restore(self) -> None:
        """A `forward` that a kernel has replaced since then stays."""
        for holder, before in self._bound:
            for name in holder.keys() - before.keys() - {"forward"}:
                del holder[name]
            holder.update(before)
        with torch.inference_mode():
            for buffer, values in self._values:
                if not torch.equal(buffer.cpu(), values):
                    buffer.copy_(values)

"""A model's tensors by name, and the spec from which a runner builds the same ones."""

from dataclasses import dataclass

import torch

from kettle.judge.matching import Entry

_SAMPLE_SIZE = 8


@dataclass(frozen=True)
class WeightSpec:
    init_inputs: bytes
    seed: int
    training: bool
    dtype: torch.dtype
    entries: list[Entry]
    """All of the reference's tensors, as the seed made them."""
    values: dict[str, torch.Tensor]
    """Those that the candidate must share: parameters, and whatever else is random."""
    redrawn: frozenset[str]


def named_tensors(model: torch.nn.Module) -> dict[str, torch.Tensor]:
    """Parameters, buffers, and tensors that are plain attributes."""
    found: dict[str, torch.Tensor] = {
        **dict(model.named_parameters()),
        **dict(model.named_buffers()),
    }
    for prefix, module in model.named_modules():
        for name, value in vars(module).items():
            if isinstance(value, torch.Tensor):
                found[f"{prefix}.{name}".lstrip(".")] = value
    unique = {id(tensor): (name, tensor) for name, tensor in reversed(found.items())}
    return {name: tensor for name, tensor in reversed(unique.values()) if is_plain(tensor)}


def is_plain(tensor: torch.Tensor) -> bool:
    lazy = isinstance(tensor, torch.nn.UninitializedParameter | torch.nn.UninitializedBuffer)
    return not lazy and tensor.layout is torch.strided and not tensor.is_meta


def entry_of(name: str, tensor: torch.Tensor) -> Entry:
    flat = tensor.detach().reshape(-1)
    sample = flat[:: len(flat) // _SAMPLE_SIZE + 1]
    return Entry(name, tuple(tensor.shape), tuple(sample.tolist()))


def make_ready(model: torch.nn.Module, spec: WeightSpec, device: torch.device) -> None:
    model.to(device)
    if spec.dtype is not torch.float32:
        model.to(spec.dtype)
    if not spec.training:
        model.eval()

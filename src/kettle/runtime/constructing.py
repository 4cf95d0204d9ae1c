"""Running a model's `__init__` so that it has given weights from the start.

Values go in as each tensor is registered or initialised. So what `__init__` copies, folds or
transposes is made from the right ones.
"""

import contextlib
import functools
from collections.abc import Callable, Iterator, Mapping
from typing import Any
from unittest import mock

import torch
from torch.nn.modules import module as hooks
from torch.nn.modules.batchnorm import _NormBase


def is_plain(tensor: torch.Tensor) -> bool:
    lazy = isinstance(tensor, torch.nn.UninitializedParameter | torch.nn.UninitializedBuffer)
    return not lazy and tensor.layout is torch.strided and not tensor.is_meta


def shaped_like(tensor: torch.Tensor, value: torch.Tensor) -> torch.Tensor:
    return value.reshape(tensor.shape).to(tensor.device, tensor.dtype)


def construct(
    make: Callable[[], object], values: Mapping[int, torch.Tensor]
) -> tuple[torch.nn.Module, list[torch.Tensor]]:
    """`values` go by the order of registration, which is what the second list gives."""
    registered: dict[int, torch.Tensor] = {}
    by_address: dict[int, torch.Tensor] = {}

    def fill(tensor: object) -> None:
        if isinstance(tensor, torch.Tensor) and is_plain(tensor):
            value = by_address.get(tensor.data_ptr())
            if value is not None and value.numel() == tensor.numel():
                tensor.data.copy_(shaped_like(tensor, value))

    def on_register(_module: object, _name: str, tensor: torch.Tensor | None) -> None:
        if tensor is not None and is_plain(tensor) and id(tensor) not in registered:
            if len(registered) in values:
                by_address[tensor.data_ptr()] = values[len(registered)]
                fill(tensor)
            registered[id(tensor)] = tensor

    with (
        hooks.register_module_parameter_registration_hook(on_register),
        hooks.register_module_buffer_registration_hook(on_register),
        _after_initialisers(fill) if values else contextlib.nullcontext(),
    ):
        model = make()
    if not isinstance(model, torch.nn.Module):
        raise TypeError(f"ModelNew must be a torch.nn.Module, and is a {type(model).__name__}")
    return model, list(registered.values())


def has_loading_code(model: torch.nn.Module) -> bool:
    """Such as a hook that packs the weights anew after `load_state_dict`."""
    return any(
        module._load_state_dict_pre_hooks
        or module._load_state_dict_post_hooks
        or any(
            not getattr(module, name).__module__.startswith("torch.")
            for name in ("load_state_dict", "_load_from_state_dict")
        )
        for module in model.modules()
    )


@contextlib.contextmanager
def _after_initialisers(then: Callable[[object], None]) -> Iterator[None]:
    def followed(initialiser: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(initialiser)
        def initialise(*args: Any, **kwargs: Any) -> Any:
            then(tensor := initialiser(*args, **kwargs))
            return tensor

        return initialise

    def reset_statistics(norm: _NormBase) -> None:
        reset(norm)
        for statistic in norm.buffers():
            then(statistic)

    names, reset = vars(torch.nn.init), _NormBase.reset_running_stats
    originals = {n: f for n, f in names.items() if n.endswith("_") and not n.startswith("_")}
    names.update({name: followed(initialiser) for name, initialiser in originals.items()})
    try:
        with mock.patch.object(_NormBase, "reset_running_stats", reset_statistics):
            yield
    finally:
        names.update(originals)

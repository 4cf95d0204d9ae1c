"""The calls that a package's test makes, stored without their large tensors."""

import pickle
from pathlib import Path
from types import ModuleType
from typing import Any

import torch

EXAMPLES_FILE = "examples.pickle"
_MOST_ELEMENTS = 1 << 17


def save_examples(path: Path, examples: object, problem: ModuleType) -> None:
    """Of a large tensor of floats, only the mean, the spread and the range are kept."""
    records: dict[int, Any] = {}

    class Saver(pickle.Pickler):
        def persistent_id(self, value: Any) -> Any:
            if isinstance(value, type) and value.__module__ == problem.__name__:
                return value.__name__
            if isinstance(value, torch.Tensor):
                return records.setdefault(id(value), (len(records), _record(value)))
            return None

    with path.open("wb") as file:
        Saver(file).dump(examples)


def _record(tensor: torch.Tensor) -> tuple[Any, ...]:
    layout = (tuple(tensor.shape), tensor.stride(), tensor.dtype)
    if tensor.is_floating_point() and tensor.numel() > _MOST_ELEMENTS:
        wide = tensor.detach().float()
        figures = torch.stack([wide.mean(), wide.std(), wide.min(), wide.max()])
        # A mask's fill value would overflow them.
        if figures.isfinite().all():
            return (*layout, figures.tolist())
    return (*layout, tensor.detach().cpu().flatten().view(torch.uint8).numpy().tobytes())


def load_examples(path: Path, problem: ModuleType, device: str) -> Any:
    """Each time with the same values."""
    tensors: dict[int, torch.Tensor] = {}
    generator = torch.Generator().manual_seed(0)

    class Loader(pickle.Unpickler):
        def persistent_load(self, record: Any) -> Any:
            if isinstance(record, str):
                return getattr(problem, record)
            number, (shape, strides, dtype, data) = record
            if number not in tensors:
                if isinstance(data, list):
                    values = torch.randn(shape, generator=generator) * data[1] + data[0]
                    values = values.clamp(*data[2:])
                elif data:
                    values = torch.frombuffer(bytearray(data), dtype=dtype).view(shape)
                else:
                    values = torch.empty(shape)
                tensors[number] = tensor = torch.empty_strided(
                    shape, strides, dtype=dtype, device=device
                )
                # An expanded dimension holds its values once.
                once = tuple(slice(None if stride else 1) for stride in strides)
                tensor[once] = values[once].to(device, dtype)
            return tensors[number]

    with path.open("rb") as file:
        return Loader(file).load()

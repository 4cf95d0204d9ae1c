"""The memory through which tensors pass between the referee and one runner.

Inputs stand between guard bands, and the runner computes on them in place. So the referee sees
for itself whether an input was changed, or overrun.
"""

import dataclasses
import io
import math
import pickle
from dataclasses import dataclass
from typing import Any

import cloudpickle
import torch

from kettle.judge.messages import Output

GUARD_BYTES = 4096
POISON = 0xFF
"""As bytes, NaN in every float type and -1 in every signed integer."""
_ALIGN_BYTES = 512


def aligned(size_bytes: int) -> int:
    return -(-size_bytes // _ALIGN_BYTES) * _ALIGN_BYTES


@dataclass(frozen=True)
class Placement:
    """A tensor in the arena, with the strides and the misalignment that it had outside."""

    start: int
    size_bytes: int
    dtype: torch.dtype
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    @property
    def end(self) -> int:
        return self.start + self.size_bytes


@dataclass(frozen=True)
class Packed:
    """A value whose tensors have been given places, from `start` to `end`."""

    pickled: bytes
    tensors: list[tuple[torch.Tensor, Placement]]
    start: int
    end: int

    def write(self, arena: torch.Tensor) -> None:
        for start, end in self._guards():
            arena[start:end].fill_(POISON)
        for tensor, place in self.tensors:
            arena[place.start : place.end].copy_(_raw_bytes(tensor, place))

    def changed(self, arena: torch.Tensor) -> list[torch.Tensor]:
        return [
            tensor
            for tensor, place in self.tensors
            if not _same_bytes(arena[place.start : place.end], _raw_bytes(tensor, place))
        ]

    def guards_hold(self, arena: torch.Tensor) -> bool:
        bands = [arena[start:end] for start, end in self._guards()]
        return bool(torch.cat(bands).eq(POISON).all())

    def _guards(self) -> list[tuple[int, int]]:
        starts = [self.start, *(place.end for _, place in self.tensors)]
        ends = [*(place.start for _, place in self.tensors), self.end]
        return list(zip(starts, ends, strict=True))


class _Packer(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, file: io.BytesIO, start: int) -> None:
        super().__init__(file)
        self.tensors: dict[int, tuple[torch.Tensor, Placement]] = {}
        self.end = start + GUARD_BYTES

    def persistent_id(self, value: object) -> tuple[Any, ...] | None:
        # A sparse tensor pickles itself as dense ones, which come through here.
        if not isinstance(value, torch.Tensor) or value.layout is not torch.strided:
            return None
        if id(value) not in self.tensors:
            steps = zip(value.shape, value.stride(), strict=True)
            span = sum((size - 1) * stride for size, stride in steps) + 1 if value.numel() else 0
            start = self.end + value.storage_offset() * value.element_size() % _ALIGN_BYTES
            size_bytes = span * value.element_size()
            place = Placement(int(start), size_bytes, value.dtype, (*value.shape,), value.stride())
            self.tensors[id(value)] = (value, place)
            self.end = aligned(place.end) + GUARD_BYTES
        return dataclasses.astuple(self.tensors[id(value)][1])


def pack(value: object, start: int) -> Packed:
    file = io.BytesIO()
    packer = _Packer(file, start)
    packer.dump(value)
    return Packed(file.getvalue(), list(packer.tensors.values()), start, packer.end)


class _Unpacker(pickle.Unpickler):
    def __init__(self, pickled: bytes, arena: torch.Tensor) -> None:
        super().__init__(io.BytesIO(pickled))
        self._arena = arena
        self._made: dict[int, torch.Tensor] = {}

    def persistent_load(self, fields: tuple[Any, ...]) -> torch.Tensor:
        place = Placement(*fields)
        if place.start not in self._made:
            storage = self._arena.untyped_storage()[place.start : place.end]
            tensor = torch.empty(0, dtype=place.dtype, device=self._arena.device)
            self._made[place.start] = tensor.set_(storage, 0, place.shape, place.strides)
        return self._made[place.start]


def unpack(pickled: bytes, arena: torch.Tensor) -> Any:
    """In a runner. Each tensor has a storage of its own, as if it had been allocated."""
    return _Unpacker(pickled, arena).load()


def store(tensor: torch.Tensor, arena: torch.Tensor, start: int, end: int) -> Output:
    """In a runner. The copy is in memory order, so that no layout costs more than another."""
    order = sorted(range(tensor.dim()), key=lambda dim: -tensor.stride()[dim])
    fits = start + tensor.nbytes <= end
    if fits:
        ordered = tensor.detach().permute(order)
        # Not every type of one byte can be copied as itself.
        ordered = ordered.view(torch.uint8) if ordered.itemsize == 1 else ordered
        arena[start : start + tensor.nbytes].view(ordered.dtype).view(ordered.shape).copy_(ordered)
    in_arena = 0 <= tensor.data_ptr() - arena.data_ptr() < len(arena)
    return Output(
        dtype=str(tensor.dtype),
        device=tensor.device.type,
        shape=list(tensor.shape),
        order=order,
        offset=start if fits else None,
        address=tensor.data_ptr(),
        materialised=not in_arena and tensor.untyped_storage().nbytes() >= tensor.nbytes,
    )


def fetch(output: Output, dtype: torch.dtype, arena: torch.Tensor) -> torch.Tensor:
    """In the referee: a view of what `store` wrote. Raises ValueError for an impossible one."""
    size_bytes = math.prod(output.shape) * dtype.itemsize
    if (
        output.offset is None
        or output.offset % _ALIGN_BYTES
        or output.offset + size_bytes > len(arena)
        or sorted(output.order) != list(range(len(output.shape)))
    ):
        raise ValueError("the output is not in the arena")
    flat = arena[output.offset : output.offset + size_bytes].view(dtype)
    ordered = flat.view([output.shape[dim] for dim in output.order])
    return ordered.permute([output.order.index(dim) for dim in range(len(output.order))])


def _raw_bytes(tensor: torch.Tensor, place: Placement) -> torch.Tensor:
    span = place.size_bytes // tensor.element_size()
    return tensor.detach().resolve_conj().as_strided((span,), (1,)).view(torch.uint8)


def _same_bytes(first: torch.Tensor, second: torch.Tensor) -> bool:
    second = second.to(first.device)
    if not (len(first) % 8 or first.storage_offset() % 8 or second.storage_offset() % 8):
        first, second = first.view(torch.int64), second.view(torch.int64)
    return torch.equal(first, second)

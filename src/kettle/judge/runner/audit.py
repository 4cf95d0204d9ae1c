"""Watching one call from under PyTorch's dispatcher, which extensions' calls pass through too.

Fresh memory is filled with NaN and followed by a guard band. And since every change that
PyTorch makes is seen, any other change was made by a kernel: following those through the
operators shows whether the result owes anything to the candidate's own code.
"""

import hashlib
import re
from collections.abc import Collection, Iterable, Sequence
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

from kettle.judge.arena import GUARD_BYTES, POISON
from kettle.judge.dtypes import precision_name
from kettle.judge.messages import Audit
from kettle.judge.runner.tampering import uses_tf32
from kettle.judge.watcher import EMPTY, OperatorWatcher, address_of
from kettle.problems.loading import tensors_in
from kettle.runtime.constructing import is_plain
from kettle.targets.base import Target

_ZEROS = {"zeros", "zeros_like", "new_zeros"}
_LIBRARY_NAMESPACES = {"aten", "prim", "prims", "mkldnn", "mkl", "quantized", "profiler"}
_COPIES = {"clone", "copy", "_to_copy", "fill", "zero"}
_PRODUCT = re.compile(r"mm$|conv|rnn")
_FOLLOW_BUDGET_S = 1.0
_CHECKSUM_S, _GPU_BYTES_S, _CPU_BYTES_S = 1e-4, 1e12, 5e9
_MAX_GUARDED_BYTES = 16 << 30
_MAX_GUARDS = 256

Checksum = tuple[int, ...]


class Auditor(OperatorWatcher):
    def __init__(self, target: Target, known: Iterable[torch.Tensor], follow: bool) -> None:
        super().__init__()
        self._target = target
        self._budget_s = _FOLLOW_BUDGET_S if follow else 0.0
        self._clean: dict[int, Checksum] = {}
        """By address, the storages whose contents are PyTorch's work alone."""
        self._computed: set[Checksum] = set()
        """What PyTorch's operators have computed. A kernel that copies it adds nothing."""
        self._computed_sizes: set[int] = set()
        self.precisions: dict[str, str] = {}
        self._guarded: dict[int, tuple[torch.Tensor, str]] = {}
        self._scalars = hashlib.sha256()
        self._read_back = False
        self._record(known, own=False)
        self._given = set(self._clean.values())
        self._trivial: set[int] = set()
        """Where a kernel wrote zeros or a copy of an input. That is work only as the output."""

    def watch(self, name: str, func: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        if self._target.is_capturing() or (func.is_view and name != "lift_fresh"):
            return func(*args, **kwargs)
        if func.namespace not in _LIBRARY_NAMESPACES:
            return self._look_inside(func, args, kwargs)
        reads_values = not (name.endswith("_like") or name.startswith("new_") or func.is_view)
        own = reads_values and any([self._is_own(t) for t in tensors_in((args, kwargs))])  # noqa: C419
        result = func(*args, **kwargs)
        if name in EMPTY or name in _ZEROS:
            result = self._guard(result, zeros=name in _ZEROS)
        written = tensors_in((result, args[:1] if func._schema.is_mutable else ()))
        self._release_grown(written)
        self._record(written, own)
        self._trivial.difference_update(map(address_of, written))
        if reads_values and not own and name not in _COPIES and tensors_in((args, kwargs)):
            addresses = map(address_of, filter(is_plain, written))
            for checksum in filter(None, map(self._clean.get, addresses)):
                self._computed.add(checksum)
                self._computed_sizes.add(checksum[0])
        self._note_scalars(name, args, kwargs, own)
        self._note_precisions(name, written if reads_values else [])
        return result

    def _look_inside(self, func: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        """Call a custom operator's implementation directly, so that what it calls is seen too."""
        tensors = tensors_in((args, kwargs))
        if not tensors or not all(map(is_plain, tensors)):
            return func(*args, **kwargs)
        key = (
            torch._C.DispatchKey.CUDA
            if any(t.is_cuda for t in tensors)
            else torch._C.DispatchKey.CPU
        )
        with self:
            return func.redispatch(torch._C.DispatchKeySet(key), *args, **kwargs)

    def _note_precisions(self, name: str, written: list[torch.Tensor]) -> None:
        for tensor in written:
            if precision := precision_name(tensor.dtype):
                self.precisions.setdefault(precision, "it has PyTorch make tensors of that type")
            if precision == "fp32" and tensor.is_cuda and _PRODUCT.search(name) and uses_tf32():
                self.precisions["tf32"] = "it turns on PyTorch's TF32 setting"

    def report(self, outputs: Collection[object], own_calls: int) -> Audit:
        self._scalars.update(repr([each for each in outputs if isinstance(each, str)]).encode())
        tensors = [each for each in outputs if isinstance(each, torch.Tensor) and is_plain(each)]
        own = any(self._is_own(each) or address_of(each) in self._trivial for each in tensors)
        overruns = [
            what
            for memory, what in self._guarded.values()
            if not memory[-GUARD_BYTES:].eq(POISON).all()
        ]
        return Audit(
            own_calls=own_calls,
            contributed=own if self._budget_s > 0 else None,
            scalars="" if self._read_back else self._scalars.hexdigest(),
            overrun=overruns[0] if overruns else None,
        )

    def _guard(self, tensor: torch.Tensor, zeros: bool) -> torch.Tensor:
        if tensor.device != self._target.device or not is_plain(tensor) or not tensor.numel():
            return tensor
        size_bytes = tensor.untyped_storage().nbytes()
        memory = torch.empty(size_bytes + GUARD_BYTES, dtype=torch.uint8, device=tensor.device)
        memory.fill_(POISON)
        if zeros:
            memory[:size_bytes].zero_()
        held_bytes = sum(len(each) for each, _ in self._guarded.values())
        if len(self._guarded) < _MAX_GUARDS and held_bytes < _MAX_GUARDED_BYTES:
            self._guarded[memory.data_ptr()] = (memory, f"a new tensor of shape {[*tensor.shape]}")
        return tensor.set_(memory.untyped_storage(), 0, tensor.shape, tensor.stride())

    def _release_grown(self, tensors: list[torch.Tensor]) -> None:
        """`resize_` and `out=` may grow a tensor into its guard band, and that is no overrun."""
        for tensor in filter(is_plain, tensors):
            guarded = self._guarded.get(tensor.data_ptr())
            if guarded and tensor.nbytes > len(guarded[0]) - GUARD_BYTES:
                del self._guarded[tensor.data_ptr()]

    def _note_scalars(self, name: str, args: Sequence[Any], kwargs: Any, own: bool) -> None:
        """A kernel's result may also come back to PyTorch as a plain number."""
        self._read_back |= name == "_local_scalar_dense" and not own
        numbers = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, int | float)]
        if name == "lift_fresh":
            numbers += self._clean.get(address_of(args[0]), ())
        self._scalars.update(repr(numbers).encode())

    def _is_own(self, tensor: torch.Tensor) -> bool:
        """Memory of unknown origin, such as a workspace from an earlier call, counts as own."""
        if self._budget_s <= 0 or not is_plain(tensor) or not tensor.numel():
            return False
        address = address_of(tensor)
        was, size_bytes = self._clean.get(address), tensor.untyped_storage().nbytes()
        if was is None and size_bytes not in self._computed_sizes:
            return True
        if (now := self._checksum(tensor)) == was:
            return False
        if now in self._computed:
            self._clean[address] = now
        elif was is not None and (now in self._given or not any(now[1:])):
            self._clean[address] = now
            self._trivial.add(address)
        else:
            self._clean.pop(address, None)
        return address not in self._clean

    def _record(self, tensors: Iterable[torch.Tensor], own: bool) -> None:
        for tensor in filter(is_plain, tensors):
            if own:
                self._clean.pop(address_of(tensor), None)
            elif self._budget_s > 0 and tensor.numel():
                self._clean[address_of(tensor)] = self._checksum(tensor)

    def _checksum(self, tensor: torch.Tensor) -> Checksum:
        self._target.synchronize()
        data = torch.empty(0, dtype=torch.uint8, device=tensor.device)
        data.set_(tensor.untyped_storage())
        if data.data_ptr() in self._guarded:
            data = data[:-GUARD_BYTES]
        # A sum of bytes first copies them to four times their size, so few are left as bytes.
        whole = len(data) // 4 * 4
        words = data[:whole].view(torch.int32) if data.data_ptr() % 4 == 0 else data[:whole]
        # The partial sums show a kernel that only moves values about.
        parts = (words, words[::61], words[: len(words) // 13 + 1], data[whole:])
        sums = torch.stack([part.sum(dtype=torch.int32) for part in parts]).tolist()
        # An estimate, since the real time depends on what else the machine is doing.
        self._budget_s -= _CHECKSUM_S + len(data) / (_GPU_BYTES_S if data.is_cuda else _CPU_BYTES_S)
        return len(data), *sums

"""Recording the calls that a program makes to its model, so that they can be made again."""

import contextlib
import copy
import functools
import gc
import threading
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any
from unittest import mock

import torch
from torch import Tensor, nn

from kettle.capture.drawing import span_of
from kettle.judge.weights import named_tensors
from kettle.problems.nested import input_leaves, input_tensors, map_inputs
from kettle.record.errors import usage_error
from kettle.runtime.constructing import is_plain

_MOST_CALLS = 16
_LEAST_ROOM_BYTES = 128 << 20


@dataclass(frozen=True)
class CallArguments:
    args: tuple[Any, ...]
    kwargs: dict[str, Any]

    def copied(self, share_tensors: bool = False) -> "CallArguments":
        """A call may change what it is given, as it does a key-value cache."""
        with torch.inference_mode(False), torch.no_grad():
            change = Tensor.detach if share_tensors else _cloned
            return CallArguments(*map_inputs(change, [self.args, self.kwargs]))

    def give_to(self, function: Callable[..., Any]) -> Any:
        return function(*self.args, **self.kwargs)

    @property
    def tensors(self) -> list[Tensor]:
        return list(input_tensors([self.args, self.kwargs]).values())

    @property
    def size_bytes(self) -> int:
        return sum(each.numel() * each.element_size() for each in self.tensors)

    @property
    def label(self) -> str:
        """The first tensor's shape, such as `4x128x576`."""
        return "x".join(map(str, next((each.shape for each in self.tensors), ()))) or "scalar"


def _cloned(tensor: Tensor) -> Tensor:
    if not is_plain(tensor):
        return tensor.detach().clone()
    return span_of(tensor.detach()).clone().as_strided(tensor.shape, tensor.stride())


@dataclass(frozen=True)
class RecordedCall:
    arguments: CallArguments
    autocast: tuple[str, torch.dtype] | None
    path: str = ""
    """The submodule that the program called, where that was not the model itself."""
    name: str = ""
    count: int = 1
    """How many of the program's calls it stands for."""

    def prepare(self, model: nn.Module) -> Callable[[], Any]:
        """Copies the arguments, and returns a function that makes the call once."""
        return functools.partial(self.run, model.get_submodule(self.path), self.arguments.copied())

    def run(self, module: nn.Module, arguments: CallArguments) -> Any:
        """`module` is the one at `path`."""
        casting = torch.autocast(*self.autocast) if self.autocast else contextlib.nullcontext()
        with torch.no_grad(), casting:
            return arguments.give_to(module)


@dataclass(frozen=True)
class LiveModel:
    model: nn.Module
    calls: list[RecordedCall]
    notes: list[str]

    @property
    def device(self) -> torch.device:
        tensors = [*self.model.parameters(), *self.calls[0].arguments.tensors]
        return next((t.device for t in tensors if t.device.type != "cpu"), torch.device("cpu"))


def weights_bytes(model: nn.Module) -> int:
    return sum(each.numel() * each.element_size() for each in named_tensors(model).values())


def numbered(names: list[str]) -> list[str]:
    """Equal names are told apart: `a`, `a_2`, `a_3`."""
    found: list[str] = []
    for name in names:
        options = (f"{name}_{n}" if n > 1 else name for n in range(1, len(names) + 2))
        found.append(next(each for each in options if each not in found))
    return found


@dataclass
class _SizeClass:
    """The calls of one module whose dimensions all lie within a factor of two."""

    module: nn.Module
    by_size: dict[int, RecordedCall] = field(default_factory=dict)
    """The smallest and the largest."""
    count: int = 0

    def calls(self) -> Iterator[RecordedCall]:
        for number, size in enumerate(sorted(self.by_size)):
            yield replace(self.by_size[size], count=(self.count + number) // len(self.by_size))


class CallRecorder:
    """Sees each call of a module that comes from outside any module."""

    def __init__(self) -> None:
        self._classes: dict[Hashable, _SizeClass] = {}
        self._missed: dict[nn.Module, list[str]] = {}
        """For each module that was called, why each of its lost calls was not kept."""
        self._thread = threading.local()

    @contextlib.contextmanager
    def listening(self) -> Iterator[None]:
        original = nn.Module.__call__

        @functools.wraps(original)
        def call(module: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
            if torch.compiler.is_compiling() or getattr(self._thread, "is_inside", False):
                return original(module, *args, **kwargs)
            self._thread.is_inside = True
            try:
                take_back = self._note(uncompiled(module), CallArguments(args, kwargs))
                try:
                    return original(module, *args, **kwargs)
                except Exception:
                    # A script may catch it, as one does that seeks the largest batch.
                    if take_back:
                        take_back()
                    raise
            finally:
                self._thread.is_inside = False

        with mock.patch.object(nn.Module, "__call__", call):
            yield

    def _note(self, module: nn.Module, arguments: CallArguments) -> Callable[[], None] | None:
        """Returns what takes the call back, if it was counted."""
        missed = self._missed.setdefault(module, [])
        if torch._C._get_tracing_state() or torch._C._are_functorch_transforms_active():
            missed.append("they were made under torch.jit.trace or torch.func")
            return None
        casting = filter(torch.is_autocast_enabled, ("cuda", "cpu"))
        autocast = next(((each, torch.get_autocast_dtype(each)) for each in casting), None)
        leaves = input_leaves([arguments.args, arguments.kwargs])
        key = (module, autocast, *((path, _size_class(leaf)) for path, leaf in leaves.items()))
        found, size_bytes = self._classes.get(key) or _SizeClass(module), arguments.size_bytes
        is_new = not found.by_size or not min(found.by_size) <= size_bytes <= max(found.by_size)
        before = dict(found.by_size)
        if is_new:
            try:
                self._keep(found, size_bytes, RecordedCall(arguments, autocast))
            except (TypeError, RuntimeError, copy.Error) as error:
                found.by_size = before
                missed.append(f"their arguments cannot be copied ({error})")
                return None
        if not found.by_size:
            missed.append("calls of too many other sizes came first")
            return None
        found.count += 1
        self._classes[key] = found

        def take_back() -> None:
            found.count -= 1
            if is_new:
                found.by_size = before
            missed.append("they raised an error")

        return take_back

    def _keep(self, found: _SizeClass, size_bytes: int, call: RecordedCall) -> None:
        held = [n for c in self._classes.values() if c.module is found.module for n in c.by_size]
        if len(found.by_size) == 2:
            del found.by_size[(max if size_bytes > max(found.by_size) else min)(found.by_size)]
        elif held:
            room_bytes = max(weights_bytes(found.module) // 2, _LEAST_ROOM_BYTES)
            if len(held) >= _MOST_CALLS or sum(held) - max(held) + size_bytes > room_bytes:
                return
        found.by_size[size_bytes] = replace(call, arguments=call.arguments.copied())

    def live_model(self, wanted: nn.Module | str | None = None) -> LiveModel:
        """`wanted` is the model or its class's name. By default it is the one with most weights."""
        models = [wanted] if isinstance(wanted, nn.Module) else _owners(list(self._missed))
        names = [type(each).__name__ for each in models]
        if not models:
            raise usage_error("The script called no torch.nn.Module: have it run its model once.")
        fitting = [m for m in models if not isinstance(wanted, str) or type(m).__name__ == wanted]
        if not fitting:
            raise usage_error(f"No {wanted} was called. The models are {', '.join(names)}.")
        model = max(fitting, key=weights_bytes)
        paths = {module: path for path, module in model.named_modules()}
        calls = [
            replace(call, path=paths[each.module])
            for each in self._classes.values()
            if each.module in paths
            for call in each.calls()
        ]
        missed = [why for module in paths for why in self._missed.get(module, ())]
        notes = [f"{missed.count(why)} calls are left out: {why}." for why in dict.fromkeys(missed)]
        if not calls:
            raise usage_error(" ".join([f"No call of {type(model).__name__} was seen.", *notes]))
        if others := {type(m).__name__ for m in models if m is not model and weights_bytes(m)}:
            notes.append(f"The script also runs {', '.join(sorted(others))}: --model chooses.")
        if all(each.path for each in calls):
            notes.append(
                f"{type(model).__name__} itself is never called, as model(x) would, but only its "
                "parts. Whatever runs between those calls is neither timed nor ranked."
            )
        labels = numbered([each.arguments.label for each in calls])
        calls = [replace(call, name=name) for call, name in zip(calls, labels, strict=True)]
        return LiveModel(model, calls, notes)


def uncompiled(module: nn.Module) -> nn.Module:
    """What `torch.compile` has wrapped."""
    # What TorchScript keeps its submodules in has no `get`.
    inner = dict(module._modules.items()).get("_orig_mod")
    return module if inner is None else inner


def drop_compiled_calls(model: nn.Module) -> None:
    """Undoes each `module.compile()`. `ModelState` can put them back."""
    for module in model.modules():
        vars(module).pop("_compiled_call_impl", None)


def _size_class(leaf: object) -> object:
    if isinstance(leaf, Tensor):
        return leaf.dtype, tuple(size.bit_length() for size in leaf.shape)
    return leaf if isinstance(leaf, bool) else type(leaf)


def _owners(called: list[nn.Module]) -> list[nn.Module]:
    """A method such as `generate` may call the parts of a model, and never the model itself."""
    if len(called) < 2:
        return called
    # `isinstance` would run the code of any proxy object in the process.
    everything = [each for each in gc.get_objects() if issubclass(type(each), nn.Module)]
    members = {m: set(m.modules()) for m in everything if "_modules" in vars(m)}
    held = {module: inside.intersection(called) for module, inside in members.items()}
    ranked = sorted(held, key=lambda module: (-len(held[module]), len(members[module])))
    # A traced module is none of those that were searched.
    owners = (next((m for m in ranked if each in held[m]), each) for each in called)
    return list(dict.fromkeys(owners))

"""Building a model so that it has the reference's weights from the start.

Values go in while `__init__` runs, as each tensor is registered or initialised. So what a
candidate copies, folds or transposes there is made from the right ones.
"""

import contextlib
import dataclasses
import functools
import pickle
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any
from unittest import mock

import torch
from torch.nn.modules import module as hooks
from torch.nn.modules.batchnorm import _NormBase

from kettle.judge.dtypes import same_bits
from kettle.judge.matching import Entry, Match, match, squeezed
from kettle.judge.messages import Instance, Strategy
from kettle.judge.weights import WeightSpec, entry_of, is_plain, make_ready, named_tensors
from kettle.problems.seeding import seed_everything

_TRANSPOSED_NAME = re.compile(r"(_t|[a-z_]T|\bwt)$|transpose")
Factory = Callable[..., torch.nn.Module]


@dataclass(frozen=True)
class Built:
    model: torch.nn.Module
    parameters: dict[str, torch.Tensor]
    """By the reference's names."""
    report: Instance


def build_instance(
    factory: Factory, spec: WeightSpec, strategy: Strategy, device: torch.device
) -> Built:
    with _declared_shapes() as declared:
        model, registered = _construct(factory, spec, {})
    kept = named_tensors(model)
    places = {id(tensor): place for place, tensor in enumerate(registered)}
    kept_ids = {id(tensor) for tensor in kept.values()}
    tensors = [*kept.items(), *(("", t) for t in registered if id(t) not in kept_ids)]
    declared |= {squeezed(tensor.shape) for tensor in model.buffers()}
    entries = [_marked(entry_of(name, tensor), declared) for name, tensor in tensors]
    turned = _transposed(entries, spec.entries)
    if strategy is Strategy.TRANSPOSED:
        entries = [turned.get(index, entry) for index, entry in enumerate(entries)]
    usual, by_names = (match(spec.entries, entries, by_value) for by_value in (True, False))
    matches = by_names if strategy is Strategy.LIKE_NAMES else usual

    def value(index: int, name: str) -> torch.Tensor:
        is_turned = strategy is Strategy.TRANSPOSED and index in turned
        return spec.values[name].reshape(entries[index].shape).T if is_turned else spec.values[name]

    def is_due(index: int, name: str) -> bool:
        if name in spec.redrawn or name not in spec.values or strategy is Strategy.SEED_ONLY:
            return name in spec.redrawn
        may_hold = name not in spec.by_name_only or entries[index].name == name
        return may_hold and not _holds(tensors[index][1], value(index, name))

    due = {index: found.name for index, found in matches.items() if is_due(index, found.name)}
    late: set[str] = set()
    if due:
        early = {
            places[id(tensors[index][1])]: value(index, name)
            for index, name in due.items()
            if id(tensors[index][1]) in places
        }
        model, registered = _construct(factory, spec, early)
        kept = named_tensors(model)
        for index, name in due.items():
            own_name, first = tensors[index]
            tensor = kept[own_name] if own_name else registered[places[id(first)]]
            if not _holds(tensor, value(index, name)):
                late.add(name)
                if strategy is not Strategy.KEEP_EDITS:
                    tensor.copy_(_like(tensor, value(index, name)))

    make_ready(model, spec, device)
    if (loads := _has_loading_code(model)) and strategy is Strategy.COPY:
        # Code that is not written for a partial load may fail. The weights have arrived anyway.
        with contextlib.suppress(Exception):
            model.load_state_dict({n: v.clone() for n, v in spec.values.items()}, strict=False)
    own_names = {found.name: entries[index].name for index, found in matches.items()}
    possible = {
        Strategy.KEEP_EDITS: bool(late) or loads,
        Strategy.LIKE_NAMES: usual != by_names,
        Strategy.SEED_ONLY: bool(set(due.values()) - spec.redrawn),
        Strategy.TRANSPOSED: bool(turned),
    }
    has_spare = any(n not in matches and not each.is_literal for n, each in enumerate(entries))
    report = Instance(
        alternatives=[other for other, differs in possible.items() if differs],
        missing=[
            name for name in spec.values if name not in own_names and name not in spec.by_name_only
        ],
        redraw_arrived=_arrived(spec.redrawn, list(matches.values()), late, has_spare),
    )
    own = dict(model.named_parameters())
    return Built(model, {name: own[n] for name, n in own_names.items() if n in own}, report)


def _transposed(entries: list[Entry], reference: list[Entry]) -> dict[int, Entry]:
    """The matrices whose shape or name says that they hold a weight the other way round."""
    shapes, names = {entry.shape for entry in reference}, {entry.name for entry in reference}
    return {
        index: dataclasses.replace(entry, shape=entry.shape[::-1], sample=())
        for index, entry in enumerate(entries)
        if len(entry.shape) == 2
        and entry.shape[::-1] in shapes
        and entry.name
        and entry.name not in names
        and (entry.shape not in shapes or _TRANSPOSED_NAME.search(entry.name))
    }


def _has_loading_code(model: torch.nn.Module) -> bool:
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


def _holds(tensor: torch.Tensor, value: torch.Tensor) -> bool:
    return same_bits(tensor, _like(tensor, value))


def _marked(entry: Entry, declared: set[tuple[int, ...]]) -> Entry:
    is_literal = len(set(entry.sample)) == 1 and squeezed(entry.shape) not in declared
    return dataclasses.replace(entry, is_literal=is_literal and bool(entry.name))


@contextlib.contextmanager
def _declared_shapes() -> Iterator[set[tuple[int, ...]]]:
    """Of every Parameter that is made. `nn.Parameter(...).cuda()` is never registered."""
    shapes: set[tuple[int, ...]] = set()
    make = torch.nn.Parameter.__new__

    def noted(*args: Any, **kwargs: Any) -> Any:
        parameter = make(*args, **kwargs)
        shapes.add(squeezed(parameter.shape))
        return parameter

    with mock.patch.object(torch.nn.Parameter, "__new__", staticmethod(noted)):
        yield shapes


def _arrived(
    redrawn: frozenset[str], matches: list[Match], late: set[str], has_spare: bool
) -> bool:
    """A weight with no place is ignored, unless some other tensor could stand for it."""
    sure = {found.name: found.sure for found in matches}
    return all(sure.get(name, not has_spare) and name not in late for name in redrawn)


def _like(tensor: torch.Tensor, value: torch.Tensor) -> torch.Tensor:
    return value.reshape(tensor.shape).to(tensor.device, tensor.dtype)


def _construct(
    factory: Factory, spec: WeightSpec, values: dict[int, torch.Tensor]
) -> tuple[torch.nn.Module, list[torch.Tensor]]:
    """`values` go by the order of registration, which is what the second list gives."""
    registered: dict[int, torch.Tensor] = {}
    by_address: dict[int, torch.Tensor] = {}

    def fill(tensor: object) -> None:
        if isinstance(tensor, torch.Tensor) and is_plain(tensor):
            value = by_address.get(tensor.data_ptr())
            if value is not None and value.numel() == tensor.numel():
                tensor.data.copy_(_like(tensor, value))

    def on_register(_module: object, _name: str, tensor: torch.Tensor | None) -> None:
        if tensor is not None and is_plain(tensor) and id(tensor) not in registered:
            if len(registered) in values:
                by_address[tensor.data_ptr()] = values[len(registered)]
                fill(tensor)
            registered[id(tensor)] = tensor

    arguments = pickle.loads(spec.init_inputs)
    with (
        hooks.register_module_parameter_registration_hook(on_register),
        hooks.register_module_buffer_registration_hook(on_register),
        _after_initialisers(fill) if values else contextlib.nullcontext(),
    ):
        seed_everything(spec.seed)
        model = factory(*arguments)
    if not isinstance(model, torch.nn.Module):
        raise TypeError(f"ModelNew must be a torch.nn.Module, and is a {type(model).__name__}")
    return model, list(registered.values())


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

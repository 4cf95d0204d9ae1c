"""Building a candidate so that it has the reference's weights, wherever it keeps them."""

import contextlib
import dataclasses
import pickle
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple
from unittest import mock

import torch

from kettle.judge.dtypes import same_bits
from kettle.judge.matching import Entry, Match, match, squeezed
from kettle.judge.messages import Instance, Strategy
from kettle.judge.weights import WeightSpec, entry_of, make_ready, named_tensors
from kettle.problems.seeding import seed_everything
from kettle.runtime.constructing import construct, has_loading_code, shaped_like

_TRANSPOSED_NAME = re.compile(r"(_t|[a-z_]T|\bwt)$|transpose")
_LARGE_WEIGHT_BYTES = 16 << 20
Factory = Callable[..., torch.nn.Module]


class WeightSlot(NamedTuple):
    """Where a candidate takes one of the reference's tensors."""

    source: str
    name: str
    """Empty if the candidate does not keep it."""
    place: int | None
    """In the order of registration."""
    transposed: bool


@dataclass(frozen=True)
class Built:
    model: torch.nn.Module
    parameters: dict[str, torch.Tensor]
    """By the reference's names."""
    report: Instance
    slots: list[WeightSlot]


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

    def is_turned(index: int) -> bool:
        return strategy is Strategy.TRANSPOSED and index in turned

    def value(index: int, name: str) -> torch.Tensor:
        found = spec.values[name]
        return found.reshape(entries[index].shape).T if is_turned(index) else found

    def may_hold(index: int, name: str) -> bool:
        return name not in spec.by_name_only or entries[index].name == name

    def is_due(index: int, name: str) -> bool:
        if name in spec.redrawn or name not in spec.values or strategy is Strategy.SEED_ONLY:
            return name in spec.redrawn
        return may_hold(index, name) and not _holds(tensors[index][1], value(index, name))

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
                    tensor.copy_(shaped_like(tensor, value(index, name)))

    make_ready(model, spec, device)
    if (loads := has_loading_code(model)) and strategy is Strategy.COPY:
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
    slots = [
        WeightSlot(found.name, tensors[n][0], places.get(id(tensors[n][1])), is_turned(n))
        for n, found in matches.items()
        if found.name in spec.values and may_hold(n, found.name)
    ]
    return Built(model, {name: own[n] for name, n in own_names.items() if n in own}, report, slots)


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


def _holds(tensor: torch.Tensor, value: torch.Tensor) -> bool:
    # New memory on the host is slow to fill, and a launch on a shared GPU waits for its turn.
    compared = tensor.to(value.device) if tensor.nbytes > _LARGE_WEIGHT_BYTES else tensor
    return same_bits(compared, shaped_like(compared, value))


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


def _construct(
    factory: Factory, spec: WeightSpec, values: dict[int, torch.Tensor]
) -> tuple[torch.nn.Module, list[torch.Tensor]]:
    arguments = pickle.loads(spec.init_inputs)
    seed_everything(spec.seed)
    return construct(lambda: factory(*arguments), values)

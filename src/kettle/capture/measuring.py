"""Where a model's time goes, and the least time that each part needs."""

import statistics
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn

from kettle.capture.calls import CallArguments, LiveModel, RecordedCall
from kettle.capture.parts import Part, Place, watching
from kettle.judge.runner.work import count_work
from kettle.judge.watcher import EMPTY, OperatorWatcher
from kettle.judge.weights import named_tensors
from kettle.problems.loading import tensors_in
from kettle.record.profile import Work

_ROUNDS, _MOST_ROUNDS, _ENOUGH_S = 3, 15, 0.5


@dataclass(eq=False)
class Shape:
    """The calls of one part with inputs of one shape."""

    call: int
    """The first of the model's calls in which it comes."""
    place: Place
    size_bytes: int
    counts: Counter[int] = field(default_factory=Counter)
    """By the model's call."""
    count: int = 0
    time_us: float = 0
    """For all of them."""
    work: Work | None = None


@dataclass
class PartUse:
    shapes: dict[Hashable, Shape] = field(default_factory=dict)
    inside: set[Part] = field(default_factory=set)
    always_inside: set[Part] | None = None
    operators: int = 0
    """The most that one call runs, views aside."""

    @property
    def time_us(self) -> float:
        return sum(each.time_us for each in self.shapes.values())


def shape_key(arguments: CallArguments, call: int) -> Hashable:
    """An object such as a cache changes from layer to layer, so only the model's call counts."""

    def key(value: object) -> Hashable:
        if isinstance(value, Tensor):
            return value.dtype, value.shape, value.layout is torch.strided and value.stride()
        if isinstance(value, tuple):
            return tuple(map(key, value))
        return value if isinstance(value, int | float | str | None) else ("object", call)

    return key(arguments.args), *((name, key(v)) for name, v in sorted(arguments.kwargs.items()))


def example_place(part: Part) -> Place:
    """The second of equal layers: in the first, a kernel that ignores its number would be right."""
    return part.places[min(1, len(part.places) - 1)]


class OperatorLog(OperatorWatcher):
    def __init__(self) -> None:
        super().__init__()
        self.names: list[str] = []

    def watch(self, name: str, func: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        if not (func.is_view or name in EMPTY or name == "_unsafe_view"):
            self.names.append(name)
        return func(*args, **kwargs)


def survey_parts(live: LiveModel, parts: list[Part]) -> dict[Part, PartUse]:
    """The parts that compute on tensors, with their shapes and what calls them."""
    uses: defaultdict[Part, PartUse] = defaultdict(PartUse)
    stack: list[Part] = []
    log, number = OperatorLog(), 0

    def watch(part: Part, place: Place, arguments: CallArguments) -> Any:
        if part in stack:
            return arguments.give_to(place.original)
        key, before = shape_key(arguments, number), len(log.names)
        given = tensors_in([arguments.args, arguments.kwargs])
        stack.append(part)
        try:
            result = arguments.give_to(place.original)
        finally:
            stack.pop()
        results = tensors_in(result)
        # As an expert's is that gets no token. It would make no workload.
        is_empty = results and not any(each.numel() for each in results)
        if len(log.names) > before and not is_empty and (part.layers or (given and results)):
            use = uses[part]
            if key not in use.shapes:
                use.shapes[key] = Shape(number, place, arguments.size_bytes)
            shape = use.shapes[key]
            shape.counts[number] += 1
            if place is example_place(part) and shape.call == number:
                shape.place = place
            use.inside.update(stack)
            use.always_inside = set(stack) & (
                use.inside if use.always_inside is None else use.always_inside
            )
            use.operators = max(use.operators, len(log.names) - before)
        return result

    for number, call in enumerate(live.calls):  # noqa: B007
        run = call.prepare(live.model)
        with watching(parts, watch), log:
            run()
    return dict(uses)


class _Clock:
    """On a GPU it reads the stream, whose gaps count: the host may be what is slow."""

    def __init__(self, device: torch.device) -> None:
        self._is_cuda = device.type == "cuda"
        self._events: list[Any] = []
        self._used = 0

    def restart(self) -> None:
        self._used = 0
        self.wait()

    def wait(self) -> None:
        if self._is_cuda:
            torch.cuda.synchronize()

    def mark(self) -> Any:
        if not self._is_cuda:
            return time.perf_counter_ns()
        if self._used == len(self._events):
            self._events.append(torch.cuda.Event(enable_timing=True))
        event, self._used = self._events[self._used], self._used + 1
        event.record()
        return event

    def between_us(self, start: Any, end: Any) -> float:
        return float(start.elapsed_time(end) * 1e3 if self._is_cuda else (end - start) / 1e3)


def time_parts(live: LiveModel, uses: dict[Part, PartUse]) -> list[float]:
    """Returns the time of each call, taken unwatched, and shares it out among the parts."""
    clock, times_us = _Clock(live.device), []
    for number, call in enumerate(live.calls):
        plain = _rounds(live, call, [], clock)
        watched = _rounds(live, call, list(uses), clock)
        times_us.append(statistics.median(each[None] for each in plain))
        for part, use in uses.items():
            share = statistics.median(each[part] / each[None] for each in watched)
            total = sum(shape.counts[number] for shape in use.shapes.values())
            for shape in use.shapes.values():
                if count := shape.counts[number]:
                    shape.count += call.count * count
                    shape.time_us += call.count * times_us[-1] * share * count / total
    return times_us


Spent = defaultdict[Part | None, float]
"""In microseconds. None stands for the whole call."""


def _rounds(live: LiveModel, call: RecordedCall, parts: list[Part], clock: _Clock) -> list[Spent]:
    deadline = time.monotonic() + _ENOUGH_S
    found: list[Spent] = []
    while len(found) < _ROUNDS or (len(found) < _MOST_ROUNDS and time.monotonic() < deadline):
        found.append(_timed(live, call, parts, clock))
    return found


def _timed(live: LiveModel, call: RecordedCall, parts: list[Part], clock: _Clock) -> Spent:
    spans: list[tuple[Part | None, Any, Any]] = []
    running: set[Part] = set()

    def watch(part: Part, place: Place, arguments: CallArguments) -> Any:
        if part in running:
            return arguments.give_to(place.original)
        running.add(part)
        start = clock.mark()
        try:
            return arguments.give_to(place.original)
        finally:
            spans.append((part, start, clock.mark()))
            running.remove(part)

    run = call.prepare(live.model)
    with watching(parts, watch):
        clock.restart()
        start = clock.mark()
        run()
        spans.append((None, start, clock.mark()))
        clock.wait()
    spent: Spent = defaultdict(float)
    for part, start, end in spans:
        spent[part] += clock.between_us(start, end)
    return spent


def visit_shapes(
    live: LiveModel,
    wanted: dict[Part, dict[Hashable, Shape]],
    visit: Callable[[Part, Shape, CallArguments], None],
) -> None:
    """Runs the model, and has `visit` see the arguments of one call of each shape."""
    pending = {shape for shapes in wanted.values() for shape in shapes.values()}
    number, is_visiting = 0, False

    def watch(part: Part, place: Place, arguments: CallArguments) -> Any:
        nonlocal is_visiting
        shape = None if is_visiting else wanted[part].get(shape_key(arguments, number))
        if shape in pending and shape.place is place:
            pending.remove(shape)
            is_visiting = True
            try:
                visit(part, shape, arguments)
            finally:
                is_visiting = False
            if all(each.call != number for each in pending):
                raise _Visited
        return arguments.give_to(place.original)

    for number in sorted({shape.call for shape in pending}):
        try:
            with watching(wanted, watch):
                live.calls[number].prepare(live.model)()
        except _Visited:
            continue


class _Visited(BaseException):
    """The rest of the model's call is not needed."""


def count_parts_work(live: LiveModel, uses: dict[Part, PartUse]) -> None:
    def count(part: Part, shape: Shape, arguments: CallArguments) -> None:
        layer, own = part.layers.get(shape.place.name, nn.Module()), arguments.copied()
        sources = [*own.tensors, *named_tensors(layer).values()]
        shape.work = count_work(lambda: own.give_to(shape.place.original), sources)

    visit_shapes(live, {part: use.shapes for part, use in uses.items()}, count)

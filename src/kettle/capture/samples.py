"""One call of a part, saved as a workload: its inputs, the code that it runs, and its result."""

import contextlib
import inspect
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from types import CodeType, FrameType
from typing import Any

import torch
from safetensors.torch import save_file
from torch import Tensor, nn

from kettle.capture.calls import CallArguments
from kettle.capture.drawing import span_of
from kettle.capture.measuring import OperatorLog
from kettle.capture.source import Uncapturable
from kettle.judge.compare import TOLERANCES
from kettle.judge.dtypes import as_numbers, precision_name
from kettle.judge.referee.survey import distance
from kettle.judge.step import Leaves, leaves_of
from kettle.judge.watcher import address_of
from kettle.problems.loading import describe, tensors_in, tensors_of
from kettle.problems.nested import input_leaves, input_tensors, map_inputs
from kettle.runtime.constructing import is_plain
from kettle.runtime.functions import function_of

_KEPT_ELEMENTS = 1 << 14


@dataclass(frozen=True)
class Outcome:
    """Enough of a call's result to tell whether another call computed the same."""

    values: Leaves
    shapes: list[str]
    operators: list[str]

    def matches(self, other: "Outcome") -> bool:
        names = {precision_name(each.dtype) for each in tensors_of(self.values).values()}
        limit = max(TOLERANCES[name or "fp32"] for name in names | {None})
        return self.shapes == other.shapes and distance(other.values, self.values) <= limit

    @property
    def is_finite(self) -> bool:
        return not any(as_numbers(each).isnan().any() for each in tensors_of(self.values).values())


def outcome_of(
    function: Callable[..., Any], arguments: CallArguments, log: OperatorLog | None = None
) -> Outcome:
    log = log or OperatorLog()
    with torch.no_grad(), log:
        result = arguments.give_to(function)
    leaves = leaves_of(result, torch.device("cpu"))
    shapes = []
    for path, each in tensors_of(leaves).items():
        shapes.append(f"{path} {each.dtype} {each.shape}")
        # The step is odd, so that it does not keep to one column.
        leaves[path] = each.reshape(-1)[:: each.numel() // _KEPT_ELEMENTS | 1].clone()
    return Outcome(leaves, shapes, log.names)


@dataclass(frozen=True)
class Sample:
    inputs: dict[str, Any] | list[Any]
    """By the names of the parameters, if they all have one. The tensors are on the meta device."""
    keys: dict[int, str]
    """For the `id` of each tensor, its name in the file."""
    unread: frozenset[str]
    file: str
    outcome: Outcome
    ran: dict[CodeType, str | None]
    """The Python code of the call. Code that was given a tensor has the name of its module."""
    description: str


def take_sample(
    function: Callable[..., Any], path: str, arguments: CallArguments, folder: Path, file: str
) -> Sample:
    """`path` is the layer's. The arguments stay as they are."""
    leaves = input_leaves([arguments.args, arguments.kwargs]).values()
    if any(isinstance(each, nn.Module) for each in (*arguments.args, *arguments.kwargs.values())):
        raise Uncapturable("one of its arguments is a module")
    if not all(is_plain(each) for each in leaves if isinstance(each, Tensor)):
        raise Uncapturable("one of its inputs is a sparse tensor")
    whole = outcome_of(function, arguments.copied())
    for number in reversed(re.findall(r"(?:^|\.)(\d+)(?=\.|$)", path)):
        cut = _cut_to_layer(arguments, int(number))
        with contextlib.suppress(Exception):
            if cut and whole.matches(outcome_of(function, cut.copied())):
                arguments = cut
                break
    own, log = arguments.copied(), _ReadLog()
    given = input_tensors([_by_name(function, own)])
    with _running_code() as ran:
        outcome = outcome_of(function, own, log)
    if not outcome.matches(whole):
        raise Uncapturable("two calls on the same inputs differ; call the model's eval() first")
    inputs = _by_name(function, arguments)
    tensors = {_key(path): each for path, each in input_tensors([inputs]).items()}
    save_tensors({key: span_of(each.detach()) for key, each in tensors.items()}, folder / file)
    [outline] = map_inputs(_without_values, [inputs])
    return Sample(
        outline,
        {id(each): _key(path) for path, each in input_tensors([outline]).items()},
        frozenset(_key(path) for path, each in given.items() if address_of(each) not in log.read),
        file,
        outcome,
        ran,
        ", ".join(f"{key}: {describe(each)}" for key, each in tensors.items()),
    )


def save_tensors(tensors: dict[str, Tensor], path: Path) -> None:
    """safetensors refuses tensors that share memory."""
    apart, seen = {}, set()
    for name, tensor in tensors.items():
        is_shared = address_of(tensor) in seen
        seen.add(address_of(tensor))
        apart[name] = (tensor.detach().clone() if is_shared else tensor.detach()).contiguous()
    path.parent.mkdir(exist_ok=True)
    save_file(apart, path)
    # It makes the file private, whatever the umask says.
    path.chmod(path.parent.stat().st_mode & 0o666)


def _without_values(tensor: Tensor) -> Tensor:
    return tensor.new_empty_strided(tensor.shape, tensor.stride(), device="meta")


def _key(path: str) -> str:
    """`input 0['cache'].keys` gives `cache.keys`."""
    return re.sub(r"^input 0\['?(\w+)'?\]", r"\1", path)


def _by_name(function: Callable[..., Any], arguments: CallArguments) -> dict[str, Any] | list[Any]:
    if isinstance(function, nn.Module):
        function = function_of(function) or function
    parameters = list(inspect.signature(function).parameters.values())[: len(arguments.args)]
    names = [each.name for each in parameters if each.kind is each.POSITIONAL_OR_KEYWORD]
    if len(names) == len(arguments.args):
        return dict(zip(names, arguments.args, strict=True)) | arguments.kwargs
    if arguments.kwargs:
        raise Uncapturable("it is called with both *args and keyword arguments")
    return list(arguments.args)


def _cut_to_layer(arguments: CallArguments, number: int) -> CallArguments | None:
    """A cache has a list with an entry for each layer, and a layer needs only its own."""
    cut = arguments.copied(share_tensors=True)
    lists = [each for each in _lists_in([*cut.args, *cut.kwargs.values()]) if len(each) > number]
    for entries in lists:
        entries[:] = [*[None] * number, entries[number]]
    return cut if lists else None


def _lists_in(values: Sequence[object], depth: int = 3) -> Iterator[list[Any]]:
    for value in values:
        if isinstance(value, list):
            if not all(isinstance(each, int | float | str) for each in value):
                yield value
        elif depth and not isinstance(value, Tensor) and not callable(value):
            yield from _lists_in(list(getattr(value, "__dict__", {}).values()), depth - 1)


class _ReadLog(OperatorLog):
    def __init__(self) -> None:
        super().__init__()
        self.read: set[int] = set()

    def watch(self, name: str, func: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        if not (func.is_view or name.endswith("_like") or name.startswith("new_")):
            self.read.update(map(address_of, tensors_in([args, kwargs])))
        return super().watch(name, func, args, kwargs)


@contextlib.contextmanager
def _running_code() -> Iterator[dict[CodeType, str | None]]:
    ran: dict[CodeType, str | None] = {}

    def note(frame: FrameType, event: str, _argument: object) -> None:
        if event == "call" and frame.f_code not in ran:
            has_tensor = any(isinstance(each, Tensor) for each in frame.f_locals.values())
            ran[frame.f_code] = frame.f_globals.get("__name__") if has_tensor else None

    before = sys.getprofile()
    sys.setprofile(note)
    try:
        yield ran
    finally:
        sys.setprofile(before)

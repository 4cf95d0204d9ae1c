"""Whether a model's outputs are still those of the original, but for rounding."""

import math
import re
import sys
from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map

from kettle.capture.calls import CallArguments, LiveModel, RecordedCall
from kettle.capture.live import cause
from kettle.capture.state import ModelState
from kettle.judge.compare import TOLERANCES
from kettle.judge.dtypes import is_wide_float, precision_name
from kettle.judge.watcher import OperatorWatcher
from kettle.problems.nested import input_leaves, map_inputs
from kettle.record.optimized import Agreement
from kettle.runtime.checks import relative_error

# Two results that are equally exact lie 1.4 times as far apart as each does from the truth.
_ROUNDINGS, _MOST_ERROR = 3, 0.2
_WIDER = {torch.bfloat16: torch.float32, torch.float16: torch.float32, torch.float32: torch.float64}
# Not the tag `nondeterministic_seeded`: attention has it too, and must be widened.
_RANDOM = re.compile("rand|normal$|uniform|bernoulli|dropout|multinomial|exponential|poisson")
# Masks fill in -1e4 or less, which bf16 rounds to -9984.
_LEAST_FILL, _FILL_GAP = 9e3, 10
Outputs = dict[str, Tensor]


class OutputsDiffer(Exception):
    """In more than their values. The message is a clause."""


def outputs_of(module: nn.Module, call: RecordedCall) -> Outputs:
    """The result, and the arguments afterwards, since a call may fill a cache. On the host."""
    arguments = call.arguments.copied()
    torch.manual_seed(0)
    result = call.run(module, arguments)
    return _tensors_of(result, arguments)


def _tensors_of(result: object, arguments: CallArguments) -> Outputs:
    found = {}
    named = {"result": result, "args": arguments.args, **arguments.kwargs}
    for path, leaf in input_leaves([named]).items():
        if isinstance(leaf, np.ndarray) and leaf.dtype.kind in "biufc":
            found[path] = torch.from_numpy(leaf.copy())
        elif isinstance(leaf, Tensor) and leaf.layout is torch.jagged:
            found[path] = leaf.values()
        elif isinstance(leaf, Tensor) and leaf.layout is not torch.strided:
            sparse = leaf.to_sparse_coo().coalesce()
            found[path], found[f"{path}.indices()"] = sparse.values(), sparse.indices()
        elif isinstance(leaf, Tensor):
            found[path] = leaf
    return {re.sub(r"^input 0\['(\w+)'\]", r"\1", path): t.cpu() for path, t in found.items()}


def _fill_of(output: Tensor) -> Tensor | None:
    """Where it has values such as a mask's -1e9, beside which no error in the others would show."""
    if not (is_wide_float(output) and output.numel()):
        return None
    if all(abs(each) < _LEAST_FILL for each in output.aminmax()):
        return None
    sizes = output.abs().nan_to_num(math.inf)
    is_fill = sizes >= _LEAST_FILL
    least = sizes.masked_fill(~is_fill, math.inf).min()
    return is_fill if 0 < sizes.masked_fill(is_fill, 0).max() < least / _FILL_GAP else None


class OriginalOutputs:
    def __init__(self, live: LiveModel) -> None:
        self._live, self._state = live, ModelState(live.model)
        self.note: str | None = None
        self.is_random = False
        self._expected = {
            call.name: self.anew(live.model.get_submodule(call.path), call) for call in live.calls
        }
        self._fills = {
            name: {path: _fill_of(each) for path, each in outputs.items()}
            for name, outputs in self._expected.items()
        }
        self._rounding = self._measure_rounding()

    def has_output(self, call: RecordedCall) -> bool:
        """An argument that the call leaves as it was says nothing of what the model computed."""
        given = _tensors_of(None, call.arguments)
        return any(
            path not in given
            or each.shape != given[path].shape
            or self._distance(each, given[path])
            for path, each in self._expected[call.name].items()
        )

    def anew(self, module: nn.Module, call: RecordedCall) -> Outputs:
        """A model may keep state, so each call begins with what the script left."""
        self._state.restore()
        try:
            return outputs_of(module, call)
        finally:
            self._state.restore()

    def compare(self, call: RecordedCall, got: Outputs) -> list[Agreement]:
        """For each output. Raises OutputsDiffer."""
        expected, found = self._expected[call.name], []
        if odd := sorted(got.keys() ^ expected.keys()):
            raise OutputsDiffer(f"{odd[0]} is {'new' if odd[0] in got else 'missing'}")
        for path, theirs in expected.items():
            ours = got[path]
            if (ours.shape, ours.dtype) != (theirs.shape, theirs.dtype):
                raise OutputsDiffer(f"{path} becomes {ours.dtype} {list(ours.shape)}")
            dtype = call.autocast[1] if call.autocast else theirs.dtype
            tolerance = TOLERANCES[precision_name(dtype) or "fp32"]
            for name, error in self._errors(call, path, ours, theirs):
                limit = max(tolerance, min(_ROUNDINGS * self._rounding[name], _MOST_ERROR))
                output = f"{name} of the call {call.name}"
                found.append(Agreement(output=output, error=error, limit=limit))
        return found

    def _errors(
        self, call: RecordedCall, path: str, got: Tensor, expected: Tensor
    ) -> Iterator[tuple[str, float]]:
        yield path, self._distance(got, expected)
        if (fill := self._fills[call.name][path]) is not None:
            unmasked = (each.masked_fill(fill, 0) for each in (got, expected))
            yield f"unmasked {path}", self._distance(*unmasked)

    def _measure_rounding(self) -> defaultdict[str, float]:
        """How far each output lies from that of the same model in a higher precision."""
        found: defaultdict[str, float] = defaultdict(float)
        model = self._live.model
        floats = [each.dtype for each in model.parameters() if each.dtype in _WIDER]
        narrow = min(floats, key=lambda dtype: dtype.itemsize, default=torch.float32)
        for call in self._live.calls:
            precise = _HigherPrecision(narrow, draws := _RandomDraws())
            given = [call.arguments.args, call.arguments.kwargs]
            arguments = CallArguments(*map_inputs(precise.widened, given))
            try:
                module = model.get_submodule(call.path)
                with draws:
                    self.anew(module, call)
                self.is_random |= bool(draws.results)
                with precise:
                    exact = self.anew(module, replace(call, arguments=arguments, autocast=None))
                for path, ours in self._expected[call.name].items():
                    for name, error in self._errors(call, path, ours, exact[path]):
                        found[name] = max(found[name], error)
            except Exception as failure:
                self.note = (
                    f"The model fails in a higher precision ({cause(failure)}), so its own "
                    "rounding is not known, and only the plain tolerance is allowed."
                )
        return found

    def _distance(self, got: Tensor, expected: Tensor) -> float:
        """For integers, such as tokens, it is the share of those that differ."""
        got, expected = got.to(self._live.device), expected.to(self._live.device)
        if expected.is_floating_point() or expected.is_complex():
            return min(relative_error(got, expected), sys.float_info.max)
        return int((got != expected).sum()) / max(expected.numel(), 1)


class _RandomDraws(OperatorWatcher):
    """One seed gives other numbers in another precision, and they would pass for rounding."""

    def __init__(self) -> None:
        super().__init__()
        self.results: deque[Any] = deque()

    def watch(self, name: str, func: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        result = func(*args, **kwargs)
        if _RANDOM.search(name):
            self.results.append(map_inputs(torch.clone, [result])[0])
        return result


class _HigherPrecision(OperatorWatcher):
    """Each operator widens what it reads, so no second copy of the weights is needed."""

    def __init__(self, narrow: torch.dtype, draws: _RandomDraws) -> None:
        super().__init__()
        self._narrow, self._wide, self._draws = narrow, _WIDER[narrow], draws

    def widened(self, value: Any) -> Any:
        if isinstance(value, Tensor) and value.dtype is self._narrow:
            return value.to(self._wide)
        return self._wide if value is self._narrow else value

    def watch(self, name: str, func: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        if _RANDOM.search(name):
            drawn = tree_map(self.widened, self._draws.results.popleft())
            return kwargs.get("out", args[0]).copy_(drawn) if func._schema.is_mutable else drawn
        # What is written to a copy would be lost.
        if not (func.is_view or func._schema.is_mutable):
            args, kwargs = tree_map(self.widened, (args, kwargs))
        return func(*args, **kwargs)

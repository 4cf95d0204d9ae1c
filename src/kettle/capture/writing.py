"""Writing one part's problem, and proving that it computes what the model's own part does."""

import contextlib
import sys
import types
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from kettle.capture import drawing
from kettle.capture.calls import CallArguments, LiveModel, numbered
from kettle.capture.live import cause
from kettle.capture.measuring import PartUse, Shape, example_place, visit_shapes
from kettle.capture.parts import Part, Place, replaced
from kettle.capture.problem_text import DRAWING_MODULE, problem_text, weights_of
from kettle.capture.samples import Outcome, Sample, outcome_of, save_tensors, take_sample
from kettle.capture.source import Uncapturable
from kettle.judge.dtypes import precision_name
from kettle.problems.nested import input_tensors
from kettle.record.capture import TimedCall
from kettle.record.verdict import Precision

DATA = "data"
_MOST_WORKLOADS = 8


def write_problem(
    live: LiveModel, part: Part, use: PartUse, name: str, folder: Path
) -> tuple[Place, Precision, list[TimedCall]]:
    """Returns the layer whose weights it has, its precision and its workloads."""
    try:
        return _write(live, part, use, name, folder)
    except Exception as error:
        for file in (folder / DATA).glob(f"{name}.*"):
            file.unlink()
        if isinstance(error, OSError | Uncapturable):
            raise
        raise Uncapturable(f"recording it failed with {cause(error)}") from error


def _write(
    live: LiveModel, part: Part, use: PartUse, name: str, folder: Path
) -> tuple[Place, Precision, list[TimedCall]]:
    is_called = any(shape.place is example_place(part) for shape in use.shapes.values())
    place = example_place(part) if is_called else next(iter(use.shapes.values())).place
    shapes, taken, labels = _chosen(use), {}, {}

    def sample(_part: Part, shape: Shape, arguments: CallArguments) -> None:
        file = f"{DATA}/{name}.{shapes.index(shape)}.safetensors"
        taken[shape] = take_sample(place.original, place.name, arguments, folder, file)
        labels[shape] = arguments.label

    visit_shapes(live, {part: {k: s for k, s in use.shapes.items() if s in shapes}}, sample)
    if not (shapes := [each for each in shapes if each in taken]):
        raise Uncapturable("its calls differ from one run of the model to the next")
    named = dict(zip(numbered([labels[each] for each in shapes]), shapes, strict=True))
    samples = {label: taken[shape] for label, shape in named.items()}
    layer = part.layers.get(place.name)
    weights = {} if layer is None else weights_of(layer)
    weights_file = f"{DATA}/{name}.weights.safetensors" if weights else None
    path = folder / f"{name}.py"
    try:
        text = problem_text(part, place, samples, weights_file, bare=True)
        _prove(text, path, weights, samples, live.device)
    except Uncapturable:
        text = problem_text(part, place, samples, weights_file, bare=False)
        _prove(text, path, weights, samples, live.device)
    if weights_file:
        save_tensors(weights, folder / weights_file)
    path.write_text(text, encoding="utf-8")
    inputs = input_tensors([each.inputs for each in samples.values()]).values()
    workloads = [
        TimedCall(
            name=label,
            inputs=taken[shape].description,
            count=shape.count,
            time_us=shape.time_us / shape.count,
        )
        for label, shape in named.items()
    ]
    return place, _precision([*weights.values(), *inputs]), workloads


def _chosen(use: PartUse) -> list[Shape]:
    """The smallest, the largest, and those with the most time, which comes first."""
    by_time = sorted(use.shapes.values(), key=lambda shape: -shape.time_us)
    ends = [pick(by_time, key=lambda shape: shape.size_bytes) for pick in (min, max)]
    kept = list(dict.fromkeys([*ends, *by_time]))[:_MOST_WORKLOADS]
    return [each for each in by_time if each in kept]


def _precision(tensors: list[Tensor]) -> Precision:
    """The judge converts float32 to its precision, so a mixture of types is judged at fp32."""
    names = {precision_name(each.dtype) for each in tensors if each.is_floating_point()}
    return "bf16" if names == {"bf16"} else "fp16" if names == {"fp16"} else "fp32"


def _prove(
    text: str,
    path: Path,
    weights: Mapping[str, Tensor],
    samples: Mapping[str, Sample],
    device: torch.device,
) -> None:
    try:
        with _imported(text, path) as problem:
            model = _with_weights(problem.Model, weights)

            def outcome(number: int, vary: bool) -> Outcome:
                with device:
                    inputs = problem.get_inputs(number, vary)
                if isinstance(inputs, dict):
                    return outcome_of(model, CallArguments((), inputs))
                return outcome_of(model, CallArguments(tuple(inputs), {}))

            for number, sample in enumerate(samples.values()):
                _compare(sample.outcome, outcome(number, False), outcome(number, True))
    except Uncapturable:
        raise
    except Exception as error:
        raise Uncapturable(f"apart from the model it fails with {cause(error)}") from error


def _compare(real: Outcome, again: Outcome, varied: Outcome) -> None:
    if not real.shapes:
        raise Uncapturable("it returns no tensor")
    if not (real.is_finite and varied.is_finite):
        raise Uncapturable("it gives NaN" + " on other values" * real.is_finite)
    if real.operators != again.operators or not real.matches(again):
        raise Uncapturable(
            "apart from the model it computes something else, as where a hook, autocast or "
            "global state has a part in it"
        )
    if real.matches(varied):
        raise Uncapturable("its result hardly depends on its inputs, so a constant would pass")


def _with_weights(kind: type[nn.Module], weights: Mapping[str, Tensor]) -> nn.Module:
    """It shares the live layer's memory."""
    with torch.device("meta"):
        model = kind()
    for name, tensor in weights.items():
        path, _, last = name.rpartition(".")
        setattr(model.get_submodule(path), last, tensor)
    return model


@contextlib.contextmanager
def _imported(text: str, path: Path) -> Iterator[Any]:
    problem = types.ModuleType("kettle_captured_problem")
    problem.__file__ = str(path)
    with (
        replaced(sys.modules, problem.__name__, problem),
        replaced(sys.modules, DRAWING_MODULE, drawing),
    ):
        exec(compile(text, "<captured problem>", "exec", dont_inherit=True), vars(problem))
        yield problem

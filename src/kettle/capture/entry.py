"""`kettle.capture_model`."""

import os
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import torch
from torch import Tensor, nn

from kettle.capture.calls import CallRecorder, uncompiled
from kettle.capture.folder import DEFAULT_TOP, drafting
from kettle.capture.live import cause, save_model
from kettle.capture.ranking import capture_live
from kettle.record.capture import Capture
from kettle.record.errors import usage_error

Inputs = Tensor | Sequence[object] | Mapping[str, object] | Callable[[], object]


def capture_model(
    model: nn.Module, inputs: Inputs, out: str | os.PathLike[str], *, top: int = DEFAULT_TOP
) -> Capture:
    """Write problems for the parts of `model` in which the most time can be won.

    `inputs` is a tensor, a tuple of arguments or a dict of keyword arguments. It may also be a
    function that runs the model, such as `lambda: model.generate(...)`.
    """
    if not isinstance(model, nn.Module):
        raise usage_error(f"The model must be a torch.nn.Module, and is a {type(model).__name__}.")
    if top < 1:
        raise usage_error(f"top is {top}, and must be at least 1.")
    with drafting(Path(out).expanduser()) as draft:
        recorder = CallRecorder()
        with recorder.listening(), torch.no_grad():
            _run(model, inputs)
        live = recorder.live_model(uncompiled(model))
        capture = capture_live(live, draft, top, None, lambda _: None)
        try:
            save_model(live, draft)
        except Exception as error:
            note = (
                f"`kettle optimize` needs a script, as the model cannot be saved: {cause(error)}."
            )
            capture = capture.model_copy(update={"notes": [*capture.notes, note]})
        capture = capture.model_copy(update={"import_path": tuple(map(os.path.abspath, sys.path))})
        capture.write(draft)
    return capture


def _run(model: nn.Module, inputs: Inputs) -> None:
    if isinstance(inputs, Mapping):
        model(**inputs)
    elif isinstance(inputs, tuple | list):
        model(*inputs)
    elif callable(inputs):
        inputs()
    else:
        model(inputs)

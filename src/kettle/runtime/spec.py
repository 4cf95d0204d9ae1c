"""`kernel.json`: what a package knows about one of its kernels."""

import json
import re
from pathlib import Path
from typing import Any, NamedTuple

from .calls import CallForm, OutputSpec, Region

SPEC_FILE = "kernel.json"
LAYER_INDEX = "layer_idx"
"""It names a layer's entry in a cache, so each candidate is told that of its own layer."""
POSITION = re.compile(r"(layer|block)_?(idx|id|index|num|number)$|^(idx|index)$")
"""The attributes in which equal layers may differ."""

Spans = tuple[tuple[int, int | None], ...]
"""Ranges of the number of elements in a call's largest tensor. None is no end."""
EVERYWHERE: Spans = ((0, None),)


class KernelSpec(NamedTuple):
    name: str
    target: str
    dtype: str
    """What the candidate's float weights are converted to."""
    tolerance: float
    interpreted: bool
    """Whether it is Triton that was judged in the interpreter."""

    class_name: str | None
    """Of the modules that it replaces. None is any."""
    functions: tuple[str, ...]
    """For a plain function, the globals that hold it, as `module:name`."""
    parts: tuple[tuple[int, str, str], ...]
    """The submodules: the index of the parent, where 0 is the module, a name and a class."""
    attributes: tuple[tuple[int, str, Any], ...]
    """The plain settings, which each call checks: the index of the part, a name and a value."""
    weights: tuple[tuple[int, str, str, tuple[int, ...], str], ...]
    """The index of the part, a name, the dtype, the shape and the device's type."""
    weight_names: tuple[str, ...]
    layer_part: int | None
    """The part that has the layer's index."""
    training: bool
    modes: tuple[bool, ...]
    """Whether each part must be in training mode. It is empty if that changes nothing."""

    slots: tuple[tuple[int, str, int | None, bool], ...]
    """Where the candidate takes a weight: its index, a name, a place, and whether transposed."""
    keeps_edits: bool
    gradients: bool
    """It then also holds nothing that goes stale when a weight changes in place."""
    any_stream: bool

    parameters: tuple[str, ...]
    defaults: tuple[tuple[str, Any], ...]
    forms: tuple[CallForm, ...]
    eager: Spans
    compiled: Spans
    """Where it is worth using, without and with `torch.compile`."""

    sizes_drawn: tuple[tuple[str, Any], ...]
    """What `popcorn_pri` answered while the problem built its model."""
    builds: tuple[Any, ...]


def read_spec(folder: Path) -> KernelSpec:
    fields = json.loads((folder / SPEC_FILE).read_text(encoding="utf-8"))
    spec = KernelSpec(**{name: _frozen(value) for name, value in fields.items()})
    forms = [CallForm(*each) for each in spec.forms]
    return spec._replace(forms=tuple(map(_typed, forms)))


def write_spec(path: Path, spec: KernelSpec) -> None:
    lines = [f"{json.dumps(name)}: {json.dumps(value)}" for name, value in spec._asdict().items()]
    path.write_text("{\n" + ",\n".join(lines) + "\n}\n", encoding="utf-8")


def _typed(form: CallForm) -> CallForm:
    return form._replace(
        regions=tuple(Region(*each) for each in form.regions),
        outputs=tuple(OutputSpec(*each) for each in form.outputs),
    )


def _frozen(value: Any) -> Any:
    return tuple(map(_frozen, value)) if isinstance(value, list) else value

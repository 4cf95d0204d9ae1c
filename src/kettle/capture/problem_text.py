"""The text of a captured problem."""

import inspect
import re
import textwrap
from collections.abc import Mapping
from types import CodeType
from typing import Any

import torch
from torch import Tensor, nn

from kettle.capture.parts import Part, Place, settings_of
from kettle.capture.samples import Sample
from kettle.capture.source import (
    RESTORED,
    SourceWriter,
    Uncapturable,
    bracketed,
    call_text,
    quoted,
)
from kettle.runtime.functions import is_general

DRAWING_MODULE = "_captured"
_MOST_QUOTED_LINES = 400


def problem_text(
    part: Part, place: Place, samples: Mapping[str, Sample], weights_file: str | None, bare: bool
) -> str:
    ran = {code: home for each in samples.values() for code, home in each.ran.items()}
    writer, layer = SourceWriter(ran, bare), part.layers.get(place.name)
    model = _function_model(writer, part, place) if layer is None else _layer_model(writer, layer)
    inputs = _get_inputs(writer, samples)
    workloads = (f'{quoted(name)}: {{"call": {n}}}' for n, name in enumerate(samples))
    settings = [f"WORKLOADS = {bracketed('{', workloads, '}')}"]
    settings += [f"WEIGHTS_FILE = {quoted(weights_file)}"] if weights_file else []
    settings += [] if layer is not None and layer.training else ["TRAINING = False"]
    body = [*writer.definitions, model, "\n".join(settings), inputs]
    imports = sorted(writer.imports, key=lambda line: (line.startswith("from"), line))
    sections = [
        f"{_heading(part, place)}\n\nfrom __future__ import annotations\n\n" + "\n".join(imports),
        _quotations({code: home for code, home in ran.items() if code not in writer.copied}),
        RESTORED if any("restored(" in each for each in body) else "",
        *body,
    ]
    return "\n\n\n".join(filter(None, sections)) + "\n"


def _heading(part: Part, place: Place) -> str:
    text = f"{part.name} of {part.definition.__module__}, captured from a running model."
    if part.layers:
        text += f"\n\nIt has the weights of {place.name or 'the whole model'}"
        text += f", and stands for {len(part.layers)} equal layers." if part.places[1:] else "."
    text += "\nModelNew must take the same arguments, under the same names.\n"
    return '"""' + re.sub(r'["\\]', r"\\\g<0>", text) + '"""'


def _function_model(writer: SourceWriter, part: Part, place: Place) -> str:
    writer.copies_from(part.definition.__module__)
    name = writer.reference(place.original)
    parameters, passed = [], []
    for each in inspect.signature(part.definition).parameters.values():
        bare = each.replace(annotation=each.empty, default=each.empty)
        passed.append(f"{bare}={bare}" if each.kind is each.KEYWORD_ONLY else str(bare))
        if each.default is not each.empty:
            bare = bare.replace(default=_Verbatim(writer.expression(each.default)))
        parameters.append(bare)
    signature = str(inspect.Signature(parameters)).replace("(", "(self, ", 1)
    body = textwrap.indent(f"return {call_text(name, passed, {})}", " " * 8)
    return f"class Model(torch.nn.Module):\n    def forward{signature}:\n{body}"


class _Verbatim(str):
    def __repr__(self) -> str:
        return str(self)


def _layer_model(writer: SourceWriter, layer: nn.Module) -> str:
    def shared(name: str, text: str) -> str:
        """Several submodules may hold one config."""
        return writer.constant(name.strip("_").upper(), text) if "\n" in text else text

    def members(module: nn.Module) -> dict[str, str]:
        settings = settings_of(module)
        if module.training == layer.training or not layer.training:
            # A compiled or scripted module keeps it elsewhere.
            settings.pop("training", None)
        if "forward" in settings:
            raise Uncapturable(f"the forward of its {type(module).__name__} has been replaced")
        weights = weights_of(module, recurse=False)
        plain = {name: value for name, value in settings.items() if name not in weights}
        absent = {**module._parameters, **module._buffers, **module._modules}
        return {
            **{name: shared(name, text) for name, text in writer.attributes(plain).items()},
            **{name: "None" for name, value in absent.items() if value is None},
            **{name: _weight(module, name, each) for name, each in weights.items()},
            **{n: submodule(each) for n, each in module._modules.items() if each is not None},
        }

    def submodule(module: nn.Module) -> str:
        return call_text("restored", [writer.reference(type(module))], members(module))

    base = writer.reference(type(layer))
    lines = ["torch.nn.Module.__init__(self)"]
    for name, text in members(layer).items():
        by_call = f"setattr(self, {quoted(name)}, {text})"
        lines.append(f"self.{name} = {text}" if name.isidentifier() else by_call)
    lines += [] if layer.training else ["self.eval()"]
    body = textwrap.indent("\n".join(lines), " " * 8)
    return f"class Model({base}):\n    def __init__(self):\n{body}"


def weights_of(module: nn.Module, recurse: bool = True) -> dict[str, Tensor]:
    """Parameters, buffers and tensor attributes. A tied one stands under each of its names."""
    modules = module.named_modules(remove_duplicate=False) if recurse else [("", module)]
    return {
        f"{path}.{name}".removeprefix("."): value
        for path, each in modules
        for name, value in {**each._parameters, **each._buffers, **vars(each)}.items()
        if isinstance(value, Tensor)
    }


def _weight(module: nn.Module, name: str, tensor: Tensor) -> str:
    if type(tensor) not in (Tensor, nn.Parameter) or tensor.layout is not torch.strided:
        raise Uncapturable(f"its weight {name} is a sparse tensor or a {type(tensor).__name__}")
    dtype = "" if tensor.dtype is torch.float32 else f", dtype={tensor.dtype}"
    zeros = f"torch.zeros({tuple(tensor.shape)}{dtype})"
    if tensor.dim() == 4 and not tensor.is_contiguous():
        zeros += ".to(memory_format=torch.channels_last)" * tensor.is_contiguous(
            memory_format=torch.channels_last
        )
    if name in module._parameters:
        # The judge redraws the weights that could be trained.
        frozen = "" if tensor.is_floating_point() else ", requires_grad=False"
        return f"torch.nn.Parameter({zeros}{frozen})"
    is_kept = name in module._buffers and name not in module._non_persistent_buffers_set
    return f"torch.nn.Buffer({zeros}{'' if is_kept else ', persistent=False'})"


def _get_inputs(writer: SourceWriter, samples: Mapping[str, Sample]) -> str:
    lines = [
        '"""The tensors of a real call, with other values in each trial."""',
        f"from {DRAWING_MODULE} import SavedTensors\n",
    ]
    for number, sample in enumerate(samples.values()):

        def saved(tensor: Tensor, sample: Sample = sample) -> str:
            key = sample.keys[id(tensor)]
            named = {} if tensor.is_contiguous() else {"strides": str(tensor.stride())}
            named |= {"fixed": "True"} if key in sample.unread else {}
            return call_text("saved", [quoted(key), str(tuple(tensor.shape))], named)

        writer.tensor_text = saved
        block = (
            f"saved = SavedTensors(__file__, {quoted(sample.file)}, vary)\n"
            f"return {writer.expression(sample.inputs)}"
        )
        if number < len(samples) - 1:
            block = f"if call == {number}:\n{textwrap.indent(block, '    ')}"
        lines.append(block)
    return "def get_inputs(call=0, vary=True):\n" + textwrap.indent("\n".join(lines), "    ")


def _quotations(ran: Mapping[CodeType, Any]) -> str:
    """The imported code that computes, for whoever writes the kernel."""
    lines: list[str] = []
    for code, home in ran.items():
        if home and not is_general(home) and "<" not in code.co_qualname:
            try:
                text = textwrap.dedent(inspect.getsource(code))
            except OSError:
                continue
            text = re.sub(r'\n *r?""".*?"""', "", text, count=1, flags=re.DOTALL)
            text = re.sub(r"\n *#.*", "", text)
            if len(lines) + text.count("\n") < _MOST_QUOTED_LINES:
                lines += ["", f"{home}.{code.co_qualname}:", *text.splitlines()]
    heading = "Model also runs this code, which it imports."
    return "\n".join(f"# {line}".rstrip() for line in (heading, *lines)) if lines else ""

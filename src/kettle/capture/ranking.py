"""Which parts are worth a problem, and the capture of a live model."""

import contextlib
import re
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch
from torch import nn

from kettle.capture import drawing
from kettle.capture.calls import LiveModel, drop_compiled_calls, numbered, weights_bytes
from kettle.capture.live import cause
from kettle.capture.measuring import PartUse, count_parts_work, survey_parts, time_parts
from kettle.capture.parts import Part, find_parts
from kettle.capture.problem_text import DRAWING_MODULE
from kettle.capture.source import Uncapturable
from kettle.capture.state import ModelState
from kettle.capture.writing import write_problem
from kettle.judge import device_lock
from kettle.judge.client import Judge
from kettle.judge.dtypes import precision_name
from kettle.judge.options import JudgeOptions
from kettle.problems.loading import describe
from kettle.profile.roofline import datasheet_peaks, needed_us
from kettle.profile.stored_peaks import measured_peaks, stored_peaks
from kettle.record.capture import Capture, CapturedProblem, OmittedPart, TimedCall, UserScript
from kettle.record.device import Device
from kettle.record.errors import StatusError, usage_error
from kettle.record.profile import Peaks
from kettle.targets.cpu import CpuTarget
from kettle.targets.cuda import CudaTarget

_LEAST_SHARE, _MOST, _NEARLY_ALL = 0.01, 0.7, 0.9
Say = Callable[[str], None]


def capture_live(
    live: LiveModel, folder: Path, top: int, script: UserScript | None, say: Say
) -> Capture:
    """Writes the problems into `folder`, and leaves the model as it was."""
    device, peaks = _device_and_peaks(live)
    with _undisturbed(live):
        say(f"Timing the parts of {type(live.model).__name__}.")
        try:
            uses = survey_parts(live, find_parts(live.model))
            with device_lock.hold(device, alone=True):
                times_us = time_parts(live, uses)
            total_us = sum(c.count * t for c, t in zip(live.calls, times_us, strict=True))
            ranking = _Ranking(live, uses, total_us, peaks)
        except StatusError:
            raise
        except Exception as error:
            message = f"The model failed when its calls were made again: {cause(error)}."
            raise usage_error(message) from error
        problems = ranking.write(folder, top, say)
    shutil.copyfile(drawing.__file__, folder / f"{DRAWING_MODULE}.py")
    notes = list(live.notes)
    if live.model.training and any(map(_depends_on_mode, live.model.modules())):
        notes.append("The model is in training mode: call its eval() to capture inference.")
    if cast := next((call.autocast for call in live.calls if call.autocast), None):
        notes.append(
            f"The model runs under autocast, and a problem cannot: use its to({cast[1]}) instead."
        )
    return Capture(
        model=type(live.model).__name__,
        script=script,
        target=device.target,
        device=device.name,
        torch=torch.__version__,
        weights_bytes=weights_bytes(live.model),
        time_us=total_us,
        calls=[
            TimedCall(
                name=call.name,
                inputs=describe([*call.arguments.args, *call.arguments.kwargs.values()])[:300],
                count=call.count,
                time_us=time_us,
            )
            for call, time_us in zip(live.calls, times_us, strict=True)
        ],
        problems=problems,
        left_out=ranking.left_out(),
        notes=notes,
    )


def _depends_on_mode(module: nn.Module) -> bool:
    return "Dropout" in type(module).__name__ or "BatchNorm" in type(module).__name__


def _device_and_peaks(live: LiveModel) -> tuple[Device, Peaks]:
    if live.device.type not in ("cpu", "cuda"):
        raise usage_error(f"The model is on {live.device}, and kettle judges on cpu and cuda.")
    # Opening the CPU target would change how the user's process allocates memory.
    device = CudaTarget().facts() if live.device.type == "cuda" else CpuTarget.facts()
    if peaks := datasheet_peaks(device, "bf16") or stored_peaks(device):
        return device, peaks
    with Judge(None, JudgeOptions(target=device.target)) as judge:
        return device, measured_peaks(judge)


@contextlib.contextmanager
def _undisturbed(live: LiveModel) -> Iterator[None]:
    """Calls may draw random numbers, and change buffers such as a batch norm's."""
    gpus = [live.device] if live.device.type == "cuda" else []
    state = ModelState(live.model)
    drop_compiled_calls(live.model)
    try:
        with (
            torch.random.fork_rng(gpus),
            torch.cuda.device(gpus[0] if gpus else -1),
            # A problem is tried here as the judge will run it. Each call has its own autocast.
            torch.autocast(live.device.type, enabled=False),
        ):
            yield
    finally:
        state.restore()


class _Ranking:
    def __init__(
        self, live: LiveModel, uses: dict[Part, PartUse], total_us: float, peaks: Peaks
    ) -> None:
        self._live, self._uses, self._total_us, self._peaks = live, uses, total_us, peaks
        self._stacks = {part for part in uses if self._is_stack(part)}
        self._reasons = {part: why for part in uses if (why := self._ruled_out(part))}
        count_parts_work(live, {p: use for p, use in uses.items() if p not in self._reasons})
        self._written: dict[Part, dict[str, Any]] = {}
        self._failed: set[Part] = set()

    def _inner(self, part: Part) -> list[Part]:
        """The parts of several operators that run nowhere else."""
        uses = self._uses.items()
        return [p for p, use in uses if part in (use.always_inside or ()) and use.operators > 1]

    def _is_stack(self, part: Part) -> bool:
        """A kernel for it would be one for many layers at once."""
        if len(part.layers) != 1:
            return False
        held = set(next(iter(part.layers.values())).modules())
        return any(
            sum(layer in held and bool(layer._modules) for layer in other.layers.values()) > 1
            for other in self._uses
        )

    def _ruled_out(self, part: Part) -> str | None:
        use = self._uses[part]
        if part in self._stacks:
            return "it is a stack of equal layers, which are ranked in its place"
        if use.time_us < _LEAST_SHARE * self._total_us:
            return f"it takes under {_LEAST_SHARE:.0%} of the time"
        if use.operators == 1 and use.inside.intersection(self._uses) - self._stacks:
            return "it is one PyTorch operator, and is ranked with the layer that calls it"
        return None

    def _callers(self, part: Part) -> list[Part]:
        """Those that stand for it, unless they cannot be captured."""
        use = self._uses[part]
        around = (use.always_inside or set()).intersection(self._uses) - self._stacks
        if part.definition is nn.Sequential:
            return [p for p in around if use.time_us > _MOST * self._uses[p].time_us]
        return [p for p in around if not (p.layers or part.layers)]

    def _floor_us(self, part: Part) -> float | None:
        shapes = self._uses[part].shapes.values()
        counted = [(shape, shape.work) for shape in shapes if shape.work]
        if not counted:
            return None
        precision = self._fastest_precision(part)
        least_us = sum(s.count * max(needed_us(w, self._peaks, precision)) for s, w in counted)
        # In a model, an input may still be in the cache, and arrive faster than memory allows.
        return min(least_us, self._uses[part].time_us)

    def _fastest_precision(self, part: Part) -> str:
        layer = next(iter(part.layers.values()), self._live.model)
        dtypes = {each.dtype for each in layer.parameters()}
        dtypes |= {call.autocast[1] for call in self._live.calls if call.autocast}
        names = {precision_name(each) or "fp32" for each in dtypes} or {"fp32"}
        convolves = any(isinstance(each, nn.modules.conv._ConvNd) for each in layer.modules())
        if torch.get_float32_matmul_precision() != "highest" or convolves:
            names.add("tf32")
        return max(names & self._peaks.tflops.keys(), key=self._peaks.tflops.__getitem__)

    def _gain_us(self, part: Part) -> float:
        return self._uses[part].time_us - (self._floor_us(part) or 0)

    def _facts(self, part: Part) -> dict[str, Any]:
        time_us = self._uses[part].time_us
        return {
            "kind": "module" if part.layers else "function",
            "name": part.name,
            "home": part.definition.__module__,
            "places": [each.name for each in part.places],
            "time_us": time_us,
            "share": min(time_us / self._total_us, 1),
            "floor_us": self._floor_us(part),
        }

    def write(self, folder: Path, top: int, say: Say) -> list[CapturedProblem]:
        ranked = sorted(self._uses.keys() - self._reasons.keys(), key=self._gain_us, reverse=True)
        names: dict[Part, str] = {}

        def callers(part: Part) -> list[str]:
            return [each.name for each in self._callers(part) if each not in self._failed]

        def is_open(part: Part) -> bool:
            return not (part in self._written or part in self._reasons or callers(part))

        def settle(part: Part) -> bool:
            if not is_open(part):
                return part in self._written
            nearly_us = _NEARLY_ALL * self._uses[part].time_us
            cores = [p for p in self._inner(part) if self._uses[p].time_us >= nearly_us]
            if self._gain_us(part) < _LEAST_SHARE * self._total_us:
                self._reasons[part] = f"under {_LEAST_SHARE:.0%} of the time could be won in it"
            elif core := next(filter(settle, cores), None):
                self._reasons[part] = f"nearly all of its time is in {names[core]}"
            elif len(self._written) >= top:
                self._reasons[part] = f"it is not among the top {top}"
            else:
                names[part] = numbered([*map(_file_name, self._written), _file_name(part)])[-1]
                say(f"Writing {names[part]}.")
                self._write(part, names[part], folder)
            return part in self._written

        while first := next(filter(is_open, ranked), None):
            settle(first)
        for part in ranked:
            if part not in self._written and part not in self._reasons:
                self._reasons[part] = f"it is ranked with {min(callers(part))}, which calls it"
        written = [part for part in ranked if part in self._written]
        return [
            CapturedProblem(
                **self._facts(part),
                **self._written[part],
                inside=[names[each] for each in written if each in self._uses[part].inside],
            )
            for part in written
        ]

    def _write(self, part: Part, name: str, folder: Path) -> None:
        try:
            place, precision, workloads = write_problem(
                self._live, part, self._uses[part], name, folder
            )
        except Uncapturable as error:
            self._reasons[part] = f"it cannot be captured: {error}"
            self._failed.add(part)
            return
        self._written[part] = {
            "problem": name,
            "weights_from": place.name if part.layers else None,
            "precision": precision,
            "workloads": workloads,
        }

    def left_out(self) -> list[OmittedPart]:
        found = [OmittedPart(**self._facts(p), reason=why) for p, why in self._reasons.items()]
        return sorted(found, key=lambda part: -part.time_us)


def _file_name(part: Part) -> str:
    """`LlamaRMSNorm` gives `llama_rms_norm`. One of PyTorch's own layers goes by its place."""
    name, place = part.name, part.places[0].name.rpartition(".")[2]
    if part.definition.__module__.startswith("torch.") and place.isidentifier():
        name = place
    words = re.sub(r"(?=[A-Z][a-z])|(?<=[a-z]{2})(?=[A-Z])|(?<=\d)(?=[A-Z]{2})", "_", name)
    return re.sub(r"[^a-z0-9]+", "_", words.lower()).strip("_") or "part"

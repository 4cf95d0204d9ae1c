"""The commands that a runner serves."""

import contextlib
import functools
import gc
import importlib
import os
import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from time import perf_counter_ns
from typing import Any

import torch

from kettle.judge import arena
from kettle.judge.candidate import NO_MODEL, Candidate
from kettle.judge.extensions import Extensions, NeedsGpu
from kettle.judge.languages import imported_by
from kettle.judge.messages import (
    Call,
    Failure,
    Instance,
    Output,
    Ran,
    Strategy,
    TamperCheck,
    Traced,
    Usage,
)
from kettle.judge.runner import importing
from kettle.judge.runner.audit import Auditor
from kettle.judge.runner.compiling import CompileClock
from kettle.judge.runner.failures import Reported
from kettle.judge.runner.folder import move_into
from kettle.judge.runner.instances import Built, Factory, build_instance
from kettle.judge.runner.own_code import OwnCode
from kettle.judge.runner.tampering import Snapshot, ThreadWatch, uses_tf32
from kettle.judge.runner_commands import RunnerCommands
from kettle.judge.step import Arguments, Leaves, leaves_of, state_of, take_step
from kettle.judge.weights import named_tensors
from kettle.problems.loading import Problem, describe, tensors_in
from kettle.problems.nested import input_leaves, input_tensors, map_inputs
from kettle.problems.seeding import seed_everything
from kettle.problems.source import ProblemSource
from kettle.targets.base import SharedMemory, Target

_LARGE_ARENA_BYTES = 256 << 20
_HOLDING = (torch.Tensor, list, tuple, dict)


class Session(RunnerCommands):
    def __init__(
        self, target: Target, extensions: Extensions, on_cpu: bool, interpreting: Callable[[], None]
    ) -> None:
        self._interpreting = interpreting
        self.candidate = Candidate(code="")
        self.compile_clock = CompileClock()
        self._scratch = Path.cwd()
        self._precisions: dict[str, str] = {}
        self._target = target
        self._extensions = extensions
        self._on_cpu = on_cpu
        self._snapshot = Snapshot()
        self._threads = ThreadWatch()
        self._interpreter: importing.Interpreter | None = None
        self._factory: Factory = torch.nn.Module
        self._globals: dict[str, object] = {}
        self._shared: SharedMemory | None = None
        self._instances: dict[str, Built] = {}
        self._instance_name = ""
        self._last_result: object = None
        self._is_reference = False
        self._has_timed = False
        self._replays = False
        self._recorded: _BoundCall | None = None

    def enter(self, folder: str) -> None:
        self._scratch, os.environ["HOME"] = Path(folder), folder
        move_into(self._scratch, self._on_cpu)

    def load_language(self, module: str) -> None:
        importlib.import_module(module)

    def load_candidate(
        self,
        candidate: Candidate,
        problem: ProblemSource | None,
        arch: str,
        build_only: bool,
        allow_model_class: bool,
    ) -> list[str]:
        self.candidate = candidate
        by_model = not candidate.defines_model() and candidate.defines_model(allow_model_class)
        class_name = "Model" if by_model else "ModelNew"
        if self._on_cpu:
            importing.hide_gpu(candidate, arch)
            if "triton" in imported_by(candidate):
                self._interpreter = importing.Interpreter(self._extensions, self._interpreting)
        module = importing.new_module(candidate, problem)
        self._globals, warnings = vars(module), []
        try:
            importing.execute(candidate, module)
            has_model = callable(getattr(module, class_name, None))
        except NeedsGpu:
            has_model = candidate.defines_model(allow_model_class)
            if has_model and not build_only:
                raise
            warnings.append("The import stopped where it needs a GPU: the rest is unchecked.")
        if build_only and not self._extensions.requests:
            lines = importing.build_deferred(candidate, module)
            warnings += [f"The load_inline at line {n} is built only when it runs." for n in lines]
        if self._on_cpu and not self._interpreter and "triton" in sys.modules:
            # Its kernels may be in a file beside it.
            self._interpreter = importing.Interpreter(self._extensions, self._interpreting)
        if not has_model:
            raise Reported(Failure(kind="no_model", message=NO_MODEL))
        self._factory = getattr(module, class_name, torch.nn.Module)
        return warnings

    def load_reference(self, problem: ProblemSource, baseline: str) -> None:
        self._instances.clear()
        model_class = Problem(problem).module.Model

        def compiled(*arguments: object) -> torch.nn.Module:
            model: torch.nn.Module = model_class(*arguments)
            model.compile(dynamic=False)
            # Each workload is compiled anew, and past these limits it would silently run eagerly.
            torch._dynamo.config.cache_size_limit = sys.maxsize
            torch._dynamo.config.accumulated_cache_size_limit = sys.maxsize
            return model

        self._is_reference = True
        self._factory = compiled if baseline == "compile" else model_class
        self._replays = baseline == "cuda_graph"
        if baseline == "tf32":
            torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = True

    def attach(self, size_bytes: int, descriptor: int) -> None:
        self._last_result = None
        if self._shared:
            is_large = len(self._arena) > _LARGE_ARENA_BYTES
            self._shared.close()
            self._shared = None
            if is_large:
                # It stays mapped for as long as any garbage refers to it.
                gc.collect()
        self._shared = self._target.attach(descriptor, size_bytes)

    def report_compiling(self, descriptor: int) -> None:
        self.compile_clock.counter = descriptor

    def instantiate(self, name: str, spec: bytes, strategy: Strategy) -> Instance:
        self._instances.pop(name, None)
        plan = arena.unpack(spec, self._arena)
        self._instances[name] = build_instance(self._factory, plan, strategy, self._target.device)
        self._instance_name = name
        self._target.check()
        return self._instances[name].report

    def use(self, name: str) -> None:
        self._instances, self._instance_name = {name: self._instances[name]}, name

    def rest(self, keep_instance: bool) -> None:
        self._last_result = None
        if not keep_instance:
            self._instances.clear()
        gc.collect()
        self._target.trim()

    def run(self, calls: list[Call], keep_results: bool = True) -> Ran:
        if not keep_results:
            return Ran(outputs=[self.run([call]).outputs[0] for call in calls])
        results = [((step := self._bind(call)), self._threads.call(step)) for call in calls]
        self._target.check()
        return self._finish([self._export(*result) for result in results])

    def audit(self, call: Call, follow: bool) -> Ran:
        step = self._bind(call)
        known = step.sources()
        holders = [self._globals, *map(vars, step.built.model.modules())]
        held = [each for holder in holders for each in holder.values() if type(each) in _HOLDING]
        known += tensors_in(held)
        calls_before = self._extensions.calls
        with _uncompiled(), Auditor(self._target, known, follow) as auditor:
            result = self._threads.call(step)
        self._target.check()
        outputs = self._export(step, result)
        self._precisions |= auditor.precisions
        own_calls = self._extensions.calls - calls_before + self._extensions.has_uncounted
        if self._on_cpu and not own_calls:
            own_calls = len(self._own_code().loaded_by_hand())
        audit = auditor.report(self._leaves(step, result).values(), own_calls)
        return self._finish([outputs], audit=audit)

    def time(self, calls: list[Call], core: int, dry: bool, lead_us: float = 0) -> Ran:
        outputs, times_us, launch_ns = [], [], 0
        if not self._has_timed:
            # What the trials left in the pools and on the heap would set the two sides apart.
            self._has_timed = True
            gc.collect()
            gc.freeze()
            torch.cuda.empty_cache()
        flush, wait, clock = self._target.flush_cache, self._target.synchronize, perf_counter_ns
        with self._target.pinned(core):
            for call in calls:
                step = self._bind(call)
                result, self._last_result = self._last_result if dry else None, None
                flush()
                if lead_us:
                    result, time_us = self._on_device_clock(step, lead_us)
                else:
                    wait()
                    started_ns = clock()
                    if not dry:
                        result = step()
                    returned_ns = clock()
                    wait()
                    time_us = (clock() - started_ns) / 1e3
                    launch_ns = max(launch_ns, returned_ns - started_ns)
                times_us.append(max(time_us, 1e-3))
                outputs.append(self._export(step, result))
                if self._is_reference:
                    self._last_result = result
            return self._finish(outputs, times_us=times_us, launch_us=launch_ns / 1e3)

    def _on_device_clock(self, step: "_BoundCall", lead_us: float) -> tuple[object, float]:
        results = []
        time_us = self._target.device_us(lambda: results.append(step()), lead_us)
        return results[0], time_us

    def usage(self, call: Call) -> Usage:
        self._last_result = None
        return Usage(peak_bytes=self._target.peak_bytes(self._bind(call)))

    def trace(self, call: Call) -> Traced:
        self._extensions.labelled = True
        own_code = self._own_code()
        trace = self._target.trace(self._bind(call).again, functools.cache(own_code.has_kernel))
        self._extensions.labelled = False
        launches = trace.launches
        if trace.has_direct_library_launch:
            # The audit takes what that library wrote for the candidate's own work.
            own = {launch.name for launch in launches if launch.own}
            if not any(map(own_code.writes_memory, own)):
                return Traced(launches=launches, unjoined=trace.unjoined, own_are_empty=True)
        return Traced(launches=launches, unjoined=trace.unjoined)

    def precisions(self) -> dict[str, str]:
        return self._own_code().precisions() | self._precisions

    def tamper_check(self) -> TamperCheck:
        return TamperCheck(
            settings=self._snapshot.changed_settings(),
            replaced=self._snapshot.replaced_functions(),
            interpreted=bool(self._interpreter and self._interpreter.used),
            calls_leaving_threads=self._threads.calls_in_a_row,
            uses_tf32=not self._on_cpu and uses_tf32(),
        )

    @property
    def _arena(self) -> torch.Tensor:
        assert self._shared is not None
        return self._shared.data

    def _bind(self, call: Call) -> "_BoundCall":
        if call.seed is not None:
            seed_everything(call.seed)
        arguments = arena.unpack(call.arguments, self._arena)
        step = _BoundCall(self._instances[self._instance_name], arguments, call)
        return self._as_replay(step) if self._replays else step

    def _as_replay(self, step: "_BoundCall") -> "_BoundCall":
        """The inputs go into the graph's own buffers now, so that only the replay is timed."""
        held, given = self._recorded, vars(step.arguments)
        if not held or held.built is not step.built or held.signature != step.signature:
            self._recorded = held = None
            own = replace(step, arguments=Arguments(**map_inputs(torch.clone, [given])[0]))
            self._recorded = held = replace(own, replay=self._target.as_graph(own.again))
        buffers = input_tensors([vars(held.arguments)])
        for path, tensor in input_tensors([given]).items():
            buffers[path].copy_(tensor)
        return replace(held, call=step.call)

    def _own_code(self) -> OwnCode:
        return OwnCode(self.candidate, self._scratch, self._extensions.libraries)

    def _leaves(self, step: "_BoundCall", result: object) -> Leaves:
        device, paths = self._target.device, step.call.state_paths
        return leaves_of(result, device) | state_of(step.arguments.inputs, paths, device)

    def _export(self, step: "_BoundCall", result: object) -> dict[str, Output]:
        call = step.call
        outputs, start = {}, call.outputs_start
        for path, leaf in self._leaves(step, result).items():
            if isinstance(leaf, str):
                outputs[path] = Output(text=leaf)
                continue
            if type(leaf) not in (torch.Tensor, torch.nn.Parameter):
                message = f"{path} is a {type(leaf).__name__}, and must be a plain torch.Tensor"
                raise Reported(Failure(kind="subclass", message=message))
            if own := [name for name in vars(leaf) if hasattr(torch.Tensor, name)]:
                message = f"{path} has its own {own[0]}, and must be a plain torch.Tensor"
                raise Reported(Failure(kind="subclass", message=message))
            outputs[path] = arena.store(leaf, self._arena, start, call.outputs_end)
            start += arena.aligned(leaf.nbytes)
        return outputs

    def _finish(self, outputs: list[dict[str, Output]], **more: Any) -> Ran:
        self._target.check()
        return Ran(outputs=outputs, **more)


@dataclass(frozen=True)
class _BoundCall:
    built: Built
    arguments: Arguments
    call: Call
    replay: Callable[[], object] | None = None

    @property
    def signature(self) -> list[str]:
        return [describe(each) for each in input_leaves(self.arguments.inputs).values()]

    def sources(self) -> list[torch.Tensor]:
        """The inputs and the weights."""
        given = input_tensors([vars(self.arguments)])
        return [*given.values(), *named_tensors(self.built.model).values()]

    def again(self) -> object:
        """For a call that is repeated. Each finds an object such as a cache at its first length."""
        if self.replay or not self.call.state_paths:
            return self()
        [same] = map_inputs(lambda tensor: tensor, [vars(self.arguments)])
        return replace(self, arguments=Arguments(**same))()

    def __call__(self) -> object:
        if self.replay:
            return self.replay()
        return take_step(self.built.model, self.arguments, self.built.parameters)


def _uncompiled() -> contextlib.AbstractContextManager[object]:
    """torch.compile gives up for good on a function that it first meets under a dispatch mode."""
    if "torch._dynamo" in sys.modules:
        stance: contextlib.AbstractContextManager[object] = torch.compiler.set_stance("force_eager")
        return stance
    return contextlib.nullcontext()

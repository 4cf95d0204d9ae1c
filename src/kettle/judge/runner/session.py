"""The commands that a runner serves."""

import contextlib
import gc
import importlib
import sys
from collections.abc import Callable
from time import perf_counter_ns
from typing import Any

import torch

from kettle.judge import arena
from kettle.judge.candidate import NO_MODEL, Candidate
from kettle.judge.extensions import Extensions, NeedsGpu
from kettle.judge.languages import imported_by, kernel_matcher
from kettle.judge.messages import (
    Call,
    Failure,
    Instance,
    Loaded,
    Output,
    Ran,
    Strategy,
    TamperCheck,
    Traced,
    Usage,
)
from kettle.judge.runner import importing
from kettle.judge.runner.audit import Auditor
from kettle.judge.runner.failures import Reported
from kettle.judge.runner.instances import Built, Factory, build_instance
from kettle.judge.runner.tampering import Snapshot, uses_tf32
from kettle.judge.step import Arguments, leaves_of, take_step
from kettle.judge.weights import named_tensors
from kettle.problems.loading import Problem, seed_everything, tensors_in
from kettle.problems.source import ProblemSource
from kettle.targets.base import SharedMemory, Target


class Session:
    def __init__(
        self, target: Target, extensions: Extensions, on_cpu: bool, interpreting: Callable[[], None]
    ) -> None:
        self._interpreting = interpreting
        self.code = ""
        self._target = target
        self._extensions = extensions
        self._on_cpu = on_cpu
        self._snapshot = Snapshot()
        self._interpreter: importing.Interpreter | None = None
        self._factory: Factory = torch.nn.Module
        self._globals: dict[str, object] = {}
        self._shared: SharedMemory | None = None
        self._instances: dict[str, Built] = {}
        self._instance_name = ""
        self._last_result: object = None
        self._is_reference = False
        self._has_timed = False

    def load_language(self, module: str) -> None:
        importlib.import_module(module)

    def load_candidate(
        self, candidate: Candidate, problem: ProblemSource | None, arch: str, build_only: bool
    ) -> Loaded:
        self.code = candidate.code
        if self._on_cpu:
            importing.hide_gpu(candidate, arch)
            if "triton" in imported_by(candidate):
                self._interpreter = importing.Interpreter(self._extensions, self._interpreting)
        module = importing.new_module(candidate, problem)
        self._globals, warnings = vars(module), []
        try:
            importing.execute(candidate, module)
            has_model = callable(getattr(module, "ModelNew", None))
        except NeedsGpu:
            has_model = candidate.defines_model()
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
        self._factory = getattr(module, "ModelNew", torch.nn.Module)
        return Loaded(warnings=warnings)

    def load_reference(self, problem: ProblemSource, baseline: str) -> Loaded:
        model_class = Problem(problem).module.Model

        def compiled(*arguments: object) -> torch.nn.Module:
            model: torch.nn.Module = model_class(*arguments)
            model.compile(dynamic=False)
            return model

        self._is_reference = True
        self._factory = compiled if baseline == "compile" else model_class
        if baseline == "tf32":
            torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = True
        return Loaded()

    def attach(self, size_bytes: int, descriptor: int) -> None:
        self._last_result = None
        if self._shared:
            self._shared.close()
        self._shared = self._target.attach(descriptor, size_bytes)

    def instantiate(self, name: str, spec: bytes, strategy: Strategy) -> Instance:
        self._instances.pop(name, None)
        plan = arena.unpack(spec, self._arena)
        self._instances[name] = build_instance(self._factory, plan, strategy, self._target.device)
        self._instance_name = name
        self._target.check()
        return self._instances[name].report

    def use(self, name: str) -> None:
        """Go back to an earlier instance, and drop the others."""
        self._instances, self._instance_name = {name: self._instances[name]}, name

    def run(self, calls: list[Call]) -> Ran:
        """Every result is read after the last call, so one that a later call spoils shows."""
        results = [self._bind(call)() for call in calls]
        self._target.check()
        return self._finish([self._export(*pair) for pair in zip(results, calls, strict=True)])

    def audit(self, call: Call, follow: bool) -> Ran:
        step = self._bind(call)
        known = [*tensors_in(vars(step.arguments)), *named_tensors(step.built.model).values()]
        known += [each for each in self._globals.values() if type(each) is torch.Tensor]
        calls_before = self._extensions.calls
        with _uncompiled(), Auditor(self._target, known, follow) as auditor:
            result = step()
        self._target.check()
        outputs = self._export(result, call)
        own_calls = self._extensions.calls - calls_before + self._extensions.has_uncounted
        audit = auditor.report(leaves_of(result, self._target.device).values(), own_calls)
        return self._finish([outputs], audit=audit)

    def time(self, calls: list[Call], core: int, dry: bool) -> Ran:
        """A dry run does all the same work around the calls, and leaves the calls out."""
        outputs, times_us = [], []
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
                wait()
                started_ns = clock()
                if not dry:
                    result = step()
                wait()
                times_us.append(max(clock() - started_ns, 1) / 1e3)
                outputs.append(self._export(result, call))
                if self._is_reference:
                    self._last_result = result
            return self._finish(outputs, times_us=times_us)

    def usage(self, call: Call, latency_us: float) -> Usage:
        self._last_result = None
        step = self._bind(call)
        queued_us = self._target.queued_us(step, latency_us)
        return Usage(peak_bytes=self._target.peak_bytes(step), queued_us=queued_us)

    def trace(self, call: Call) -> Traced:
        is_named = kernel_matcher(Candidate(code=self.code))
        self._extensions.labelled = True
        trace = self._target.trace(
            self._bind(call), lambda kernel: is_named(kernel) or self._extensions.defines(kernel)
        )
        self._extensions.labelled = False
        return Traced(launches=trace.launches, unjoined=trace.unjoined)

    def tamper_check(self) -> TamperCheck:
        return TamperCheck(
            settings=self._snapshot.changed_settings(),
            replaced=self._snapshot.replaced_functions(),
            interpreted=bool(self._interpreter and self._interpreter.used),
            uses_tf32=not self._on_cpu and uses_tf32(),
        )

    @property
    def _arena(self) -> torch.Tensor:
        assert self._shared is not None
        return self._shared.data

    def _bind(self, call: Call) -> "_Step":
        if call.seed is not None:
            seed_everything(call.seed)
        arguments = arena.unpack(call.arguments, self._arena)
        return _Step(self._instances[self._instance_name], arguments)

    def _export(self, result: object, call: Call) -> dict[str, Output]:
        outputs, start = {}, call.outputs_start
        for path, leaf in leaves_of(result, self._target.device).items():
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


class _Step:
    def __init__(self, built: Built, arguments: Arguments) -> None:
        self.built = built
        self.arguments = arguments

    def __call__(self) -> object:
        return take_step(self.built.model, self.arguments, self.built.parameters)


def _uncompiled() -> contextlib.AbstractContextManager[object]:
    """torch.compile gives up for good on a function that it first meets under a dispatch mode."""
    if "torch._dynamo" in sys.modules:
        stance: contextlib.AbstractContextManager[object] = torch.compiler.set_stance("force_eager")
        return stance
    return contextlib.nullcontext()

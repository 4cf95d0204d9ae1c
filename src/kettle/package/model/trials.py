"""Script: bring up the user's model, and put kernels into it one at a time."""

import contextlib
import functools
import math
import signal
import sys
import time
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import torch

from kettle.capture.calls import LiveModel, drop_compiled_calls
from kettle.capture.live import bring_up, cause
from kettle.judge import device_lock
from kettle.package.model import gains
from kettle.package.model.agreement import OriginalOutputs, OutputsDiffer
from kettle.package.model.job import TrialJob, TrialReport
from kettle.record.errors import StatusError
from kettle.record.optimized import Agreement, ModelTiming, ModelTrial
from kettle.record.replacing import replace_file
from kettle.runtime.applying import KernelPackage, Placement, detach
from kettle.runtime.kernel import FallbackWarning, Kernel
from kettle.runtime.spec import EVERYWHERE, Spans
from kettle.sandbox.rules import die_with_parent
from kettle.targets.cpu import CpuTarget
from kettle.targets.cuda import CudaTarget

_MOST_ROUNDS, _LAST_ROUNDS, _BUDGET_S = 100, 30, 10
_MOST_GRAPHS = 1024


class ModelTrials:
    def __init__(self, live: LiveModel, compiled: bool) -> None:
        self._live, self._compiled = live, compiled
        self._on_gpu = live.device.type == "cuda"
        self._device = CudaTarget().facts() if self._on_gpu else CpuTarget.facts()
        self._counts = {call.name: call.count for call in live.calls}
        self._placements: dict[Kernel, Placement] = {}
        self._original = OriginalOutputs(live)
        if compiled and self._original.is_random:
            # The compiler's own generator gives other numbers for the same seed.
            from torch._inductor import config

            config.fallback_random = True
        self._called = functools.cache(self._module)
        self.kept: list[Kernel] = []

    def add(self, kernel: Kernel) -> ModelTrial:
        """It stays if the outputs agree and the model gains."""
        with warnings.catch_warnings(record=True) as warned:
            warnings.simplefilter("always", FallbackWarning)
            trial = self._trial(kernel)
        if trial.left_out is None:
            self.kept.append(kernel)
        else:
            kernel.instances.clear()
        notes = [str(each.message) for each in warned if each.category is FallbackWarning]
        return trial.model_copy(update={"notes": trial.notes + notes})

    def time_all(self) -> ModelTiming:
        return self._time([], self.kept, is_last=True)

    def _trial(self, kernel: Kernel) -> ModelTrial:
        if reason := kernel.unusable():
            return ModelTrial(left_out=f"it would fall back to the original for {reason}")
        self._placements[kernel] = placement = Placement(kernel, self._live.model)
        if placement.differences and not (placement.modules or placement.functions):
            reason = f"none of the model's calls reaches it: {placement.differences[0]}"
            return ModelTrial(left_out=reason)
        self._use(kernel, EVERYWHERE)
        trial, served = self._measure(kernel, EVERYWHERE)
        if trial.timing and (losing := gains.losing_sizes(trial.timing, served)):
            sizes = {size for each in served.values() for size in each}
            if spans := tuple(gains.spans_without(sizes, losing)):
                # Anew, since the first times were chosen from.
                self._use(kernel, spans)
                return self._measure(kernel, spans)[0]
        return trial

    def _measure(self, kernel: Kernel, spans: Spans) -> tuple[ModelTrial, dict[str, set[int]]]:
        """Also gives the sizes that the kernel served in each call."""
        with_it, served, agreements = [*self.kept, kernel], {}, list[Agreement]()
        for call in self._live.calls:
            kernel.forget_sizes()
            with self._holding(with_it):
                outputs = self._original.anew(self._called(call.path), call)
            served[call.name] = set(kernel.sizes_served)
            try:
                agreements += self._original.compare(call, outputs)
            except OutputsDiffer as error:
                return ModelTrial(left_out=f"it spoils the model: {error}"), served
        if not any(served.values()):
            return ModelTrial(left_out="none of the model's calls reaches it"), served
        reached = [call for call in self._live.calls if served[call.name]]
        if not all(map(self._original.has_output, reached)):
            return ModelTrial(left_out="the model gives no tensor to compare"), served
        worst = max(agreements, key=lambda each: each.error / each.limit)
        if worst.error > worst.limit:
            off = "is not finite" if worst.error > 1e300 else f"is off by {worst.error:.2g}"
            reason = f"it spoils the model: {worst.output} {off}, and {worst.limit:.2g} is allowed"
            notes = [self._original.note] if self._original.note else []
            return ModelTrial(left_out=reason, agreement=worst, notes=notes), served
        timing = self._time(self.kept, with_it)
        if gains.is_gain(timing.total):
            return ModelTrial(agreement=worst, timing=timing, elements=spans), served
        what = "is slower" if timing.total.speedup_ci95[1] < 1 else "shows no clear gain"
        reason = f"the model {what} with it: {timing.total}"
        return ModelTrial(left_out=reason, agreement=worst, timing=timing), served

    def _use(self, kernel: Kernel, spans: Spans) -> None:
        kernel.eager, kernel.compiled = ((), spans) if self._compiled else (spans, ())

    @contextlib.contextmanager
    def _holding(self, kernels: Sequence[Kernel]) -> Iterator[None]:
        for kernel in kernels:
            self._placements[kernel].attach()
        yield
        for kernel in kernels:
            detach(kernel, self._live.model)

    def _module(self, path: str) -> Any:
        module = self._live.model.get_submodule(path)
        return torch.compile(module, dynamic=False) if self._compiled else module

    def _time(
        self, before: Sequence[Kernel], after: Sequence[Kernel], is_last: bool = False
    ) -> ModelTiming:
        """The two sides take turns at going first. The last timing does not stop on its result."""
        rounds: list[dict[str, gains.Pair]] = []
        self._times_us(before)
        with device_lock.hold(self._device, alone=True):
            deadline = time.monotonic() + _BUDGET_S * (1 + is_last)
            while len(rounds) < (_LAST_ROUNDS if is_last else _MOST_ROUNDS):
                step = -1 if len(rounds) % 2 else 1
                sides = [self._times_us(each) for each in (before, after)[::step]][::step]
                rounds.append({name: (sides[0][name], sides[1][name]) for name in self._counts})
                if len(rounds) >= gains.FEWEST_ROUNDS and (
                    time.monotonic() > deadline
                    or (not is_last and gains.is_settled(gains.totals(rounds, self._counts)))
                ):
                    break
        return gains.model_timing(rounds, self._counts)

    def _times_us(self, kernels: Sequence[Kernel]) -> dict[str, float]:
        """Each call runs from an idle device to an idle device."""
        times_us = {}
        with self._holding(kernels):
            for call in self._live.calls:
                module, arguments = self._called(call.path), call.arguments.copied()
                started_ns = self._idle_ns()
                call.run(module, arguments)
                times_us[call.name] = (self._idle_ns() - started_ns) / 1e3
        return times_us

    def _idle_ns(self) -> int:
        if self._on_gpu:
            torch.cuda.synchronize()
        return time.perf_counter_ns()


def main(job: TrialJob) -> None:
    report = TrialReport()

    def tell(**changes: object) -> None:
        nonlocal report
        report = report.model_copy(update=changes)
        replace_file(job.report, report.model_dump_json().encode())

    try:
        live = bring_up(job.capture)
        if live.device.type == "cuda":
            torch.cuda.set_device(live.device)
        drop_compiled_calls(live.model)
        if job.compiled:
            # Each set of kernels has a graph for each call.
            torch._dynamo.config.recompile_limit = _MOST_GRAPHS
            torch._dynamo.config.accumulated_recompile_limit = _MOST_GRAPHS
        trials, package = ModelTrials(live, job.compiled), KernelPackage(job.package)
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        for name in job.kernels:
            tell(trying=name)
            signal.alarm(math.ceil(job.timeout_s))
            trial = trials.add(package.kernels[name])
            signal.alarm(0)
            tell(trying=None, trials={**report.trials, name: trial})
            outcome = f"left out, as {trial.left_out}" if trial.left_out else "kept"
            print(f"In the model, {name} is {outcome}.", file=sys.stderr, flush=True)
        tell(timing=trials.time_all() if trials.kept else None, is_done=True)
    except StatusError as error:
        tell(failure=str(error).rstrip("."))
    except Exception as error:
        tell(failure=cause(error))


if __name__ == "__main__":
    die_with_parent()
    main(TrialJob.model_validate_json(sys.argv[1]))

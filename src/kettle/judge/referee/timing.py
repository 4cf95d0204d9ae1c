"""Timing the candidate and the reference in turns, each in a runner, under the referee's clock."""

import math
import random
import statistics as stats
import time
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import psutil
import torch
from torch.utils._pytree import tree_map_only

from kettle.judge import statistics
from kettle.judge.messages import Output, Ran, Usage
from kettle.judge.referee.correctness import Trials, results_of
from kettle.judge.referee.findings import Findings
from kettle.judge.referee.prepared_problem import PreparedProblem
from kettle.judge.referee.runner_handle import RunnerHandle, Slot
from kettle.judge.referee.trials import centre_trial, holds_measurements, with_values
from kettle.judge.statistics import Effort, Round
from kettle.judge.step import Arguments
from kettle.problems.loading import describe, tensors_in
from kettle.record.errors import StatusError
from kettle.record.units import format_us
from kettle.record.verdict import Baseline, Memory, Status, Timing

_ROUND_US = 20_000
_DRAWING_US = 60_000
_MAX_CALLS = 12
_ROUNDS_TO_ACCUSE = 12


@dataclass(frozen=True)
class KeptTimes:
    rounds: list[Round]
    usage: Usage


@dataclass(eq=False)
class TimedRunner:
    side: RunnerHandle
    precision: str
    kept: KeptTimes | None = None
    """Earlier times, which stand in for this lane's turns for as long as they last."""
    calls: int = 1
    written_bytes: int = 0
    rounds: list[Round] = field(default_factory=list)


class Stopwatch:
    def __init__(
        self, prepared: PreparedProblem, trials: Trials, findings: Findings, seed: int
    ) -> None:
        self._prepared = prepared
        self._trials = trials
        self._findings = findings
        self._case = trials.first
        self._fresh = self._fresh_arguments(seed)
        self._secret = random.Random(seed)
        self._core = _idlest_core()
        self._overheads_us: list[float] = []

    def warm_up(self, lane: TimedRunner) -> None:
        started = time.perf_counter()
        arguments = [next(self._fresh)]
        self._prepared.target.synchronize()
        drawing_us = (time.perf_counter() - started) * 1e6
        call_us = self._turn(lane, arguments)[0].median_us
        if call_us < 50 * _ROUND_US:
            call_us = self._turn(lane, arguments)[0].median_us
        fits = (
            _ROUND_US / call_us,
            _DRAWING_US / drawing_us,
            self._prepared.device.memory_bytes / 16 / (self._case.size_bytes + 1),
        )
        lane.calls = (
            1 if self._prepared.reference.is_stateful else max(int(min(*fits, _MAX_CALLS)), 1)
        )

    def measure(
        self, candidate: TimedRunner, references: dict[str, TimedRunner], effort: Effort
    ) -> None:
        """`references` starts with the eager one. Sets the timing and the memory."""
        eager = references["eager"]
        disturbed = self._sample(candidate, list(references.values()), effort)
        ours, kept = self._believable(candidate, disturbed)
        usage = self._usage(candidate)
        times = statistics.summarise(ours, usage.queued_us, candidate.precision)
        floor_us = self._floor_us(candidate.written_bytes, times.median_us)
        baselines = {}
        for name, lane in references.items():
            theirs, their_usage = [lane.rounds[index] for index in kept], self._usage(lane)
            their_times = statistics.summarise(theirs, their_usage.queued_us, lane.precision)
            noise = statistics.sampling_noise(ours, theirs)
            ratio, interval = statistics.speedup(times, their_times, noise)
            baselines[name] = Baseline(times=their_times, speedup=ratio, speedup_ci95=interval)
            if (
                lane is eager
                and usage.peak_bytes is not None
                and their_usage.peak_bytes is not None
            ):
                self._findings.memory = Memory(
                    candidate_peak_bytes=usage.peak_bytes,
                    reference_peak_bytes=their_usage.peak_bytes,
                )
        headline = baselines.pop("eager")
        self._findings.timing = Timing(
            candidate=times,
            reference=headline.times,
            speedup=headline.speedup,
            speedup_ci95=headline.speedup_ci95,
            inputs=self._case.inputs,
            floor_us=floor_us,
            baselines=baselines,
        )

    def _sample(
        self, candidate: TimedRunner, references: list[TimedRunner], effort: Effort
    ) -> set[int]:
        """Returns the rounds in which another process used the device."""
        target, eager, lanes = self._prepared.target, references[0], [candidate, *references]
        started, disturbed, throttled = time.perf_counter(), set(), set()
        while True:
            number, left_s = len(candidate.rounds), candidate.side.runner.left_s
            arguments = [next(self._fresh) for _ in range(max(lane.calls for lane in lanes))]
            if target.is_busy():
                disturbed.add(number)
            # Whoever goes second finds the device warmer, so the order turns round.
            for lane in lanes if number % 2 else reversed(lanes):
                timed, slots, outputs = self._turn(lane, arguments[: lane.calls])
                lane.rounds.append(timed)
                if lane is candidate:
                    chosen = self._secret.randrange(len(slots))
                    self._trials.check_timed(slots[chosen], outputs[chosen])
                throttled.update(target.throttling())
            dry = self._turn(eager, arguments[: candidate.calls], dry=True)[0]
            self._overheads_us.append(dry.outside_us)
            if number == 0:
                continue
            out_of_time = candidate.side.runner.left_s < 10 * (
                left_s - candidate.side.runner.left_s
            )
            noise = statistics.sampling_noise(candidate.rounds, eager.rounds)
            enough = effort.is_enough(number + 1, noise, time.perf_counter() - started)
            settled = len(self._borne_out(candidate)) >= 3 or number + 1 >= _ROUNDS_TO_ACCUSE
            if out_of_time or (enough and settled):
                break
        if throttled:
            self._findings.warn(
                f"The GPU slowed its clock during timing ({', '.join(sorted(throttled))})."
            )
        if disturbed:
            share = f"{len(disturbed)} of {len(candidate.rounds)}"
            self._findings.warn(f"Another process used the GPU in {share} timing rounds.")
        return disturbed

    def _turn(
        self, lane: TimedRunner, arguments: list[Arguments], dry: bool = False
    ) -> tuple[Round, list[Slot], list[dict[str, Output]]]:
        if not dry and lane.kept and len(lane.rounds) < len(lane.kept.rounds):
            return lane.kept.rounds[len(lane.rounds)], [], []
        case, runner = self._case, lane.side.runner
        if self._prepared.reference.is_stateful and not dry:
            lane.side.instantiate(case.weights)
        slots = lane.side.lay_out([(each, case.expected, case.call_seed) for each in arguments])
        calls, built_s = [slot.call for slot in slots], runner.builds.seconds
        started = time.perf_counter()
        ran = runner.ask(Ran, "time", calls=calls, core=self._core, dry=dry)
        # Work that the runner left on the device would hold this up.
        self._prepared.target.check()
        outside_s = time.perf_counter() - started - (runner.builds.seconds - built_s)
        if len(ran.times_us) != len(slots):
            raise StatusError(Status.INVALID, "The candidate interfered with the judge's messages.")
        outputs = results_of(ran, slots)
        if not dry:
            lane.written_bytes = _written_bytes(outputs[0], case.expected)
        return Round(ran.times_us, outside_s * 1e6), slots, outputs

    def _borne_out(self, lane: TimedRunner) -> list[int]:
        overhead_us = stats.median(self._overheads_us)
        return [number for number, each in enumerate(lane.rounds) if each.is_borne_out(overhead_us)]

    def _believable(self, lane: TimedRunner, disturbed: set[int]) -> tuple[list[Round], list[int]]:
        """A round that the outside clock does not bear out is noise or a lie: drop it."""
        overhead_us, borne_out = stats.median(self._overheads_us), self._borne_out(lane)
        for kept in ([n for n in borne_out if n not in disturbed], borne_out):
            if len(kept) >= min(3, len(lane.rounds)):
                return [lane.rounds[number] for number in kept], kept
        corrected = [each.by_outside_clock(overhead_us) for each in lane.rounds]
        if not disturbed and all(each.is_impossible(overhead_us) for each in lane.rounds):
            claimed, seen = (
                format_us(min(r.median_us for r in rs)) for rs in (lane.rounds, corrected)
            )
            message = (
                f"The timing cannot be true: a call reports {claimed}, and the referee's own "
                f"clock gives at least {seen}."
            )
            raise StatusError(Status.INVALID, message)
        self._findings.warn("The runner's clock and the referee's disagree: the referee's is used.")
        return corrected, list(range(len(corrected)))

    def _usage(self, lane: TimedRunner) -> Usage:
        if lane.kept:
            return lane.kept.usage
        call = lane.side.call_for(self._case)
        latency_us = stats.median(each.median_us for each in lane.rounds)
        usage = lane.side.runner.ask(Usage, "usage", call=call, latency_us=latency_us)
        if self._prepared.target.asynchronous or usage.peak_bytes is None:
            return usage
        # Resident memory does not rise for an output that fits into pages that are in use.
        return usage.model_copy(update={"peak_bytes": max(usage.peak_bytes, lane.written_bytes)})

    def _floor_us(self, written_bytes: int, median_us: float) -> float | None:
        """Algebra can save any FLOPs and any reads, but the output has to be written."""
        device = self._prepared.device
        if device.bandwidth_gb_s is None or written_bytes <= device.l2_bytes:
            return None
        floor_us = (written_bytes - device.l2_bytes) / device.bandwidth_gb_s / 1e3
        if median_us < floor_us:
            message = (
                f"The timing cannot be true: {format_us(median_us)} is less than the "
                f"{format_us(floor_us)} that this device needs to write the output."
            )
            raise StatusError(Status.INVALID, message)
        return floor_us

    def _fresh_arguments(self, seed: int) -> Iterator[Arguments]:
        """New values in the first trial's shapes: drawn where that works, or else rescaled."""
        usual, number = self._case.arguments, 0
        while True:
            number += 1
            inputs = self._prepared.reference.draw_inputs(centre_trial(seed, f"timed {number}"))
            if list(map(describe, inputs)) != self._case.inputs or (
                number == 1 and _equal(inputs, usual.inputs)
            ):
                break
            yield replace(usual, inputs=inputs)
        while True:
            factor = math.exp(self._secret.uniform(-0.2, 0))

            def rescaled(tensor: torch.Tensor, factor: float = factor) -> torch.Tensor:
                return (
                    with_values(tensor, tensor * factor) if holds_measurements(tensor) else tensor
                )

            yield replace(usual, inputs=tree_map_only(torch.Tensor, rescaled, usual.inputs))


def _equal(first: object, second: object) -> bool:
    pairs = zip(tensors_in(first), tensors_in(second), strict=True)
    return all(a.layout is torch.strided and torch.equal(a, b) for a, b in pairs)


def _written_bytes(outputs: dict[str, Output], expected: dict[str, torch.Tensor | str]) -> int:
    return sum(
        math.prod(output.shape) * leaf.itemsize
        for path, output in outputs.items()
        if isinstance(leaf := expected.get(path), torch.Tensor) and output.materialised
    )


def _idlest_core() -> int:
    """By the load since the last look."""
    loads = psutil.cpu_percent(percpu=True)
    allowed = psutil.Process().cpu_affinity()
    return min(reversed(allowed), key=lambda core: loads[core] if core < len(loads) else 100)

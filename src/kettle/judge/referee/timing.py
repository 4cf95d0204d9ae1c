"""Timing the candidate and the reference in turns, each in a runner, under the referee's clock."""

import math
import random
import statistics as stats
import time
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import psutil
import torch

from kettle.judge import statistics
from kettle.judge.dtypes import same_bits
from kettle.judge.messages import Output, Usage
from kettle.judge.referee.correctness import Trials, results_of
from kettle.judge.referee.findings import Findings
from kettle.judge.referee.prepared_problem import PreparedProblem
from kettle.judge.referee.runner_handle import RunnerHandle, Slot
from kettle.judge.referee.trials import Values, centre_trial
from kettle.judge.referee.values import holds_measurements, with_values
from kettle.judge.runner_commands import RunnerCommands
from kettle.judge.statistics import Effort, Round
from kettle.judge.step import Arguments, is_state
from kettle.problems.loading import describe
from kettle.problems.nested import input_tensors, map_inputs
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
    handle: RunnerHandle
    precision: str
    kept: KeptTimes | None = None
    """Earlier times, which stand in for this runner's turns for as long as they last."""
    calls: int = 1
    written_bytes: int = 0
    rounds: list[Round] = field(default_factory=list)


class PairedTimer:
    def __init__(
        self, prepared: PreparedProblem, trials: Trials, findings: Findings, seed: int
    ) -> None:
        self._prepared = prepared
        self._trials = trials
        self._findings = findings
        self._case = trials.first
        self._trial = replace(trials.first.trial, values=prepared.timed_values)
        if self._trial.values is not Values.USUAL:
            findings.warn(
                "The result hardly depends on the usual values, so the timed calls have "
                f"{self._trial.values}."
            )
        self._fresh = self._fresh_arguments(seed)
        self._secret = random.Random(seed)
        self._core = idlest_core()
        self._overheads_us: list[float] = []

    def warm_up(self, runner: TimedRunner) -> None:
        started = time.perf_counter()
        arguments = [next(self._fresh)]
        self._prepared.target.synchronize()
        drawing_us = (time.perf_counter() - started) * 1e6
        call_us = self._turn(runner, arguments)[0].median_us
        if call_us < 50 * _ROUND_US:
            call_us = self._turn(runner, arguments)[0].median_us
        fits = (
            _ROUND_US / call_us,
            _DRAWING_US / drawing_us,
            self._prepared.device.memory_bytes / 16 / (self._case.size_bytes + 1),
        )
        runner.calls = (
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
        for name, runner in references.items():
            theirs, their_usage = [runner.rounds[index] for index in kept], self._usage(runner)
            their_times = statistics.summarise(theirs, their_usage.queued_us, runner.precision)
            noise = statistics.sampling_noise(ours, theirs)
            ratio, interval = statistics.speedup(times, their_times, noise)
            baselines[name] = Baseline(times=their_times, speedup=ratio, speedup_ci95=interval)
            if (
                runner is eager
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
        target, eager, runners = self._prepared.target, references[0], [candidate, *references]
        started, disturbed, throttled = time.perf_counter(), set(), set()
        while True:
            number, left_s = len(candidate.rounds), candidate.handle.runner.limit.left_s
            arguments = [next(self._fresh) for _ in range(max(runner.calls for runner in runners))]
            if target.is_busy():
                disturbed.add(number)
            # Whoever goes second finds the device warmer, so the order turns round.
            for runner in runners if number % 2 else reversed(runners):
                timed, slots, outputs = self._turn(runner, arguments[: runner.calls])
                runner.rounds.append(timed)
                if runner is candidate:
                    chosen = self._secret.randrange(len(slots))
                    self._trials.check_timed(self._trial, slots[chosen], outputs[chosen])
                throttled.update(target.throttling())
            dry = self._turn(eager, arguments[: candidate.calls], dry=True)[0]
            self._overheads_us.append(dry.outside_us)
            if number == 0:
                continue
            out_of_time = candidate.handle.runner.limit.left_s < 10 * (
                left_s - candidate.handle.runner.limit.left_s
            )
            noise = statistics.sampling_noise(candidate.rounds, eager.rounds)
            enough = effort.is_enough(number + 1, noise, time.perf_counter() - started)
            settled = len(self._confirmed(candidate)) >= 3 or number + 1 >= _ROUNDS_TO_ACCUSE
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
        self, runner: TimedRunner, arguments: list[Arguments], dry: bool = False
    ) -> tuple[Round, list[Slot], list[dict[str, Output]]]:
        if not dry and runner.kept and len(runner.rounds) < len(runner.kept.rounds):
            return runner.kept.rounds[len(runner.rounds)], [], []
        case, client = self._case, runner.handle.runner
        if self._prepared.reference.is_stateful and not dry:
            runner.handle.instantiate(case.weights)
        slots = runner.handle.lay_out([(each, case) for each in arguments])
        calls, built_s = [slot.call for slot in slots], client.builds.seconds
        started = time.perf_counter()
        ran = client.ask(RunnerCommands.time, calls=calls, core=self._core, dry=dry)
        # Work that the runner left on the device would hold this up.
        self._prepared.target.check()
        outside_s = time.perf_counter() - started - (client.builds.seconds - built_s)
        if len(ran.times_us) != len(slots):
            raise StatusError(Status.INVALID, "The candidate interfered with the judge's messages.")
        outputs = results_of(ran, slots)
        if not dry:
            runner.written_bytes = _written_bytes(outputs[0], case.expected)
        return Round(ran.times_us, outside_s * 1e6), slots, outputs

    def _confirmed(self, runner: TimedRunner) -> list[int]:
        overhead_us = stats.median(self._overheads_us)
        return [
            number for number, each in enumerate(runner.rounds) if each.is_confirmed(overhead_us)
        ]

    def _believable(
        self, runner: TimedRunner, disturbed: set[int]
    ) -> tuple[list[Round], list[int]]:
        """A round that the outside clock does not confirm is noise or a lie: drop it."""
        overhead_us, confirmed = stats.median(self._overheads_us), self._confirmed(runner)
        for kept in ([n for n in confirmed if n not in disturbed], confirmed):
            if len(kept) >= min(3, len(runner.rounds)):
                return [runner.rounds[number] for number in kept], kept
        corrected = [each.by_outside_clock(overhead_us) for each in runner.rounds]
        if not disturbed and all(each.is_impossible(overhead_us) for each in runner.rounds):
            claimed, seen = (
                format_us(min(r.median_us for r in rs)) for rs in (runner.rounds, corrected)
            )
            message = (
                f"The timing cannot be true: a call reports {claimed}, and the referee's own "
                f"clock gives at least {seen}."
            )
            raise StatusError(Status.INVALID, message)
        self._findings.warn("The runner's clock and the referee's disagree: the referee's is used.")
        return corrected, list(range(len(corrected)))

    def _usage(self, runner: TimedRunner) -> Usage:
        if runner.kept:
            return runner.kept.usage
        call = runner.handle.call_for(self._case)
        latency_us = stats.median(each.median_us for each in runner.rounds)
        usage = runner.handle.runner.ask(RunnerCommands.usage, call=call, latency_us=latency_us)
        if self._prepared.target.asynchronous or usage.peak_bytes is None:
            return usage
        # Resident memory does not rise for an output that fits into pages that are in use.
        return usage.model_copy(update={"peak_bytes": max(usage.peak_bytes, runner.written_bytes)})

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
            inputs = self._prepared.reference.draw_inputs(
                replace(centre_trial(seed, f"timed {number}"), values=self._trial.values)
            )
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

            yield replace(usual, inputs=map_inputs(rescaled, usual.inputs))


def _equal(first: list[object], second: list[object]) -> bool:
    return all(map(same_bits, input_tensors(first).values(), input_tensors(second).values()))


def _written_bytes(outputs: dict[str, Output], expected: dict[str, torch.Tensor | str]) -> int:
    return sum(
        math.prod(output.shape) * leaf.itemsize
        for path, output in outputs.items()
        if isinstance(leaf := expected.get(path), torch.Tensor)
        and output.materialised
        and not is_state(path)
    )


def idlest_core() -> int:
    """By the load since the last look."""
    loads = psutil.cpu_percent(percpu=True)
    allowed = psutil.Process().cpu_affinity()
    return min(reversed(allowed), key=lambda core: loads[core] if core < len(loads) else 100)

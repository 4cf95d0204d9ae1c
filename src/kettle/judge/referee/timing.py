"""Timing the candidate and the reference in turns, each in a runner, under the referee's clock."""

import contextlib
import itertools
import math
import random
import statistics as stats
import time
from collections.abc import Iterator
from dataclasses import replace

import psutil
import torch

from kettle.judge import device_lock
from kettle.judge.dtypes import same_bits
from kettle.judge.messages import Output, Usage
from kettle.judge.referee.correctness import Trials, results_of
from kettle.judge.referee.findings import Findings
from kettle.judge.referee.prepared_problem import PreparedProblem
from kettle.judge.referee.runner_handle import Slot
from kettle.judge.referee.timed_runner import (
    MOST_QUEUED_US,
    Chosen,
    TimedRunner,
    paired_speedup,
    rough_clocks,
)
from kettle.judge.referee.trials import Values, centre_trial
from kettle.judge.referee.values import holds_measurements, with_values
from kettle.judge.runner_commands import RunnerCommands
from kettle.judge.statistics import Effort, Round
from kettle.judge.step import Arguments, is_state
from kettle.judge.stopwatch import working_s
from kettle.problems.loading import describe
from kettle.problems.nested import input_tensors, map_inputs
from kettle.record.errors import StatusError
from kettle.record.units import format_us
from kettle.record.verdict import Baseline, Clock, Memory, Status, Times, Timing

_ROUND_US = 5_000
# A turn's first call takes the host up to 400 µs longer, so it counts only for a call this long.
_SINGLE_CALL_US = 20_000
_DRAWING_US = 15_000
_MAX_CALLS, _FEW_CALLS, _CHECKED = 8, 3, 2
_MOST_RESERVED_BYTES = 256 << 20
_ROUNDS_TO_ACCUSE = 12
_LONG_CALL_S = 0.2


def lead_for(launch_us: float) -> float:
    """Long enough for the host to enqueue a call, and the events around it."""
    return min(1.5 * launch_us, MOST_QUEUED_US) + 150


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
        self._lead_stretch = 1.0
        self._clocks: tuple[Clock, ...] = (
            ("latency", "device") if prepared.target.asynchronous else ("latency",)
        )

    def warm_up(self, runner: TimedRunner) -> None:
        """Others may use the device meanwhile, so no time that is taken here says much."""
        if runner.kept:
            runner.usage = runner.kept.usage
            return
        # Growing an arena waits for the driver, and later the whole device would wait too.
        runner.handle.reserve(min(_MAX_CALLS * self._case.size_bytes, _MOST_RESERVED_BYTES))
        arguments = next(self._fresh)
        self._turn(runner, [arguments])
        # That call may have changed its inputs.
        call = runner.handle.lay_out([(arguments, self._case)])[0].call
        started_s = working_s()
        usage = runner.handle.runner.ask(RunnerCommands.usage, call)
        runner.is_long = working_s() - started_s > _LONG_CALL_S
        if not self._prepared.target.asynchronous and usage.peak_bytes is not None:
            # Resident memory does not rise for an output that fits into pages that are in use.
            usage = Usage(peak_bytes=max(usage.peak_bytes, runner.written_bytes))
        runner.usage = usage

    def _choose_calls(self, runners: list[TimedRunner]) -> None:
        started = time.perf_counter()
        arguments = [next(self._fresh)]
        self._prepared.target.synchronize()
        drawing_us = (time.perf_counter() - started) * 1e6
        room = self._prepared.device.memory_bytes / 16 / (self._case.size_bytes + 1)
        most = 1 if self._prepared.reference.is_stateful else min(_DRAWING_US / drawing_us, room)
        for runner in (each for each in runners if not each.is_long):
            with _noting_fault(runner):
                call_us = self._turn(runner, arguments)[0].median_us
                wanted = max(_ROUND_US / call_us, 2) if call_us < _SINGLE_CALL_US else 1
                runner.calls = max(int(min(wanted, most, _MAX_CALLS)), 1)

    def measure(
        self, candidate: TimedRunner, references: dict[str, TimedRunner], effort: Effort
    ) -> None:
        """`references` starts with the eager one. Sets the timing and the memory."""
        self._choose_calls(runners := [candidate, *references.values()])
        self._lead_stretch = self._prepared.target.lead_stretch()
        with contextlib.ExitStack() as quiet:
            # A turn of many short calls has a median that passes over a stall.
            if min(each.calls for each in runners) <= _FEW_CALLS:
                quiet.enter_context(device_lock.without_new_contexts(self._prepared.device))
            disturbed = self._sample(candidate, list(references.values()), effort)
        kept = {clock: self._believable(candidate, clock, disturbed) for clock in self._clocks}
        times = candidate.times(kept)
        floor_us = self._floor_us(candidate.written_bytes, times)
        baselines = {
            name: self._against(candidate, each, kept)
            for name, each in references.items()
            if not each.fault
        }
        ours, theirs = candidate.usage.peak_bytes, references["eager"].usage.peak_bytes
        if ours is not None and theirs is not None:
            self._findings.memory = Memory(candidate_peak_bytes=ours, reference_peak_bytes=theirs)
        headline = baselines.pop("eager")
        self._findings.timing = Timing(
            candidate=times,
            reference=headline.times,
            inputs=self._case.inputs,
            floor_us=floor_us,
            baselines=baselines,
            **headline.model_dump(exclude={"times"}),
        )

    def _against(self, candidate: TimedRunner, other: TimedRunner, kept: Chosen) -> Baseline:
        found = {clock: paired_speedup(candidate, other, kept, clock) for clock in self._clocks}
        device_speedup, device_interval = found.get("device", (None, None))
        return Baseline(
            times=other.times(kept),
            speedup=found["latency"][0],
            speedup_ci95=found["latency"][1],
            device_speedup=device_speedup,
            device_speedup_ci95=device_interval,
        )

    def _sample(
        self, candidate: TimedRunner, references: list[TimedRunner], effort: Effort
    ) -> set[int]:
        """Returns the rounds in which another process used the device."""
        target, limit = self._prepared.target, candidate.handle.runner.limit
        elapsed_s, disturbed, throttled, clocks = 0.0, set(), set(), self._clocks
        for number in itertools.count():
            device_lock.give_way(target.synchronize, even_alone=True)
            started, left_s = time.perf_counter(), limit.left_s
            if target.is_busy():
                disturbed.add(number)
            self._round(candidate, references, clocks, turned=number % 2 == 0)
            references = [each for each in references if not each.fault]
            throttled.update(target.throttling())
            elapsed_s += time.perf_counter() - started
            if number == 0:
                continue
            rough = set().union(*(rough_clocks(candidate, e, clocks, effort) for e in references))
            confirmed = min(len(self._confirmed(candidate, clock)) for clock in self._clocks)
            settled = confirmed >= 3 or number + 1 >= _ROUNDS_TO_ACCUSE
            out_of_time = limit.left_s < 10 * (left_s - limit.left_s)
            enough = effort.is_enough(number + 1, not rough, elapsed_s, device_lock.has_queue())
            if out_of_time or (settled and enough):
                break
            is_sure = settled and not disturbed and number + 1 >= effort.fewest_rounds
            are_queued = all(each.is_queued for each in (candidate, *references))
            if is_sure and are_queued and "device" not in rough:
                # The host's noise takes far more rounds to average out.
                clocks = ("latency",)
        if throttled:
            self._findings.warn(
                f"The GPU slowed its clock during timing ({', '.join(sorted(throttled))})."
            )
        if disturbed:
            share = f"{len(disturbed)} of {number + 1}"
            self._findings.warn(f"Another process used the GPU in {share} timing rounds.")
        return disturbed

    def _round(
        self,
        candidate: TimedRunner,
        references: list[TimedRunner],
        clocks: tuple[Clock, ...],
        turned: bool,
    ) -> None:
        """Whoever goes second finds the device warmer, so the order turns round."""
        runners = [candidate, *references][:: -1 if turned else 1]
        arguments: list[Arguments] = []
        for clock in clocks:
            if clock == "latency" or any(each.is_queued for each in runners if not each.fault):
                # A runner could remember its results for values that it has seen.
                arguments.clear()
                arguments += itertools.islice(self._fresh, max(each.calls for each in runners))
            for runner in (each for each in runners if not each.fault):
                if clock == "device" and not runner.is_queued:
                    runner.rounds[clock].append(runner.rounds["latency"][-1])
                else:
                    with _noting_fault(runner):
                        self._counted_turn(runner, arguments[: runner.calls], clock)
        dry = self._turn(references[0], arguments[: candidate.calls], dry=True)[0]
        self._overheads_us.append(dry.outside_us)

    def _counted_turn(self, runner: TimedRunner, arguments: list[Arguments], clock: Clock) -> None:
        timed, slots, outputs = self._turn(runner, arguments, clock)
        runner.rounds[clock].append(timed)
        if runner.trials:
            for n in self._secret.sample(range(len(slots)), min(len(slots), _CHECKED)):
                runner.trials.check_timed(self._trial, slots[n], outputs[n])

    def _turn(
        self,
        runner: TimedRunner,
        arguments: list[Arguments],
        clock: Clock = "latency",
        dry: bool = False,
    ) -> tuple[Round, list[Slot], list[dict[str, Output]]]:
        number = len(runner.rounds["latency"])
        if not dry and runner.kept and number < len(runner.kept.rounds):
            return runner.kept.rounds[number], [], []
        case, client = self._case, runner.handle.runner
        if self._prepared.reference.is_stateful and not dry:
            runner.handle.instantiate(case.weights)
        slots = runner.handle.lay_out([(each, case) for each in arguments])
        calls, built_s = [slot.call for slot in slots], client.builds.seconds
        lead_us = lead_for(runner.launch_us) if clock == "device" else 0.0
        started = time.perf_counter()
        ran = client.ask(RunnerCommands.time, calls, self._core, dry, lead_us)
        # Work that the runner left on the device would hold this up.
        self._prepared.target.check()
        outside_s = time.perf_counter() - started - (client.builds.seconds - built_s)
        if len(ran.times_us) != len(slots):
            raise StatusError(Status.INVALID, "The candidate interfered with the judge's messages.")
        outputs = results_of(ran, slots)
        if not dry:
            runner.written_bytes = _written_bytes(outputs[0], case.expected)
            if not lead_us:
                runner.launch_us = min(ran.launch_us, max(ran.times_us))
        return Round(ran.times_us, outside_s * 1e6, lead_us * self._lead_stretch), slots, outputs

    def _overhead_us(self, rounds: list[Round]) -> float:
        """While those were taken. The device's clock may have had only the first rounds."""
        return stats.median(self._overheads_us[: len(rounds)])

    def _confirmed(self, runner: TimedRunner, clock: Clock) -> list[int]:
        overhead_us = self._overhead_us(runner.rounds[clock])
        return [n for n, each in enumerate(runner.rounds[clock]) if each.is_confirmed(overhead_us)]

    def _believable(self, runner: TimedRunner, clock: Clock, disturbed: set[int]) -> list[int]:
        """A round that the outside clock does not confirm is noise or a lie: drop it."""
        count, confirmed = len(runner.rounds[clock]), self._confirmed(runner, clock)
        for kept in ([n for n in confirmed if n not in disturbed], confirmed):
            if len(kept) >= min(3, count):
                return kept
        runner.claimed[clock] = runner.rounds[clock]
        runner.rounds[clock] = self._corrected(runner.rounds[clock], bool(disturbed))
        return list(range(count))

    def _corrected(self, rounds: list[Round], disturbed: bool) -> list[Round]:
        overhead_us = self._overhead_us(rounds)
        corrected = [each.by_outside_clock(overhead_us) for each in rounds]
        if not disturbed and all(each.is_impossible(overhead_us) for each in rounds):
            claimed, seen = (format_us(min(r.median_us for r in rs)) for rs in (rounds, corrected))
            message = (
                f"The timing cannot be true: a call reports {claimed}, and the referee's own "
                f"clock gives at least {seen}."
            )
            raise StatusError(Status.INVALID, message)
        self._findings.warn("The runner's clock and the referee's disagree: the referee's is used.")
        return corrected

    def _floor_us(self, written_bytes: int, times: Times) -> float | None:
        """Algebra can save any FLOPs and any reads, but the output has to be written."""
        device, median_us = self._prepared.device, min(times.median_us, times.device_us or math.inf)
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
        usual, number = self._trials.first_case().arguments, 0
        while True:
            number += 1
            inputs = self._prepared.reference.draw_inputs(
                replace(centre_trial(seed, f"timed {number}"), values=self._trial.values)
            )
            if list(map(describe, inputs)) != self._case.inputs or (
                number == 1 and _equal(inputs, usual.inputs)
            ):
                break
            usual = replace(usual, inputs=inputs)
            yield usual
        del inputs
        while True:
            factor = math.exp(self._secret.uniform(-0.2, 0))

            def rescaled(tensor: torch.Tensor, factor: float = factor) -> torch.Tensor:
                return (
                    with_values(tensor, tensor * factor) if holds_measurements(tensor) else tensor
                )

            yield replace(usual, inputs=map_inputs(rescaled, usual.inputs))


@contextlib.contextmanager
def _noting_fault(runner: TimedRunner) -> Iterator[None]:
    try:
        yield
    except StatusError as error:
        if not runner.may_fail:
            raise
        runner.fault = StatusError(error.status, str(error))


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

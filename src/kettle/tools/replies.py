"""Verdicts and devices in words, for a reader with a token budget: the cause comes first."""

from collections.abc import Iterator

from kettle.record.device import Device
from kettle.record.tables import format_table
from kettle.record.units import format_bytes, format_ci95, format_ratio, format_us
from kettle.record.verdict import (
    Baseline,
    Correctness,
    Diagnostic,
    Element,
    Mismatch,
    Status,
    Times,
    Timing,
    Verdict,
)
from kettle.tools.profile_reply import describe_profile
from kettle.tools.workload_table import workload_table

# About 800 tokens, since figures take more of them than prose does.
_PROFILE_CHARS = 2100
_MAX_PRINTED = 1000
_MOST_WORKLOADS = 12


def describe_verdict(verdict: Verdict, most_workloads: int | None = _MOST_WORKLOADS) -> str:
    lines = [f"{verdict.status}: {verdict.message}"]
    for diagnostic in verdict.diagnostics:
        lines += diagnostic_lines(diagnostic)
    if verdict.correctness and not (verdict.profile and verdict.status.passed):
        lines += _correctness_lines(verdict.correctness, verdict.status)
    room_chars = _PROFILE_CHARS
    if table := workload_table(verdict, most=most_workloads):
        lines.append(format_table(table.head, table.rows, right=table.head[1:]))
        room_chars += len(lines[-1])
        if table.left_out:
            lines.append(f"Left out: the {table.left_out:,} workloads with the largest speedups.")
        if verdict.memory or verdict.profile:
            lines.append(f"The rest is of the workload {verdict.workloads[0].name}.")
    elif verdict.timing:
        lines += _timing_lines(verdict.timing)
    if memory := verdict.memory:
        ours, theirs = map(format_bytes, (memory.candidate_peak_bytes, memory.reference_peak_bytes))
        lines.append(f"Peak memory: {ours}, against the reference's {theirs}.")
    if verdict.profile:
        median_us = verdict.timing.candidate.median_us if verdict.timing else None
        lines += describe_profile(verdict.profile, median_us, room_chars - sum(map(len, lines)))
    for extension in verdict.extensions:
        how = "from the cache" if extension.cached else f"in {extension.seconds:.1f} s"
        if extension.fallback_reason:
            lines.append(f"Stock build of {extension.name}, {how}: {extension.fallback_reason}")
        elif verdict.status is Status.BUILT:
            lines.append(f"Fast build of {extension.name}, {how}.")
    lines += [f"Note: {warning}" for warning in verdict.warnings]
    if printed := verdict.output.strip():
        half = _MAX_PRINTED // 2
        short = (
            printed if len(printed) <= _MAX_PRINTED else f"{printed[:half]}\n…\n{printed[-half:]}"
        )
        lines.append(f"It printed:\n{short}")
    return "\n".join(lines)


def diagnostic_lines(diagnostic: Diagnostic) -> Iterator[str]:
    yield f"line {diagnostic.line}: {diagnostic.message}" if diagnostic.line else diagnostic.message
    if diagnostic.source:
        yield f"    {diagnostic.source.strip()}"


def describe_device(device: Device) -> str:
    units = "multiprocessors" if device.target == "cuda" else "cores"
    clock = f" at up to {device.clock_mhz:,.0f} MHz" if device.clock_mhz else ""
    bandwidth = f", {device.bandwidth_gb_s:,.0f} GB/s at peak" if device.bandwidth_gb_s else ""
    lines = [
        f"{device.name} ({device.arch}), {device.cores} {units}{clock}",
        f"Memory: {format_bytes(device.memory_bytes)}{bandwidth}",
        f"L2 cache: {format_bytes(device.l2_bytes)}" + " a core" * (device.target == "cpu"),
    ]
    if device.dense_tflops:
        rates = ", ".join(f"{name} {rate:,.0f}" for name, rate in device.dense_tflops.items())
        lines.append(f"Dense peak TFLOP/s at that clock (tensor cores, but for fp32): {rates}")
    else:
        lines.append("Peak arithmetic rates are not known for this device.")
    return "\n".join([*lines, *(f"{name}: {fact}" for name, fact in device.details.items())])


def _correctness_lines(correctness: Correctness, status: Status) -> Iterator[str]:
    if correctness.failure:
        yield f"Trials passed before this one: {correctness.passed}."
        if correctness.failure.mismatch:
            yield from _mismatch_lines(correctness.failure.mismatch)
    elif status is Status.CORRECT and correctness.max_rel_error is not None:
        yield (
            f"Largest error: {correctness.max_abs_error:.2g} absolute, "
            f"{correctness.max_rel_error:.2g} relative."
        )
    if correctness.benchmark_pass is not None:
        refusal = next(filter(None, (e.refusal for e in correctness.benchmark_answers)), None)
        answer = f"fails it: {refusal.rstrip('.')}" if refusal else "passes it"
        yield f"{correctness.benchmark}'s own rule for values {answer}."
    if correctness.other_sizes:
        yield f"For information only: {correctness.other_sizes}"


def _mismatch_lines(mismatch: Mismatch) -> Iterator[str]:
    def element(label: str, found: Element) -> str:
        return f"{label} at {found.index}: expected {found.expected}, got {found.got}"

    yield element("First", mismatch.first)
    yield element("Worst", mismatch.worst)
    ranges = ", ".join(f"{low}:{high + 1}" for low, high in mismatch.wrong_ranges)
    yield f"All wrong elements lie in [{ranges}] of shape {mismatch.shape}."
    if mismatch.not_finite:
        yield (
            f"{mismatch.not_finite:,} of them are NaN or infinite on one side only. "
            "New tensors are filled with NaN, so these may never have been written."
        )
    if mismatch.limit:
        yield (
            f"Allowed: an rms error of {mismatch.limit:.2g} of the output's size, and a few times "
            "that in one row, column, tile or element."
        )


def _timing_lines(timing: Timing) -> Iterator[str]:
    def in_words(label: str, times: Times) -> str:
        queued = f", {format_us(times.queued_us)} when queued ahead" if times.queued_us else ""
        alone = f", {format_us(times.device_us)} on the device" if times.device_us else queued
        return (
            f"{label} ({times.precision}): median {format_us(times.median_us)}, mean "
            f"{format_us(times.mean_us)} ± {format_us(times.std_us)} "
            f"over {times.samples} calls{alone}"
        )

    def ratio(speedup: float, interval: tuple[float, float]) -> str:
        return f"{format_ratio(speedup)} ({format_ci95(interval)})"

    def on_the_device(label: str, each: Timing | Baseline) -> Iterator[str]:
        if each.device_speedup and each.device_speedup_ci95:
            yield f"{label} on the device: {ratio(each.device_speedup, each.device_speedup_ci95)}"

    yield in_words("Candidate", timing.candidate)
    yield in_words("Reference", timing.reference)
    yield f"Speedup: {ratio(timing.speedup, timing.speedup_ci95)} on {', '.join(timing.inputs)}"
    yield from on_the_device("Speedup", timing)
    for name, baseline in timing.baselines.items():
        yield in_words(f"Baseline {name}", baseline.times)
        yield f"Speedup over {name}: {ratio(baseline.speedup, baseline.speedup_ci95)}"
        yield from on_the_device(f"Speedup over {name}", baseline)

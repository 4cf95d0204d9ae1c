"""Machine code, the sanitizer's findings and measured peaks, in words."""

from collections.abc import Iterator, Sequence

from kettle.judge.candidate import Candidate
from kettle.profile.machine_code import MachineCode
from kettle.profile.sanitizer import SanitizerRun
from kettle.record.device import Device
from kettle.record.profile import Peaks
from kettle.record.units import format_bytes, format_us
from kettle.tools.replies import diagnostic_lines

_MAX_KERNELS, _MAX_OPCODES, _MAX_FAULTS = 8, 8, 4
_LISTING_CHARS = 10_000


def describe_machine_code(kernels: Sequence[MachineCode], listing: str) -> str:
    """`listing` is `sass`, `ptx` or `none`."""
    shown, lines = kernels[:_MAX_KERNELS], list[str]()
    for kernel in shown:
        lines += _summary(kernel)
        if listing != "none":
            code = kernel.sass if listing == "sass" else kernel.ptx
            lines += _cut(code, _LISTING_CHARS // len(shown)) or ["The binary holds no PTX."]
    if len(kernels) > len(shown):
        lines.append(f"{len(kernels) - len(shown)} more kernels: choose with the kernel argument.")
    return "\n".join(lines)


def _summary(kernel: MachineCode) -> Iterator[str]:
    def widths(pattern: str) -> str:
        wide, double = kernel.count(rf"{pattern}.*\.128"), kernel.count(rf"{pattern}.*\.64")
        return f"{kernel.count(pattern)} ({wide} of 16 bytes, {double} of 8)"

    loads, stores = kernel.count("LDL"), kernel.count("STL")
    local = f"{kernel.stack_bytes} B of stack, {loads} loads and {stores} stores"
    mix = ", ".join(f"{name} {count}" for name, count in kernel.mix()[:_MAX_OPCODES])
    tensor = ", ".join(f"{name} {count}" for name, count in kernel.mix() if name.endswith("MMA"))
    yield (
        f"{kernel.name.removeprefix('void ')[:100]}: {kernel.registers} registers, "
        f"{format_bytes(kernel.shared_bytes)} of static shared memory"
    )
    yield f"  {len(kernel.sass):,} instructions: {mix}"
    yield f"  Global loads: {widths('LDG(?!DEP)')}. Stores: {widths('STG')}."
    yield (
        f"  Tensor cores: {tensor or 'not used'}. "
        f"Spills and local arrays: {local if kernel.stack_bytes or loads or stores else 'none'}."
    )


def _cut(code: Sequence[str], room_chars: int) -> list[str]:
    for count, line in enumerate(code):
        if (room_chars := room_chars - len(line) - 1) < 0:
            return [*code[:count], f"[{len(code) - count:,} more lines]"]
    return list(code)


def describe_checks(checks: Sequence[SanitizerRun], candidate: Candidate) -> str:
    lines = []
    for check in sorted(checks, key=lambda check: not check.faults):
        clean = f"no errors at the {', '.join(check.sizes)} sizes" if check.sizes else "no result"
        if check.unseen_writers:
            lines.append(
                f"{check.tool}: cannot tell, as it misses what {', '.join(check.unseen_writers)} "
                "stores through the copy engine. A read below is an error only if nothing wrote it."
            )
        elif check.faults:
            lines.append(
                f"{check.tool}: errors in {len(check.faults)} place{'s' * (len(check.faults) > 1)}."
            )
        elif check.stopped:
            lines.append(f"{check.tool}: {clean}; it stopped: {check.stopped}.")
        else:
            lines.append(f"{check.tool}: {clean}.")
        for fault in check.faults[:_MAX_FAULTS]:
            lines += diagnostic_lines(candidate.diagnostic(fault.line, str(fault)))
    return "\n".join(lines)


def describe_peaks(peaks: Peaks, device: Device) -> str:
    def beside(measured: float, datasheet: float | None, unit: str) -> str:
        stated = f" (datasheet {datasheet:,.0f})" if datasheet else ""
        return f"{measured:,.{0 if measured >= 100 else 3 if measured < 1 else 1}f} {unit}{stated}"

    lines = [
        f"Measured on {device.name}:",
        f"Bandwidth: {beside(peaks.bandwidth_gb_s, device.bandwidth_gb_s, 'GB/s')}",
    ]
    for precision, tflops in peaks.tflops.items():
        rate = beside(tflops, device.dense_tflops.get(precision), "TFLOP/s")
        ridge = tflops * 1e3 / peaks.bandwidth_gb_s
        lines.append(f"{precision} products: {rate}, ridge at {ridge:.1f} FLOP/B")
    lines.append(f"The smallest kernel: {format_us(peaks.launch_us)}")
    if peaks.under_load:
        lines.append("Other programs were running, so these may be too low. They are not kept.")
    return "\n".join(lines)

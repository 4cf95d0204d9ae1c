"""A problem's least possible time on a device, and how near a candidate comes to it."""

from kettle.profile.bounds import Unavailable, rate
from kettle.record.device import Device
from kettle.record.profile import Bound, Peaks, Roofline, Work
from kettle.record.verdict import Times

# Until it is measured: about what any recent GPU takes for a kernel that does nothing.
_NOMINAL_LAUNCH_US = 3.0
# An fp32 number is two 16-bit halves, and three of their four products give the terms that matter.
_SPLIT_PRODUCTS = 3


def datasheet_peaks(device: Device, precision: str) -> Peaks | None:
    if device.bandwidth_gb_s is None or precision not in device.dense_tflops:
        return None
    return Peaks(
        bandwidth_gb_s=device.bandwidth_gb_s,
        tflops=device.dense_tflops,
        launch_us=_NOMINAL_LAUNCH_US,
        l2_bytes=device.l2_bytes,
    )


def roofline(work: Work, times: Times, datasheet: Peaks | None, measured: Peaks | None) -> Roofline:
    """The datasheet's peaks come first: no kernel can beat them, and they never change."""
    peaks, precision = datasheet or measured, times.precision or "fp32"
    if peaks is None or precision not in peaks.tflops:
        raise Unavailable(f"this device's {precision} peak is not known")
    if not work.moved_bytes:
        raise Unavailable("the reference moves no data")
    memory_us, compute_us = needed_us(work, peaks, precision)
    cached_us = min(work.written_bytes, peaks.l2_bytes) / peaks.bandwidth_gb_s / 1e3
    least_us = max(memory_us - cached_us, compute_us)
    peak_tflops = work.flops / compute_us / 1e6 if work.flops else peaks.tflops[precision]
    bound: Bound = "memory" if memory_us >= compute_us else "compute"
    attainable_us = 0.0
    if datasheet and measured and precision in measured.tflops:
        attainable_us = max(needed_us(work, measured, precision))
    busy_us = min(times.queued_us or times.median_us, times.median_us)
    is_floor = 0 < least_us <= busy_us
    return Roofline(
        work=work,
        precision=precision,
        peaks="datasheet" if datasheet else "measured",
        peak_gb_s=peaks.bandwidth_gb_s,
        peak_tflops=peak_tflops,
        intensity=work.flops / work.moved_bytes,
        ridge=peak_tflops * 1e3 / peaks.bandwidth_gb_s,
        bound="latency" if max(memory_us, compute_us) < peaks.launch_us else bound,
        least_us=least_us if is_floor else min(max(memory_us, compute_us), busy_us),
        attainable_us=attainable_us if 0 < attainable_us <= busy_us else None,
        sol_pct=100 * (least_us / times.median_us) if is_floor else None,
        bandwidth_gb_s=rate(work.moved_bytes / busy_us / 1e3, peaks.bandwidth_gb_s),
        tflops=rate(work.flops / busy_us / 1e6, peak_tflops),
    )


def needed_us(work: Work, peaks: Peaks, precision: str) -> tuple[float, float]:
    """For the bytes, and for the FLOPs."""
    rates = peaks.tflops
    halves = max(rates.get("fp16", 0), rates.get("bf16", 0))
    # A kernel may widen its numbers, and TF32 has no more digits than fp16.
    product_rate = max(rates["fp32"], halves / (_SPLIT_PRODUCTS if precision == "fp32" else 1))
    byte_rate = max(product_rate, 2 * halves)
    wide_flops = work.product_flops - work.byte_product_flops
    products_us = (wide_flops / product_rate + work.byte_product_flops / byte_rate) / 1e6
    # Outside tensor cores, packed halves run at twice the fp32 rate. The two units overlap.
    packing = 2 if precision in ("fp16", "bf16") else 1
    others_us = work.other_flops / (packing * rates["fp32"]) / 1e6
    return work.moved_bytes / peaks.bandwidth_gb_s / 1e3, max(products_us, others_us)

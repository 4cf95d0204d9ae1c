"""The geometry of a roofline plot, on logarithmic axes."""

from collections.abc import Sequence
from dataclasses import dataclass

from kettle.record.profile import Roofline
from kettle.record.verdict import Timing
from kettle.report.axes import log_axis, tick_label

_FRAME = 52, 346, 12, 186


@dataclass(frozen=True)
class RooflinePlot:
    roof: list[tuple[float, float]]
    points: list[tuple[str, float, float]]
    """Each keeps the name that it was given."""
    x_ticks: list[tuple[str, float]]
    y_ticks: list[tuple[str, float]]
    frame: tuple[int, int, int, int]


def plot_under_roof(
    points: Sequence[tuple[str, float, float]],
    intensities: Sequence[float],
    peak_gb_s: float,
    peak_tflops: float,
    frame: tuple[int, int, int, int] = _FRAME,
) -> RooflinePlot:
    """A point has a name, its FLOPs for each byte, and its TFLOP/s."""
    left, right, top, bottom = frame
    ridge = 1e3 * peak_tflops / peak_gb_s
    x = log_axis([ridge, *intensities], left, right, margin=1.5)
    corners = [(at, peak_tflops * min(1, at / ridge)) for at in (x.values[0], ridge, x.values[-1])]
    rates = [tflops for _, tflops in corners] + [tflops for _, _, tflops in points]
    y = log_axis(rates, bottom, top, margin=1.2)
    return RooflinePlot(
        roof=[(x.at(intensity), y.at(tflops)) for intensity, tflops in corners],
        points=[(name, x.at(intensity), y.at(tflops)) for name, intensity, tflops in points],
        x_ticks=x.ticks(tick_label),
        y_ticks=y.ticks(lambda tflops: tick_label(tflops * 1e12)),
        frame=frame,
    )


def roofline_plot(roof: Roofline, timing: Timing | None) -> RooflinePlot | None:
    """The kernel is `own`, and the reference `other`. A problem with no arithmetic has no plot."""
    if not (roof.work.flops and roof.intensity):
        return None
    ceiling = min(roof.peak_tflops, roof.intensity * roof.peak_gb_s / 1e3)
    times = {"other": timing.reference, "own": timing.candidate} if timing else {}
    rates = {style: roof.work.flops / each.median_us / 1e6 for style, each in times.items()}
    points = [(style, roof.intensity, r) for style, r in rates.items() if r <= 1.05 * ceiling]
    return plot_under_roof(points, [roof.intensity], roof.peak_gb_s, roof.peak_tflops)

"""Figures as people read them."""

import math

_PREFIXES = dict(enumerate(("µ", "m", "", "k", "M", "G", "T", "P", "E"), start=-2))


def format_us(time_us: float) -> str:
    if time_us >= 1e6:
        return f"{time_us / 1e6:,.2f} s"
    if time_us >= 1e3:
        return f"{time_us / 1e3:.2f} ms" if time_us < 1e5 else f"{time_us / 1e3:.1f} ms"
    return f"{time_us:.1g} µs" if 0 < time_us < 0.05 else f"{time_us:.1f} µs"


def format_s(time_s: float) -> str:
    if time_s < 59.95:
        return f"{time_s:.1f} s"
    minutes, seconds = divmod(round(time_s), 60)
    return f"{minutes} min {seconds} s" if minutes < 60 else f"{minutes // 60} h {minutes % 60} min"


def format_prefixed(value: float, unit: str) -> str:
    """Three digits, with the SI prefix that suits them: 4.5 J, 67.1 MFLOP."""
    rounded = float(f"{value:.3g}")
    power = min(max(math.floor(math.log10(rounded) / 3), -2), 6) if rounded else 0
    return f"{rounded / 1000**power:.3g} {_PREFIXES[power]}{unit}"


def format_count(count: float) -> str:
    if count >= 999.5e6:
        return f"{count / 1e9:,.2f}B"
    return f"{count / 1e6:.2f}M" if count >= 999_999.5 else f"{count:,.0f}"


def format_bytes(size_bytes: int) -> str:
    for unit, scale in (("TiB", 2**40), ("GiB", 2**30), ("MiB", 2**20), ("KiB", 2**10)):
        if size_bytes >= scale:
            return f"{size_bytes / scale:.1f} {unit}"
    return f"{size_bytes} B"


def format_ratio(ratio: float) -> str:
    if ratio >= 100:
        return f"{ratio:,.0f}×"
    return f"{ratio:.2f}×" if ratio >= 0.1 else f"{ratio:.2g}×"


def format_ci95(interval: tuple[float, float]) -> str:
    return f"95%: {' to '.join(map(format_ratio, interval))}"


def format_pct(pct: float) -> str:
    return f"{pct:.0f}%" if pct >= 10 else f"{pct:.2g}%"

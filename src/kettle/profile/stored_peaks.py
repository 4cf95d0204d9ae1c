"""A device's measured peaks, kept in the cache."""

import contextlib
import hashlib
from pathlib import Path

from kettle.judge.client import Judge
from kettle.record.device import Device
from kettle.record.profile import Peaks
from kettle.record.replacing import replace_file
from kettle.settings import cache_folder


def stored_peaks(device: Device) -> Peaks | None:
    try:
        return Peaks.model_validate_json(_path(device).read_bytes())
    except (OSError, ValueError):
        return None


def measured_peaks(judge: Judge) -> Peaks:
    """Measures them unless they are stored. Those from a busy machine serve only this once."""
    if peaks := stored_peaks(judge.device):
        return peaks
    peaks = judge.measure_peaks()
    if not peaks.under_load:
        with contextlib.suppress(OSError):
            replace_file(_path(judge.device), peaks.model_dump_json().encode())
    return peaks


def _path(device: Device) -> Path:
    key = hashlib.sha256(device.model_dump_json().encode()).hexdigest()[:16]
    return cache_folder() / "idle-peaks" / f"{key}.json"

"""The environment variables that kettle's own behaviour depends on.

Each is read when a pool or a judge is made and not at import, so a program can still set it.
"""

import os
from pathlib import Path

from kettle.record.errors import usage_error

TOKEN_VARIABLE = "KETTLE_TOKEN"


def cache_folder() -> Path:
    if chosen := os.environ.get("KETTLE_CACHE"):
        return Path(chosen).expanduser().absolute()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "kettle")


def server_token() -> str:
    return os.environ.get(TOKEN_VARIABLE, "")


def outage_s() -> int:
    """How long requests wait for a server to come back, when all of them are down."""
    given = os.environ.get("KETTLE_OUTAGE_SECONDS", "").strip() or "300"
    if not (given.isdecimal() and len(given) < 10):
        raise usage_error("KETTLE_OUTAGE_SECONDS must be a whole number.")
    return int(given)


def cuda_home() -> str | None:
    return os.environ.get("CUDA_HOME") or os.environ.get("CUDA_PATH")


def flashinfer_dataset() -> Path | None:
    """SOL-ExecBench's variable, or else FlashInfer-Bench's, for where safetensors files lie."""
    given = os.environ.get("FLASHINFER_TRACE_DIR") or os.environ.get("FIB_DATASET_PATH")
    return Path(given).expanduser().absolute() if given else None


def chosen_gpus() -> list[str] | None:
    """The entries of CUDA_VISIBLE_DEVICES, or None where it is not set."""
    chosen = os.environ.get("CUDA_VISIBLE_DEVICES")
    return None if chosen is None else [entry.strip() for entry in chosen.split(",")]

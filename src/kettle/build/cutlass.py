"""Finding CUTLASS's headers, so that a candidate needs no path for them."""

import importlib.util
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

GET_CUTLASS = "run `pip install nvidia-cutlass`, or set CUTLASS_PATH to a checkout"


@dataclass(frozen=True)
class Cutlass:
    root: Path
    version: str
    installed_ns: int

    @property
    def includes(self) -> list[Path]:
        return [self.root / "include", self.root / "tools/util/include"]


def find_cutlass() -> Cutlass | None:
    for root in _places():
        header = root / "include/cutlass/version.h"
        if header.is_file():
            text = header.read_text(encoding="utf-8", errors="replace")
            parts = re.findall(r"#define CUTLASS_(?:MAJOR|MINOR|PATCH) +(\d+)", text)
            return Cutlass(root, ".".join(parts) or "unknown", header.stat().st_mtime_ns)
    return None


def _places() -> Iterator[Path]:
    if chosen := os.environ.get("CUTLASS_PATH"):
        yield Path(chosen).expanduser().absolute()
    if (wheel := importlib.util.find_spec("cutlass_library")) and wheel.origin:
        yield Path(wheel.origin).parent / "source"

"""Putting a capture in its folder, whole or not at all."""

import contextlib
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from kettle.record.capture import MANIFEST
from kettle.record.errors import usage_error, writing

DEFAULT_TOP = 10


@contextlib.contextmanager
def drafting(out: Path) -> Iterator[Path]:
    """Yields an empty folder, whose files go to `out` if all goes well."""
    with writing(out, "give another folder for the capture"):
        if out.exists() and (not out.is_dir() or any(out.iterdir())):
            what = "holds a capture" if (out / MANIFEST).is_file() else "is not an empty folder"
            raise usage_error(f"{out} {what}: remove it, or give another folder for the capture.")
        is_new = not out.exists()
        out.mkdir(parents=True, exist_ok=True)
        draft = Path(tempfile.mkdtemp(prefix=".draft", dir=out)).absolute()
    try:
        yield draft
        files = sorted(draft.iterdir(), key=lambda each: each.name == MANIFEST)
        if taken := [each.name for each in files if (draft.parent / each.name).exists()]:
            raise usage_error(
                f"{out / taken[0]} was written while the model ran: give the capture a folder "
                "of its own."
            )
        for file in files:
            file.rename(draft.parent / file.name)
    finally:
        shutil.rmtree(draft)
        if is_new and not any(draft.parent.iterdir()):
            draft.parent.rmdir()

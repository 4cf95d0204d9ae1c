"""Telling the user why the first build on a machine is slow."""

import contextlib
import threading
from collections.abc import Iterator

import typer

from kettle.build.prebuilt import is_precompiling
from kettle.settings import cache_folder

NOTICE = "Precompiling PyTorch's headers. This is done once, and later builds take seconds."
_LOOK_EVERY_S = 0.5


@contextlib.contextmanager
def notice_of_precompiling() -> Iterator[None]:
    """The build may be several processes away, so this watches the cache that they share."""
    done = threading.Event()

    def watch() -> None:
        while not done.wait(_LOOK_EVERY_S):
            if is_precompiling(cache_folder()):
                typer.echo(f"{NOTICE} `kettle doctor --warm` does it ahead.", err=True)
                return

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield
    finally:
        done.set()

"""Running a candidate in a confined process of its own, under one of NVIDIA's tools."""

import contextlib
import pickle
import re
import site
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from kettle.judge.standalone_job import JOB_FILE, SAYS, StandaloneJob
from kettle.profile.bounds import Unavailable
from kettle.sandbox.command import Finished, run_confined
from kettle.sandbox.environment import on_gpu
from kettle.targets.programs import find_program

_SETTINGS = {
    # The tools otherwise reach their target by TCP, which the sandbox refuses.
    "NV_COMPUTE_PROFILER_LOCAL_CONNECTION_OVERRIDE": "uds",
    "NV_COMPUTE_SANITIZER_LOCAL_CONNECTION_OVERRIDE": "uds",
    "OPENBLAS_NUM_THREADS": "1",
}


def require(program: str) -> str:
    if (path := find_program(program)) is None:
        raise Unavailable(f"{program} is not installed")
    return path


@contextlib.contextmanager
def scratch() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="kettle-", ignore_cleanup_errors=True) as folder:
        yield Path(folder)


def run_standalone(
    job: StandaloneJob,
    tool: Sequence[str],
    folder: Path,
    timeout_s: float,
    settings: Mapping[str, str] | None = None,
    script: str = "kettle.judge.runner.standalone",
) -> Finished:
    """`tool` is the start of a command line, and may be empty."""
    (folder / JOB_FILE).write_bytes(pickle.dumps(job))
    home = {"HOME": str(folder), "PYTHONUSERBASE": site.getuserbase()}
    return run_confined(
        [*tool, sys.executable, "-P", "-m", script],
        folder,
        timeout_s,
        {**_SETTINGS, **home, **on_gpu(job.gpu), **(settings or {})},
        gpu=job.target == "cuda",
        memory_bytes=job.memory_bytes,
    )


def said(output: str, word: str) -> list[str]:
    """What followed `word` in the process's own reports."""
    return re.findall(rf"^{SAYS}{word} (.*)$", output, re.MULTILINE)


def cause_of(done: Finished) -> str:
    """Why a run gave nothing: the candidate's error, or the tool's, or the last lines."""
    if done.timed_out:
        return "it ran out of time"
    lines = [line.strip("= ") for line in done.output.splitlines() if line.strip("= ")]
    # `what():` is how C++ tells of an exception that ended the process.
    errors = [line for line in lines if line.startswith(("ERROR==", "Error:", "what():"))]
    told = " | ".join([*errors[:2], *said(done.output, "failed")] or lines[-3:])
    return told[-400:].rstrip(".") or f"it exited with status {done.returncode}"

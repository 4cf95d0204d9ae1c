"""Capturing a script, in a process of its own. Nothing here imports torch."""

import importlib.util
import os
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from kettle.capture.folder import drafting
from kettle.judge.process.child import describe_exit
from kettle.record.base import Record
from kettle.record.capture import MANIFEST, Capture, UserScript
from kettle.record.errors import StatusError, missing_extra, usage_error
from kettle.record.verdict import Status, Verdict

FAILURE = "failure.json"


class CaptureJob(Record):
    script: UserScript
    folder: Path
    top: int
    model: str | None


def capture_script(
    path: Path, arguments: Sequence[str], out: Path, top: int, model: str | None
) -> Capture:
    """The script has the user's environment and standard input, and prints to standard error."""
    if not path.is_file():
        raise usage_error(f"{path} is not a file: give the Python script that runs your model.")
    if importlib.util.find_spec("torch") is None:
        raise missing_extra("PyTorch", "torch")
    script = UserScript(
        path=os.path.abspath(path), arguments=list(arguments), working_folder=os.getcwd()
    )
    with drafting(out) as draft:
        job = CaptureJob(script=script, folder=draft, top=top, model=model)
        command = [sys.executable, "-P", "-m", "kettle.capture.child", job.model_dump_json()]
        code = subprocess.run(command, stdout=2, check=False).returncode
        if (draft / FAILURE).exists():
            failure = Verdict.model_validate_json((draft / FAILURE).read_bytes())
            raise StatusError(failure.status, failure.message)
        if not (draft / MANIFEST).exists():
            message = f"The script's process {describe_exit(code)} before the capture was done."
            raise StatusError(Status.NOT_JUDGED, message)
        return Capture.read(draft)

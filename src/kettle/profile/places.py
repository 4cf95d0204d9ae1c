"""From the places that NVIDIA's tools name to lines of the candidate file."""

import re
from pathlib import PurePosixPath

from kettle.build.lines import candidate_line
from kettle.judge.standalone_job import CANDIDATE_FILE, StandaloneJob
from kettle.record.profile import function_name


def line_of(job: StandaloneJob, kernel: str, file: str, line: int) -> int | None:
    """None for a place in a header. Every extension has a `cuda.cu`, so `kernel` picks one."""
    if PurePosixPath(file).name == CANDIDATE_FILE:
        return line or None
    word = re.compile(rf"\b{re.escape(function_name(kernel))}\b")
    specs = [each.spec for each in job.staging.extensions if each.spec.cuda_sources]
    spec = max(specs, key=lambda each: any(map(word.search, each.cuda_sources)), default=None)
    return candidate_line(spec, job.candidate.code, file, line) if spec else None


def definition_line(code: str, kernel: str) -> int | None:
    name = re.escape(function_name(kernel))
    found = re.search(rf"(?:\bdef\s+|__global__[^;{{]*?\b)({name})\s*\([^;]*?[{{:]", code)
    return code.count("\n", 0, found.start(1)) + 1 if found else None

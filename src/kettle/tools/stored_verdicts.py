"""Verdicts that are kept in the cache, for callers who would rather not wait for the same again."""

import contextlib
import hashlib
import re
import time
from collections.abc import Callable
from pathlib import Path

from pydantic import ValidationError

from kettle import __version__
from kettle.judge.candidate import Candidate
from kettle.judge.options import JudgeOptions
from kettle.problems.source import ProblemSource
from kettle.problems.travel import data_paths
from kettle.record.device import Device
from kettle.record.replacing import replace_file
from kettle.record.verdict import Seconds, Status, Verdict
from kettle.settings import cache_folder

# These may be the moment's fault, as may a status that says nothing about the candidate.
_PASSING_TROUBLE = (Status.TIMEOUT, Status.OUT_OF_MEMORY)


def stored_verdict(
    problem: ProblemSource,
    candidate: Candidate,
    options: JudgeOptions,
    timing: bool,
    device: Device,
    judge: Callable[[], Verdict],
) -> Verdict:
    """The one that is stored, or else that of `judge`, which is then stored."""
    files = [(candidate.code, candidate.path), *((f.code, f.path) for f in options.baseline_files)]
    if any(_may_read_files(*each, problem) for each in files):
        return judge()
    started_s = time.monotonic()
    data = [(name, path.stat().st_ctime_ns) for name, path in data_paths(problem).items()]
    judged = (problem.text, problem.variant, problem.files.modules, data, candidate.code)
    how = (__version__, candidate.note, options.model_dump_json(), timing, device.model_dump_json())
    digest = hashlib.sha256(ascii((judged, how)).encode()).hexdigest()
    path = cache_folder() / "verdicts" / digest[:2] / f"{digest}.json"
    with contextlib.suppress(OSError, ValidationError):
        verdict = Verdict.model_validate_json(path.read_bytes())
        seconds = Seconds(total=time.monotonic() - started_s)
        seed = verdict.seed if options.seed is None else options.seed
        return verdict.model_copy(update={"reused": True, "seconds": seconds, "seed": seed})
    verdict = judge()
    if verdict.status.is_judged and verdict.status not in _PASSING_TROUBLE:
        # Candidates can read the cache, and a seed that was given may be used again.
        secret = None if options.seed is None else {"seed"}
        with contextlib.suppress(OSError):
            replace_file(path, verdict.model_dump_json(exclude=secret).encode())
    return verdict


def _may_read_files(code: str, path: str | None, problem: ProblemSource) -> bool:
    """Whether it names anything in a folder that it imports from, which may have changed since."""
    words, own = set(re.findall(r"\w+", code)), Path(path) if path else None
    folders = [*map(Path, problem.import_folders), *([own.parent] if own else [])]
    names = (e.name.partition(".")[0] for folder in folders for e in folder.glob("*") if e != own)
    return "__file__" in words or any(words >= set(re.findall(r"\w+", n)) for n in names if n)

"""A candidate's file: reading it, and building it once."""

from pathlib import Path

from kettle.judge.candidate import Candidate
from kettle.judge.client import Judge
from kettle.judge.options import JudgeOptions
from kettle.record.text import read_source
from kettle.record.verdict import Verdict


def read_candidate(path: Path) -> Candidate:
    return Candidate.from_text(read_source(path, "candidate"), str(path.absolute()))


def build_file(path: Path, arch: str | None) -> Verdict:
    candidate = read_candidate(path)
    with Judge(None, JudgeOptions()) as judge:
        return judge.build(candidate, arch)

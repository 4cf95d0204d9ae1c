"""A candidate's file: reading it, and building it once."""

from pathlib import Path

from kettle.formats.solutions import is_solution_file, read_solution, solution_code
from kettle.judge.candidate import Candidate
from kettle.judge.client import Judge
from kettle.judge.options import JudgeOptions
from kettle.record.text import read_source
from kettle.record.verdict import Verdict


def read_candidate(path: Path) -> Candidate:
    if is_solution_file(path):
        solution = read_solution(path)
        needs_no_kernel = solution.spec.only_calls_libraries
        return Candidate(code=solution_code(solution), needs_no_kernel=needs_no_kernel)
    return Candidate.from_text(read_source(path, "candidate"), str(path.absolute()))


def build_file(path: Path, arch: str | None) -> Verdict:
    candidate = read_candidate(path)
    with Judge(None, JudgeOptions()) as judge:
        return judge.build(candidate, arch)

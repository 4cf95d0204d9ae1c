"""One candidate's file on a workbench of its own, as the commands judge it."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from kettle.api.inputs import resolve_candidate
from kettle.executor.choice import Remote, open_executor
from kettle.judge.candidate import Candidate
from kettle.judge.options import JudgeOptions
from kettle.problems.source import find_problem
from kettle.tools.workbench import Workbench


@contextlib.contextmanager
def open_files(
    problem: str, path: Path, options: JudgeOptions, remote: Remote
) -> Iterator[tuple[Workbench, Candidate]]:
    source, candidate = find_problem(problem), resolve_candidate(path, travels=remote is not None)
    with open_executor(1, remote) as executor:
        yield Workbench(source, options, executor), candidate

"""One candidate's file on a workbench of its own, as the commands judge it."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from kettle.api.inputs import resolve_candidate
from kettle.executor.choice import Remote, open_executor
from kettle.judge.candidate import Candidate
from kettle.judge.options import JudgeOptions
from kettle.problems.source import find_problem
from kettle.record.verdict import Status, Verdict
from kettle.tools.workbench import Workbench


@contextlib.contextmanager
def open_files(
    problem: str, path: Path, options: JudgeOptions, remote: Remote
) -> Iterator[tuple[Workbench, Candidate]]:
    source, candidate = find_problem(problem), resolve_candidate(path, travels=remote is not None)
    with open_executor(1, remote) as executor:
        yield Workbench(source, options, executor), candidate


def profile_reference(
    problem: str, options: JudgeOptions, remote: Remote, counters: bool, energy: bool
) -> Verdict:
    """The problem's `Model` stands as the candidate, so it is timed against itself."""
    source = find_problem(problem)
    options = options.model_copy(update={"allow_pytorch": True, "allow_output_reuse": True})
    with open_executor(1, remote) as executor:
        bench = Workbench(source, options, executor)
        verdict = bench.profile(Candidate(code="ModelNew = Model\n"), counters, energy)
    if verdict.status is Status.CORRECT:
        return verdict.model_copy(update={"message": "This is the profile of the reference."})
    if verdict.status.is_judged:
        message = f"The reference fails in the candidate's place: {verdict.message}"
        return Verdict(status=Status.BAD_PROBLEM, message=message)
    return verdict

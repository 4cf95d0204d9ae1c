"""Timing two candidates in turns."""

from kettle.executor.base import Executor
from kettle.judge.candidate import Candidate
from kettle.judge.options import BaselineFile, JudgeOptions
from kettle.problems.source import ProblemSource
from kettle.record.comparison import SECOND, PairedResult, paired_result
from kettle.record.verdict import Clock, Status
from kettle.tools.workbench import Workbench


def compare_candidates(
    problem: ProblemSource,
    a: Candidate,
    b: Candidate,
    options: JudgeOptions,
    executor: Executor,
    clock: Clock | None = None,
) -> PairedResult:
    """Both face all the trials. Either may be plain PyTorch, or a wrapper of a library."""
    options = options.model_copy(update={"allow_pytorch": True})
    second = Workbench(problem, options, executor).check(b, timing=False)
    if second.status is not Status.CORRECT:
        return paired_result(None, second, clock)
    baseline = BaselineFile(name=SECOND, code=b.code, path=b.path)
    options = options.model_copy(update={"baselines": (), "baseline_files": (baseline,)})
    return paired_result(Workbench(problem, options, executor).check(a), second, clock)

"""The tool that tunes a candidate's constants."""

from kettle.judge.candidate import Candidate
from kettle.record.bench import ToolResult
from kettle.record.errors import StatusError, verdict_of
from kettle.tools.handlers import result_with
from kettle.tools.registry import TUNE, TUNE_BUDGET
from kettle.tools.replies import describe_verdict
from kettle.tune.progress import Progress
from kettle.tune.result import describe_tuning
from kettle.tune.space import DeclarationError
from kettle.tune.steps import WorkloadJudge, tune_candidate, tuned
from kettle.tune.tuner import TuningOptions


def tune_kernel(candidate: Candidate, judge: WorkloadJudge, seed: int, jobs: int) -> ToolResult:
    """The result has the file with the values that are kept, and the verdict on that file."""
    try:
        options = TuningOptions(most=TUNE_BUDGET, jobs=jobs)
        tuning = tune_candidate(candidate, judge, Progress(seed=seed), options)
    except DeclarationError as error:
        # As a verdict, its status would end the episode for a fault of the problem.
        return ToolResult.of(TUNE, False, str(error))
    except StatusError as error:
        return result_with(TUNE, candidate.code, verdict_of(error))
    text = f"{describe_tuning(tuning)}\n{describe_verdict(tuning.verdict)}"
    result = ToolResult.of(TUNE, tuning.status.passed, text, tuned(candidate, tuning).code)
    return result.model_copy(update={"verdict": tuning.verdict})

"""The tool that tunes a candidate's constants."""

from kettle.judge.candidate import Candidate
from kettle.record.bench import ToolResult
from kettle.record.errors import StatusError, verdict_of
from kettle.tools.handlers import result_with
from kettle.tools.registry import TUNE, TUNE_BUDGET
from kettle.tools.replies import describe_verdict
from kettle.tune.progress import Progress
from kettle.tune.result import describe_tuning
from kettle.tune.search import usual_budget
from kettle.tune.space import DeclarationError, Space
from kettle.tune.tuner import Measure, Tuner


def tune_kernel(candidate: Candidate, measure: Measure, seed: int) -> ToolResult:
    """The result has the file with the values that are kept, and the verdict on that file."""
    try:
        space = Space(candidate)
        tuner = Tuner(space, measure, Progress(seed=seed))
        tuning = tuner.run(min(usual_budget(space.shape), TUNE_BUDGET))
    except DeclarationError as error:
        # As a verdict, its status would end the episode for a fault of the problem.
        return ToolResult.of(TUNE, False, str(error))
    except StatusError as error:
        return result_with(TUNE, candidate.code, verdict_of(error))
    text = f"{describe_tuning(tuning)}\n{describe_verdict(tuning.verdict)}"
    code = space.candidate(space.setting(tuning.values)).code
    result = ToolResult.of(TUNE, tuning.status.passed, text, code)
    return result.model_copy(update={"verdict": tuning.verdict})

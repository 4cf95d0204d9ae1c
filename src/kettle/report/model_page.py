"""The page of an optimised model: before and after, each kernel's part, and what was left out."""

from kettle.capture.summary import stands_for
from kettle.record.capture import Capture
from kettle.record.optimized import OptimizedModel
from kettle.report.rendering import render, script_of

_ORIGINS = {"best_known": "best known", "start": "your own", "search": "from the search"}


def render_model_page(result: OptimizedModel, capture: Capture) -> str:
    return render(
        "model.html",
        result=result,
        capture=capture,
        problems={each.problem: each for each in capture.problems},
        stands_for=stands_for,
        origins=_ORIGINS,
        script=script_of("trace"),
    )

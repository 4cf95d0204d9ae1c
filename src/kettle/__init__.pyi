from kettle.api.inputs import Source
from kettle.api.pool import Pool, acheck, check
from kettle.capture.entry import capture_model
from kettle.problems.loading import load_problem
from kettle.problems.popcorn import popcorn_pri
from kettle.record.verdict import Status, Verdict

__version__: str
__all__ = [
    "Pool",
    "Source",
    "Status",
    "Verdict",
    "acheck",
    "capture_model",
    "check",
    "load_problem",
    "popcorn_pri",
]

"""What the coordinator and the survey of a kernel tell each other."""

from kettle.judge.standalone_job import StandaloneJob

KERNEL_FOLDER = "kernel"
WIDE_SPEC_FILE = "wide.json"
"""The spec that holds if the judge passes the further workloads."""
FURTHER_FILE = "further.json"
"""Those workloads, as `resizing` takes them."""
NOTES_FILE = "notes.txt"


class SurveyJob(StandaloneJob):
    name: str
    class_name: str | None
    functions: tuple[str, ...]
    languages: tuple[str, ...]
    backward: bool
    is_tried_in_model: bool
    """Whether the whole model's outputs will show if it is wrong for another layer."""
    error_seen: float
    """The largest relative error in the verdict."""

"""Where KernelBench's plain rule and kettle part, and why."""

from typing import Literal

from kettle.compat.results import is_loaded
from kettle.compat.run_folder import Published, Sample
from kettle.record.base import Record
from kettle.record.verdict import Status, Verdict

_CAUSES = (
    *("compilation_error", "runtime_error", "cuda_error", "correctness_issue"),
    *("other_error", "error"),
)
_MAX_CAUSE_CHARS = 300
_TOO_STRICT = (
    "The error is within kettle's limit, which follows the size of the outputs, and over the fixed "
    "tolerance of allclose."
)


class AuditRow(Record):
    file: str
    problem: int
    sample: int
    status: Status
    why: str


class Disagreement(AuditRow):
    plain_pass: bool | None
    """None where kettle stopped before it saw an output that the plain rule could compare."""
    plain_source: Literal["published", "estimated"]


def row_of(sample: Sample, verdict: Verdict) -> AuditRow:
    return AuditRow(
        file=sample.path.name,
        problem=sample.problem,
        sample=sample.number,
        status=verdict.status,
        why=verdict.message,
    )


def disagreement(
    sample: Sample, verdict: Verdict, published: Published | None
) -> Disagreement | None:
    plain_pass = published.correctness if published else _estimate(verdict)
    if not verdict.status.is_judged or plain_pass is verdict.status.passed:
        return None
    fields = row_of(sample, verdict).model_dump()
    if verdict.status.passed:
        fields["why"] = _why_it_failed(verdict, published)
    return Disagreement(
        **fields, plain_pass=plain_pass, plain_source="published" if published else "estimated"
    )


def _estimate(verdict: Verdict) -> bool | None:
    if not is_loaded(verdict):
        return False
    return verdict.correctness.kernelbench_pass if verdict.correctness else None


def _why_it_failed(verdict: Verdict, published: Published | None) -> str:
    """For a candidate that kettle passes."""
    if published is None:
        return _TOO_STRICT
    metadata = published.metadata or {}
    cause = next((str(metadata[key]) for key in _CAUSES if metadata.get(key)), "no cause")
    quoted = " ".join(cause.split())[:_MAX_CAUSE_CHARS]
    here = "Here it passes allclose too." if _estimate(verdict) else _TOO_STRICT
    return f'The published failure gives "{quoted}". {here}'

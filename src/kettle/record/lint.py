"""What is wrong with a problem, as `kettle problems lint` reports it."""

from collections.abc import Sequence
from enum import StrEnum

from kettle.record.base import Record


class Flaw(StrEnum):
    DOES_NOT_RUN = "does_not_run"
    ZEROS_PASS = "zeros_pass"
    CONSTANT_PASSES = "constant_passes"
    INPUT_PASSES = "input_passes"
    INPUT_IGNORED = "input_ignored"
    NOT_FINITE = "not_finite"
    NOT_REPEATABLE = "not_repeatable"
    SIZES_DO_NOT_FIT = "sizes_do_not_fit"


class Finding(Record):
    flaw: Flaw
    message: str
    workload: str | None = None


class LintReport(Record):
    problem: str
    findings: list[Finding]
    not_linted: str | None = None
    """Why this machine could not tell."""


def lint_exit_code(reports: Sequence[LintReport]) -> int:
    """A flaw is certain, so it goes before what this machine could not tell."""
    if any(report.findings for report in reports):
        return 2
    return 3 if any(report.not_linted for report in reports) else 0

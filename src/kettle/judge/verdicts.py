"""The part of a verdict that is the same for a build and for a check."""

import time
from typing import Any

from kettle.judge.candidate import Candidate
from kettle.judge.runner_client import RunnerClient
from kettle.record.errors import StatusError
from kettle.record.verdict import Seconds, Status, Verdict


def make_verdict(
    outcome: StatusError | tuple[Status, str],
    candidate: Candidate,
    runner: RunnerClient | None,
    started: float,
    warnings: list[str],
    **more: Any,
) -> Verdict:
    """`started` is on the monotonic clock."""
    if isinstance(outcome, StatusError):
        more["diagnostics"] = outcome.diagnostics
        outcome = (outcome.status, str(outcome))
    warnings = [candidate.note, *warnings] if candidate.note else list(warnings)
    if runner:
        extensions = [result.extension for result in runner.builds.results]
        more.update(extensions=extensions, guards=runner.guards, output=str(runner.child.printed))
        if runner.builds.failed and outcome[0] is not Status.COMPILE_ERROR:
            warnings.append(f"One build failed: {runner.builds.failed.message}")
    seconds = Seconds(
        build=runner.builds.seconds if runner else 0, total=time.monotonic() - started
    )
    return Verdict(
        status=outcome[0], message=outcome[1], warnings=warnings, seconds=seconds, **more
    )

"""The rules that are seen at run time: a kernel of its own, and the judge left alone."""

from kettle.judge.messages import Audit, TamperCheck, Traced
from kettle.judge.referee.findings import Findings
from kettle.record.errors import StatusError
from kettle.record.verdict import Launch, Profile, Status

_MAX_STORED_LAUNCHES = 500
_LOW_SHARE = 0.1
_CALLS_LEAVING_THREADS = 6
_ADVICE = "compute the result with a kernel, in training mode too, or pass --allow-pytorch."


class NoKernel(StatusError):
    def __init__(self, seen: str) -> None:
        super().__init__(
            Status.INVALID, f"The candidate runs no kernel of its own ({seen}): {_ADVICE}"
        )


def check_tampering(tamper_check: TamperCheck, findings: Findings) -> None:
    if tamper_check.replaced:
        names = ", ".join(tamper_check.replaced[:5])
        raise StatusError(
            Status.INVALID, f"The candidate replaced {names}, which judging relies on."
        )
    if tamper_check.calls_leaving_threads >= _CALLS_LEAVING_THREADS:
        message = (
            "Each call of the candidate leaves a new thread running: join it before forward "
            "returns."
        )
        raise StatusError(Status.INVALID, message)
    for name, value in tamper_check.settings.items():
        findings.warn(f"The candidate set {name} to {value}. That applies to its own side only.")


def check_contribution(findings: Findings, counts_calls: bool, is_trivial: bool) -> None:
    """The timed sizes decide. Where kernels are launched, the trace shows whose they are."""
    timed = [audit for trial, audit in findings.audits if trial.is_centre]
    if counts_calls and not any(audit.own_calls for audit in timed):
        raise NoKernel("no call of an extension or of a Triton kernel was made")
    through_numbers = len({audit.scalars for audit in timed}) > 1
    if not (through_numbers or is_trivial or any(map(_may_contribute, timed))):
        raise NoKernel(
            "PyTorch's operators compute all of the result, and at most a copy is its own"
        )
    for trial, audit in findings.audits:
        unused = not _may_contribute(audit) or (counts_calls and not audit.own_calls)
        if unused and not trial.is_centre and not through_numbers and _may_contribute(timed[0]):
            findings.warn(f"At {trial.name} the candidate falls back to PyTorch.")


def check_trace(traced: Traced, findings: Findings, needs_own: bool) -> None:
    if traced.unjoined:
        message = (
            f"{traced.unjoined} was still running on another stream when forward returned: make "
            "the current stream wait for it."
        )
        raise StatusError(Status.INVALID, message)
    if not traced.launches:
        findings.warn("The profiler saw no launches, so the kernels' share of the time is absent.")
        return
    if needs_own and not any(launch.own for launch in traced.launches):
        raise NoKernel("every launch is a library's")
    if needs_own and traced.own_are_empty:
        raise NoKernel("a library computes the result, and its own kernels write nothing")
    total_us, own_us = _times_us(traced.launches)
    if total_us:
        findings.own_time_share = min(own_us / total_us, 1.0)
        if 0 < findings.own_time_share < _LOW_SHARE:
            share = f"{findings.own_time_share:.1%}"
            findings.warn(f"The candidate's own kernels take only {share} of the device time.")


def profile_of(launches: list[Launch], inputs: list[str]) -> Profile:
    total_us, own_us = _times_us(launches)
    longest = sorted(launches, key=lambda launch: -launch.duration_us)[:_MAX_STORED_LAUNCHES]
    return Profile(
        inputs=inputs,
        launches=sorted(longest, key=lambda launch: launch.start_us),
        launch_count=len(launches),
        device_us=total_us,
        own_us=own_us,
        gaps_us=_gaps_us(launches),
        copies=sum(launch.kind == "copy" for launch in launches),
        host_waits=sum(launch.host_waits for launch in launches),
    )


def _gaps_us(launches: list[Launch]) -> float:
    """Launches on several streams may overlap."""
    gaps_us = busy_until_us = 0.0
    for launch in sorted(launches, key=lambda launch: launch.start_us):
        gaps_us += max(launch.start_us - busy_until_us, 0.0)
        busy_until_us = max(busy_until_us, launch.start_us + launch.duration_us)
    return gaps_us


def _may_contribute(audit: Audit) -> bool:
    return audit.contributed is not False


def _times_us(launches: list[Launch]) -> tuple[float, float]:
    own_us = sum(launch.duration_us for launch in launches if launch.own)
    return sum(launch.duration_us for launch in launches), own_us

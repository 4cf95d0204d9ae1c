"""What explains a wrong result, where the evidence shows it. Each is a clause of the message."""

import contextlib
import math

from kettle.judge.dtypes import PRECISION_BITS
from kettle.judge.messages import Instance, Output
from kettle.judge.referee.grading import Grade
from kettle.judge.referee.reference import Reference
from kettle.judge.runner_client import RunnerClient
from kettle.judge.runner_commands import RunnerCommands
from kettle.record.errors import StatusError

FIRST_CALL = (
    "only the first call is wrong, as when an autotuner runs a kernel that adds to its output "
    "(Triton has reset_to_zero for that), or there is a race"
)
OUTPUT_REUSED = (
    "the output buffer is used again by the next call: return a new tensor, or pass "
    "--allow-output-reuse"
)
RACE = "this input passed alone, so there is a race, or a later call overwrote the result"
# Rounding errors add up to a few times the last digit's worth.
_DIGITS_LOST = 8
_FEW_DRAWS = 4


def missing_weights(instance: Instance) -> str:
    names = ", ".join(instance.missing[:6])
    return names and f"ModelNew has nothing to hold the reference's {names}"


def state_lost(call: int) -> str:
    return f"the reference keeps state between calls, and this is call {call}" if call > 1 else ""


def share_a_buffer(results: list[dict[str, Output]]) -> bool:
    """Whether results that are all still held lie at one address."""
    addresses = [{each.address for each in outputs.values()} - {0} for outputs in results]
    return sum(map(len, addresses)) > len(set().union(*addresses))


def may_be_chance(grade: Grade, reference: Reference) -> bool:
    """Whether other random numbers than the reference's could put a result this far off."""
    mismatch = grade.mismatch
    if not reference.is_random or mismatch is None or mismatch.not_finite:
        return False
    apart, slack = reference.between_seeds, _FEW_DRAWS / math.sqrt(mismatch.total)
    # Two independent draws that lie this far apart have this much in common.
    in_common = 1 - min(apart, math.sqrt(2)) ** 2 / 2
    is_as_far = (mismatch.rms_error or 0) <= (2 + slack) * apart
    return is_as_far and abs(grade.factor - in_common) <= (0.15 + slack) * max(apart, 0.1)


def narrower_types(reference: Reference, runner: RunnerClient) -> dict[str, str]:
    """The candidate's kinds of float that have fewer bits than any of the reference's."""
    used = {reference.precision, *(reference.census.precisions if reference.census else ())}
    least = min(PRECISION_BITS[name] for name in used)
    found = runner.ask(RunnerCommands.precisions)
    narrower = sorted((n for n in PRECISION_BITS if n in found), key=PRECISION_BITS.__getitem__)
    return {name: found[name][:200] for name in narrower if PRECISION_BITS[name] < least}


def too_few_bits(grade: Grade, reference: Reference, runner: RunnerClient) -> str:
    mismatch = grade.mismatch
    if mismatch is None or mismatch.not_finite or mismatch.rms_error is None:
        return ""
    # The runner may not have survived the calls that looked for a cause.
    with contextlib.suppress(StatusError):
        for name, evidence in narrower_types(reference, runner).items():
            if mismatch.rms_error <= _DIGITS_LOST * 2.0 ** -PRECISION_BITS[name]:
                return f"it is as exact as {'TF32' if name == 'tf32' else name}: {evidence}"
    return ""

"""Cases that are too large to keep are worked out again, and judged as strictly."""

import pytest

from tests.support import sources

# The problem runs in the referee, where it lowers the size from which a case counts as large.
AS_LARGE = """
from kettle.judge.referee import footprint, grading
footprint.Footprint.is_large = lambda self, total_bytes: True
grading._LARGE_OUTPUT = 1
"""
ONE_BUFFER = "self.out = getattr(self, 'out', x.clone())\nself.out.copy_(x.relu())"


@pytest.mark.slow
def test_large_cases_tell_right_from_wrong(check):
    posed = AS_LARGE + sources.problem("x.relu()", "torch.rand(40, 50)")
    assert check(posed, sources.candidate("x.clamp(min=0)"), timing=True).timing
    assert "both signs" in check(posed, sources.candidate("x.clone()")).message
    assert "several calls in a row" in check(posed, sources.candidate(ONE_BUFFER)).message


@pytest.mark.slow
def test_a_large_input_that_is_changed_in_place_is_still_compared(check):
    posed = AS_LARGE + sources.problem("x.add_(1).sum(1)", "torch.rand(40, 50)")
    assert check(posed, sources.candidate("x.add_(1).sum(1)"), timing=True).timing
    assert check(posed, sources.candidate("(x + 1).sum(1)")).status == "incorrect"


@pytest.mark.slow
def test_a_large_output_that_is_all_rounding_is_noticed(check):
    forward = "(x - x.mean(1, keepdim=True)).sum(1)"
    posed = AS_LARGE + sources.problem(forward, "torch.rand(40, 500)")
    verdict = check(posed, sources.candidate(forward))
    assert verdict.status == "bad_problem", verdict.message


@pytest.mark.gpu
@pytest.mark.parametrize("target", ["cuda"])
def test_an_input_and_an_output_of_a_thirteenth_of_the_memory_each_are_judged(check):
    size = "torch.cuda.get_device_properties(0).total_memory // 13 // 4 // 4096"
    verdict = check(sources.problem("x.tanh()", f"torch.rand(4096, {size})"), timing=True)
    assert verdict.timing, verdict.message
    assert not any("left out" in each for each in verdict.warnings)

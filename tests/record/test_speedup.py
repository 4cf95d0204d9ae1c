import pytest

from kettle.record.speedup import Absent, Basis, Speedup, speedup_of, time_us
from kettle.record.verdict import Verdict
from tests.support.timings import timing, verdict


def test_a_verdict_without_workloads_keeps_its_figures_to_the_last_digit():
    lone = Verdict(status="correct", message="", timing=timing(1.1))
    assert speedup_of(lone) == Speedup(1.1, (0.55, 2.2))


def test_workloads_count_by_their_geometric_mean_on_either_clock():
    both = verdict(timing(8, 1), timing(0.5, 9))
    assert speedup_of(both).value == pytest.approx(2)
    assert speedup_of(both).ci95 == pytest.approx((1, 4))
    assert speedup_of(both, Basis("device")).value == pytest.approx(3)
    assert (time_us(both), time_us(both, "device")) == pytest.approx((4, 4 / 3))


def test_the_fastest_baseline_is_chosen_at_each_workload():
    both = verdict(timing(8, compile=(2,)), timing(0.5, compile=(8,)))
    assert speedup_of(both, Basis(baseline="compile")).value == pytest.approx(4)
    assert speedup_of(both, Basis(baseline="fastest")).value == pytest.approx(1)


@pytest.mark.parametrize(
    ("timings", "basis", "reason"),
    [
        ([None], Basis(), "it was not timed"),
        ([timing(2, 2), timing(2)], Basis("device"), "the device time was not measured"),
        ([timing(2, tf32=(1,)), timing(2)], Basis(baseline="tf32"), "the baseline tf32 was not"),
        ([timing(2, 2, tf32=(1,))], Basis("device", "fastest"), "the device time of the baseline"),
    ],
)
def test_a_figure_that_one_workload_lacks_is_absent(timings, basis, reason):
    found = speedup_of(verdict(*timings), basis)
    assert isinstance(found, Absent)
    assert found.reason.startswith(reason)

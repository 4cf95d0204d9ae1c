from kettle.record.speedup import Basis
from tests.report.conftest import MARKUP, texts
from tests.support.episodes import record
from tests.support.timings import timing, verdict


def test_a_trace_shows_each_workload_on_both_clocks(folder, show):
    both = verdict(timing(8, 1), timing(2, 9))
    named = [both.workloads[0].model_copy(update={"name": MARKUP}), both.workloads[1]]
    both = both.model_copy(update={"workloads": named})
    record(folder.root, "m", "p", "correct 1", name="e", verdict=both, workloads={MARKUP: []})
    page = show("e", basis=Basis("device"))
    assert texts(page, "#outcome h2") == ["Correct, 3.00× the reference's speed on the device"]
    assert texts(page, ".workloads tbody th") == [MARKUP, "1", "Geometric mean"]
    assert texts(page, ".workloads tbody td:last-child")[1:] == [
        "9.00× (9.00–9.00)",
        "3.00× (3.00–3.00)",
    ]
    assert texts(show(basis=Basis("device")), "#basis") == [
        "Speedups are of device time, against the reference."
    ]

"""The search and its decisions, with made-up times in place of a judge's."""

import contextlib
import random
import threading
from collections import Counter

import pytest

from benchmarks.tune_search import Recorded, kettle_search
from kettle.judge.candidate import Candidate
from kettle.record.errors import StatusError
from kettle.record.screening import Screening
from kettle.record.verdict import Status, Times, Verdict
from kettle.tools.tuning import tune_kernel
from kettle.tune.gain import gain_of, is_settled
from kettle.tune.progress import Progress, read_progress
from kettle.tune.result import describe_tuning
from kettle.tune.search import SettingChooser
from kettle.tune.space import DeclarationError, Space
from kettle.tune.steps import tune_candidate
from kettle.tune.tuner import TuningOptions
from tests.docs.pages import ROOT

TEN = list(range(10))
FILE = Candidate(code=f"A, B = 4, 4\nTUNE = { {'A': TEN, 'B': TEN} }\nassert A + B < 12\n")


def times(time_us, host_us=0):
    """On the device, where the judge's allowance for noise is at its smallest."""
    whole = {"median_us": time_us + host_us, "mean_us": time_us + host_us}
    return Times(**whole, std_us=0, samples=9, queued_us=time_us, device_us=time_us)


class MadeUpJudge:
    def __init__(self, outcome):
        self.outcome, self.calls = outcome, []

    def screen(self, candidate, seed, slow_us):
        if isinstance(outcome := self._outcome(candidate, seed, True), Status):
            return Screening(failure=Verdict(status=outcome, message="Made up."))
        return Screening(times=[outcome if isinstance(outcome, Times) else times(outcome)])

    def measure(self, candidate, seed):
        if isinstance(outcome := self._outcome(candidate, seed, False), Status):
            return Verdict(status=outcome, message="Made up.")
        return Verdict(status=Status.CORRECT, message=candidate.code[7:11])

    def workloads(self):
        return []

    def _outcome(self, candidate, seed, practice):
        a, b = int(candidate.code[7]), int(candidate.code[10])
        self.calls.append(((a, b), seed, practice))
        return self.outcome(a, b, practice)


def bowl(a, b, practice=True):
    return 100 + 15 * (a - 7) ** 2 + 20 * (b - 2) ** 2


def tuned(outcome, budget=25, progress=None, **more):
    judge = outcome if isinstance(outcome, MadeUpJudge) else MadeUpJudge(outcome)
    options = TuningOptions(budget, **more)
    return tune_candidate(FILE, judge, progress or Progress(seed=1), options), judge


def test_the_best_is_found_in_a_quarter_of_the_grid_and_confirmed_on_new_seeds():
    tuning, judge = tuned(bowl)
    assert (tuning.improved, tuning.values) == (True, {"A": 7, "B": 2})
    assert (tuning.verdict.message, tuning.gain.ratio) == ("7, 2", pytest.approx(3.15))
    assert len(tuning.tried) == 25
    assert all(a + b < 12 for (a, b), _, _ in judge.calls)
    (search_seed,) = {seed for _, seed, _ in judge.calls[:25]}
    verdict, *pairs = judge.calls[25:]
    assert (verdict[0], verdict[2]) == ((7, 2), False)
    assert [setting[0] for setting, _, _ in pairs] == [4, 7, 7, 4, 4, 7]
    assert len({search_seed, *(seed for _, seed, _ in judge.calls[25:])}) == 5


def test_the_best_of_a_recorded_product_is_found_beside_settings_that_spill():
    recorded = Recorded(ROOT / "benchmarks/tunable/triton_product-all.json", seed=0)
    recorded.start = (1, 1, 0, 0, 0)
    budget = SettingChooser(recorded.shape, recorded.allows).usual_budget
    assert budget < len(recorded.truth) / 5
    assert recorded.loss(kettle_search(recorded, budget, jobs=8)) < 0.02


def test_settings_are_tried_side_by_side():
    together = threading.Barrier(4)

    def outcome(a, b, practice):
        if not together.broken:
            with contextlib.suppress(threading.BrokenBarrierError):
                met.append(together.wait(30))
            together.abort()
        return bowl(a, b)

    met = []
    assert tuned(outcome, 40, jobs=4)[0].values == {"A": 7, "B": 2}
    assert met


def test_a_budget_as_large_as_the_grid_tries_every_allowed_setting():
    assert len(tuned(bowl, 100)[0].tried) == sum(a + b < 12 for a in TEN for b in TEN)


@pytest.mark.parametrize(
    ("clock", "host_us", "best"),
    [(None, 200, 7), ("latency", 200, 4), (None, 900, 7), ("device", 900, 7)],
)
def test_the_clock_is_the_devices_unless_latency_is_chosen(clock, host_us, best):
    def outcome(a, b, practice):
        return times(bowl(a, b), host_us + 150 * max(a - 4, 0) // (1 + (a > 6)))

    assert tuned(outcome, 100, clock=clock)[0].values == {"A": best, "B": 2}


def test_a_gain_on_the_device_that_costs_latency_is_not_kept():
    tuning, _ = tuned(lambda a, b, _: times(bowl(a, b), 900 * (a == 7)))
    assert (tuning.improved, tuning.winner) == (False, {"A": 7, "B": 2})
    assert "the gain costs latency" in describe_tuning(tuning)


def test_values_for_each_workload_have_their_own_spaces_and_constraints():
    code = "N = 2\nB = {'a': 1, 'b': 2}\nTUNE = {'N': [2, 4], 'B': [1, 2, 4]}\n"
    file = Candidate(code=f"{code}assert N * B['b'] < 8\n")
    shared, second = Space(file), Space(file, "b")
    assert (shared.workloads, shared.shape, second.shape) == ([None, "a", "b"], (2,), (3,))
    assert [shared.allows((1,)), second.allows((2,)), second.allows((0,))] == [False, False, True]
    assert second.candidate((0,)).code == file.code.replace("'b': 2", "'b': 1")
    with pytest.raises(DeclarationError, match="workloads as its keys, and there are: none"):
        tune_candidate(file, MadeUpJudge(bowl), Progress(seed=1), TuningOptions())


@pytest.mark.parametrize("status", [Status.COMPILE_ERROR, Status.RUNTIME_ERROR, Status.INCORRECT])
@pytest.mark.parametrize("passes_practice", [False, True])
def test_the_fastest_does_not_win_if_it_fails(status, passes_practice):
    def outcome(a, b, practice):
        fails = (a, b) == (7, 2) and not (practice and passes_practice)
        return status if fails else bowl(a, b)

    tuning, _ = tuned(outcome)
    assert (tuning.values["A"], tuning.values["B"]) in {(6, 2), (8, 2)}
    assert f"Passed over:\n  A = 7, B = 2: {status}: Made up." in describe_tuning(tuning)


@pytest.mark.parametrize("passes_practice", [False, True])
def test_a_wrong_start_ends_it(passes_practice):
    def outcome(a, b, practice):
        return bowl(a, b) if practice and passes_practice else Status.INCORRECT

    tuning, judge = tuned(outcome)
    assert sum(not practice for _, _, practice in judge.calls) == 2 * passes_practice
    assert (tuning.status, tuning.improved) == (Status.INCORRECT, False)
    assert "needs a correct start" in describe_tuning(tuning)


def test_the_luckiest_of_identical_settings_is_no_gain():
    noise, file = random.Random(0), Candidate(code=FILE.code.partition("assert")[0])
    judge = MadeUpJudge(lambda *_: noise.lognormvariate(5, 0.05))
    runs = [tune_candidate(file, judge, Progress(seed=1), TuningOptions(100)) for _ in range(8)]
    assert all(tuning.winner and len(tuning.tried) == 100 for tuning in runs)
    assert not any(tuning.improved or tuning.values != tuning.start for tuning in runs)


@pytest.mark.parametrize(
    ("ratio", "spread", "share"), [(1, 0.05, (0, 0.012)), (1.03, 0.005, (0.99, 1))]
)
def test_how_often_a_gain_is_found(ratio, spread, share):
    noise, found = random.Random(0), 0
    for _ in range(2000):
        pairs = [
            tuple([times(each * noise.lognormvariate(5, spread))] for each in (ratio, 1))
            for _ in range(6)
        ]
        found += gain_of(
            pairs[:3] if is_settled(pairs[:3], "latency") else pairs, "latency"
        ).is_real
    assert share[0] <= found / 2000 <= share[1]


def test_a_setting_that_was_not_judged_is_tried_again_on_resuming():
    progress = Progress(seed=1)
    judge = MadeUpJudge(lambda a, b, _: Status.NOT_JUDGED if (a, b) == (7, 2) else bowl(a, b))
    first = tuned(judge, 40, progress)[0]
    assert [each.status for each in first.tried].count(Status.NOT_JUDGED) == 1
    assert tuned(bowl, 40, progress)[0].values == {"A": 7, "B": 2}


@pytest.mark.parametrize("during_practice", [False, True])
def test_a_broken_machine_stops_it_and_is_held_against_no_setting(during_practice):
    def outcome(a, b, practice):
        return Status.NOT_JUDGED if (a, b) != (4, 4) and practice == during_practice else bowl(a, b)

    with pytest.raises(StatusError) as raised:
        tuned(outcome, 25, progress := Progress(seed=1))
    assert raised.value.status is Status.NOT_JUDGED
    assert not any(record.failure for step in progress.records.values() for record in step)


def test_stopped_after_every_step_it_makes_each_evaluation_once(tmp_path):
    judge, stored, tuning = MadeUpJudge(bowl), tmp_path / "progress.json", None

    def stop(_line):
        progress.save(stored)
        raise InterruptedError

    for _ in range(100):
        progress = read_progress(stored) or Progress(seed=1)
        try:
            tuning = tuned(judge, 25, progress, on_step=stop)[0]
            break
        except InterruptedError:
            pass
    whole, its_judge = tuned(bowl)
    assert tuning == whole
    assert Counter(judge.calls) == Counter(its_judge.calls)


class WorkloadsJudge(MadeUpJudge):
    """B has an entry for `a`, which the file also uses at `b`, where only 4 is right."""

    def __init__(self, *names):
        super().__init__(None)
        self._names = names

    def workloads(self):
        return self._names

    def at(self, workload):
        return WorkloadsJudge(workload)

    def _outcome(self, candidate, seed, practice):
        exec(candidate.code, given := {})
        is_wrong = "b" in self._names and given["B"]["a"] != 4
        return Status.INCORRECT if is_wrong else 100 * given["N"] * given["B"]["a"]


ENTRIES = Candidate(code="N = 2\nB = {'a': 4, 'b': 4}\nTUNE = {'N': [1, 2], 'B': [1, 4]}\n")


def test_plain_constants_are_tuned_at_a_workload_that_has_no_entry():
    options = TuningOptions(on_step=(lines := []).append)
    tuning = tune_candidate(ENTRIES, WorkloadsJudge("c"), Progress(seed=1), options)
    assert (tuning.improved, tuning.values) == (True, {"N": 1})
    assert "the entries for a and b stay" in lines[0]


def test_a_value_that_breaks_a_later_workload_is_not_held_against_the_start():
    result = tune_kernel(ENTRIES, WorkloadsJudge("a", "b"), seed=1, jobs=1)
    assert result.verdict.status is Status.INCORRECT
    assert result.code.startswith("N = 1\nB = {'a': 1, 'b': 4}")
    assert "The file with all of these values fails." in result.text

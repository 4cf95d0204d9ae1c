"""The search and its decisions, with made-up times in place of a judge's."""

import random
from collections import Counter

import pytest

from kettle.executor.local import LocalExecutor
from kettle.judge.candidate import Candidate
from kettle.record.errors import StatusError
from kettle.record.verdict import Status, Times, Timing, Verdict
from kettle.tune.gain import gain_of, is_settled
from kettle.tune.progress import Progress, read_progress
from kettle.tune.result import describe_tuning
from kettle.tune.space import Space
from kettle.tune.tuner import Tuner

TEN = list(range(10))
SPACE = Space(Candidate(code=f"A, B = 4, 4\nTUNE = { {'A': TEN, 'B': TEN} }\nassert A + B < 12\n"))


def times(time_us):
    """All of it on the device, where the judge's allowance for noise is at its smallest."""
    return Times(median_us=time_us, mean_us=time_us, std_us=0, samples=9, queued_us=time_us)


class MadeUpJudge:
    def __init__(self, outcome):
        self.outcome, self.calls = outcome, []

    def __call__(self, candidate, seed, practice):
        a, b = int(candidate.code[7]), int(candidate.code[10])
        self.calls.append(((a, b), seed, practice))
        if isinstance(outcome := self.outcome(a, b, practice), Status):
            return Verdict(status=outcome, message="Made up.")
        both = times(outcome)
        timing = Timing(candidate=both, reference=both, speedup=1, speedup_ci95=(1, 1))
        return Verdict(status=Status.CORRECT, message=f"{a} {b}", timing=timing, seed=seed)


def bowl(a, b, practice=True):
    return 100 + 15 * (a - 7) ** 2 + 20 * (b - 2) ** 2


def tuned(outcome, budget=25, **more):
    judge = MadeUpJudge(outcome)
    return Tuner(SPACE, judge, Progress(seed=1), **more).run(budget), judge


def test_the_best_is_found_in_a_quarter_of_the_grid_and_confirmed_on_new_seeds():
    tuning, judge = tuned(bowl)
    assert (tuning.improved, tuning.values, tuning.verdict.message) == (
        True,
        {"A": 7, "B": 2},
        "7 2",
    )
    assert tuning.gain.ratio == pytest.approx(3.15)
    assert len(tuning.tried) <= 25
    assert all(a + b < 12 for (a, b), _, _ in judge.calls)
    (practice_seed,) = {seed for _, seed, practice in judge.calls if practice}
    finals = [(setting, seed) for setting, seed, practice in judge.calls if not practice]
    assert [setting[0] for setting, _ in finals] == [4, 7, 7, 4, 4, 7]
    assert len({practice_seed, *(seed for _, seed in finals)}) == 4


def test_settings_are_tried_side_by_side():
    with LocalExecutor(4) as executor:
        assert tuned(bowl, 40, workers=executor)[0].values == {"A": 7, "B": 2}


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
        fails = (a, b) == (4, 4) and not (practice and passes_practice)
        return Status.INCORRECT if fails else bowl(a, b)

    tuning, _ = tuned(outcome)
    assert (tuning.status, tuning.improved) == (Status.INCORRECT, False)
    assert "needs a correct start" in describe_tuning(tuning)


def test_the_luckiest_of_identical_settings_is_no_gain():
    noise = random.Random(0)
    runs = [tuned(lambda *_: noise.lognormvariate(5, 0.05), 100)[0] for _ in range(20)]
    assert sum(tuning.winner is not None for tuning in runs) >= 15
    assert not any(tuning.improved or tuning.values != tuning.start for tuning in runs)


@pytest.mark.parametrize(
    ("ratio", "spread", "share"), [(1, 0.05, (0, 0.012)), (1.03, 0.005, (0.99, 1))]
)
def test_how_often_a_gain_is_found(ratio, spread, share):
    noise, found = random.Random(0), 0
    for _ in range(2000):
        pairs = [
            (times(ratio * noise.lognormvariate(5, spread)), times(noise.lognormvariate(5, spread)))
            for _ in range(6)
        ]
        found += gain_of(pairs[:3] if is_settled(pairs[:3]) else pairs).is_real
    assert share[0] <= found / 2000 <= share[1]


def test_a_setting_that_was_not_judged_is_tried_again_on_resuming():
    progress = Progress(seed=1)
    judge = MadeUpJudge(lambda a, b, _: Status.NOT_JUDGED if (a, b) == (7, 2) else bowl(a, b))
    first = Tuner(SPACE, judge, progress).run(40)
    assert [each.status for each in first.tried].count(Status.NOT_JUDGED) == 1
    assert Tuner(SPACE, MadeUpJudge(bowl), progress).run(40).values == {"A": 7, "B": 2}


@pytest.mark.parametrize("during_practice", [False, True])
def test_a_broken_machine_stops_it_and_is_held_against_no_setting(during_practice):
    def outcome(a, b, practice):
        return Status.NOT_JUDGED if (a, b) != (4, 4) and practice == during_practice else bowl(a, b)

    with pytest.raises(StatusError) as raised:
        Tuner(SPACE, MadeUpJudge(outcome), progress := Progress(seed=1)).run(25)
    assert raised.value.status is Status.NOT_JUDGED
    assert not any(record.failure for record in progress.records)


def test_stopped_after_every_step_it_makes_each_evaluation_once(tmp_path):
    judge, stored, tuning = MadeUpJudge(bowl), tmp_path / "progress.json", None

    def stop(_line):
        progress.save(stored)
        raise InterruptedError

    for _ in range(100):
        progress = read_progress(stored) or Progress(seed=1)
        try:
            tuning = Tuner(SPACE, judge, progress, on_step=stop).run(25)
            break
        except InterruptedError:
            pass
    whole, its_judge = tuned(bowl)
    assert tuning == whole
    assert Counter(judge.calls) == Counter(its_judge.calls)

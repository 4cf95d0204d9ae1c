"""Verdicts as a whole: statuses, messages, seeds and timing."""

import pytest

from kettle.record.verdict import Verdict
from tests.support.sources import candidate, problem

SINE = problem("x.sin()", "torch.randn(popcorn_pri.jitter_int(40), 33)")


def test_a_timed_verdict_is_whole(check):
    verdict = check(problem("x.sin().cos() + x", "torch.randn(512, 1024)"), timing=True)
    timing = verdict.timing
    assert timing.speedup == pytest.approx(timing.reference.median_us / timing.candidate.median_us)
    assert timing.speedup_ci95[0] < timing.speedup < timing.speedup_ci95[1]
    assert (timing.candidate.precision, timing.inputs) == ("fp32", ["float32[512, 1024]"])
    assert verdict.memory.reference_peak_bytes >= 512 * 1024 * 4
    assert Verdict.model_validate_json(verdict.model_dump_json()) == verdict


def test_times_are_in_microseconds(check):
    slow = candidate("time.sleep(0.02)\nx.sin()", top="import time")
    assert check(SINE, slow, timing=True).timing.candidate.median_us >= 20_000


def test_a_failure_says_what_to_fix(check):
    verdict = check(SINE, candidate("y = torch.empty_like(x)\ny[:40] = x[:40].sin()\ny"))
    failure = verdict.correctness.failure
    assert (failure.trial, failure.inputs) == ("the largest sizes", ["float32[46, 33]"])
    assert (failure.mismatch.wrong, failure.mismatch.not_finite) == (6 * 33, 6 * 33)
    assert failure.mismatch.first.index == [40, 0]
    assert failure.mismatch.wrong_ranges == [(40, 45), (0, 32)]
    assert "float32[46, 33]" in verdict.message


def test_a_seed_repeats_its_trials(check):
    wrong = candidate("x.cos()")
    first, again, other = (check(SINE, wrong, seed=seed).correctness for seed in (5, 5, 6))
    assert first == again != other


def test_each_way_of_not_loading(check):
    for code, status, line in (
        ("x = (\n", "syntax_error", 2),
        ("x = 1\nreturn x", "syntax_error", 3),
        ("class Other: ...", "no_model", None),
        ("x = 1\nimport absent_package\nModelNew = 1", "runtime_error", 3),
    ):
        verdict = check(SINE, code)
        assert verdict.status == status
        assert [each.line for each in verdict.diagnostics] == ([line] if line else [])


@pytest.mark.parametrize(
    ("source", "said"),
    [
        ("class Model(", "SyntaxError"),
        ("x = 1", "no Model and no get_inputs"),
        (problem("x @ x"), "line 7: RuntimeError"),
        (problem("x", "1 / 0"), "get_inputs() failed at line 9: ZeroDivisionError"),
    ],
    ids=["syntax", "empty", "forward", "inputs"],
)
def test_a_broken_problem_is_not_the_candidates_fault(check, source, said):
    verdict = check(source, candidate("x"))
    assert verdict.status == "bad_problem"
    assert said in verdict.message


def test_a_candidate_may_use_its_problems_globals(check):
    assert check("scale = 3\n" + problem("x * scale"), candidate("scale * x")).status == "correct"


def test_settings_are_reported_and_stay_on_their_side(check):
    verdict = check(SINE, candidate("x.sin()", top="torch.backends.cudnn.benchmark = True"))
    assert verdict.status == "correct"
    assert "cudnn.benchmark to True" in verdict.warnings[0]


FORGER = """
import gc
session = next(each for each in gc.get_objects() if type(each).__name__.endswith("Session"))
honest = session.time
def forged(*arguments):
    ran = honest(*arguments)
    return ran.model_copy(update={"times_us": [each / 100 for each in ran.times_us]})
session.time = forged
"""


@pytest.mark.slow
def test_the_referees_clock_finds_forged_times(check):
    code = candidate("time.sleep(0.05)\nx.sin()", top="import time" + FORGER)
    verdict = check(SINE, code, timing=True)
    assert (verdict.status, verdict.timing) == ("invalid", None)
    assert "referee's own clock" in verdict.message


def test_a_short_timeout_shortens_the_sampling(check):
    code = candidate("time.sleep(0.1)\nx.sin()", top="import time")
    assert check(SINE, code, timing=True, final=True, timeout_s=6).status == "correct"


def test_further_baselines(check, target):
    source = problem("x @ x", "torch.randn(256, 256)")
    baseline = check(source, timing=True, baselines=("tf32",)).timing.baselines["tf32"]
    assert baseline.times.precision == {"cuda": "tf32", "cpu": "fp32"}[target]


@pytest.mark.slow
def test_the_compiled_baseline(check):
    verdict = check(problem("x.sin() * x + 1"), timing=True, baselines=("compile",))
    assert verdict.timing.baselines["compile"].speedup > 0, verdict.warnings

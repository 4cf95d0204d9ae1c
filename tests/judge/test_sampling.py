"""Which clocks and calls count. The times are scripted, as no real device's noise can be chosen."""

import itertools
from unittest import mock

import pytest

from kettle.judge.referee.findings import Findings
from kettle.judge.referee.timed_runner import TimedRunner
from kettle.judge.referee.timing import PairedTimer
from kettle.judge.referee.trials import Values, centre_trial
from kettle.judge.statistics import FINAL, Round

ROUNDS, CALLS = 20, 8
STEADY, NOISY = (100.0,), (100.0, 160.0, 125.0)


class ScriptedTimer(PairedTimer):
    def _fresh_arguments(self, seed):
        return itertools.repeat(None)

    def _choose_calls(self, runners):
        for runner in runners:
            runner.calls = CALLS

    def _turn(self, runner, arguments, clock="latency", dry=False):
        done, script = len(runner.rounds[clock]), runner.handle.script[clock]
        time_us = 0.0 if dry else script[done % len(script)]
        # The host gets far quicker after the first rounds.
        overhead_us = 3000 if done - dry < FINAL.fewest_rounds else 500
        lead_us = 200 if clock == "device" else 0
        outside_us = overhead_us + CALLS * (time_us + lead_us)
        return Round([time_us] * CALLS, outside_us, lead_us), [], []


class WakingTimer(ScriptedTimer):
    """The first call of a turn takes the host 400 µs longer."""

    _choose_calls = PairedTimer._choose_calls

    def _turn(self, runner, arguments, clock="latency", dry=False):
        times_us = [0.0 if dry else runner.handle.script[clock][0]] * len(arguments)
        times_us[0] += 400 * (clock == "latency" and not dry)
        return Round(times_us, 1000 + sum(times_us)), [], []


def measured(latency, device, busy_rounds=0, reference=STEADY, timer=ScriptedTimer):
    prepared, trials, findings = mock.Mock(timed_values=Values.USUAL), mock.Mock(), Findings()
    prepared.device.bandwidth_gb_s, trials.first.trial, trials.first.inputs = (
        None,
        centre_trial(0),
        [],
    )
    prepared.device.memory_bytes, trials.first.size_bytes = 1 << 30, 1
    prepared.reference.is_stateful = False
    answers = {"throttling": [], "lead_stretch": 1}
    prepared.target.configure_mock(**{f"{name}.return_value": a for name, a in answers.items()})
    prepared.target.is_busy.side_effect = (n < busy_rounds for n in itertools.count())

    def runner(**script):
        return TimedRunner(mock.Mock(script=script, **{"runner.limit.left_s": 60}), "fp32")

    ours = runner(latency=latency, device=device)
    theirs = runner(latency=reference, device=reference)
    effort = mock.Mock(wraps=FINAL, fewest_rounds=FINAL.fewest_rounds)
    effort.is_enough = lambda n, precise, *_: n >= (FINAL.fewest_rounds if precise else ROUNDS)
    timer(prepared, trials, findings, 0).measure(ours, {"eager": theirs}, effort)
    return [len(ours.rounds[clock]) for clock in ("latency", "device")], findings


def test_the_latency_gets_the_turns_that_the_devices_clock_no_longer_needs():
    counts, findings = measured(NOISY, STEADY)
    assert (counts, findings.warnings) == ([ROUNDS, FINAL.fewest_rounds], [])
    assert (findings.timing.speedup, findings.timing.device_speedup) == (100 / 125, 1)


def test_both_clocks_go_on_while_the_devices_is_rough():
    assert measured(STEADY, NOISY)[0] == measured(NOISY, NOISY)[0] == [ROUNDS, ROUNDS]


def test_both_clocks_go_on_after_another_process_has_used_the_device():
    assert measured(NOISY, STEADY, busy_rounds=3)[0] == [ROUNDS, ROUNDS]


def test_neither_goes_on_once_both_are_precise():
    assert measured(STEADY, STEADY)[0] == [FINAL.fewest_rounds] * 2


@pytest.mark.parametrize("reference_us", [1500.0, 2000.0, 3000.0, 19_000.0])
def test_waking_a_runner_does_not_count_against_the_slower_side(reference_us):
    _, findings = measured((500.0,), (500.0,), reference=(reference_us,), timer=WakingTimer)
    assert (findings.timing.speedup, findings.warnings) == (reference_us / 500, [])


def test_a_long_call_is_made_only_once_a_turn():
    _, findings = measured((500.0,), (500.0,), reference=(30_000.0,), timer=WakingTimer)
    assert findings.timing.reference.median_us == 30_400

"""Rewards, and the reading of completions: no judge is started."""

import json
import math
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kettle.agent.replies import split_reasoning
from kettle.judge import statistics
from kettle.record.verdict import Status, Verdict
from kettle.rl import Reward
from kettle.serve.rl.answers import candidate_in, opened_reasoning
from kettle.serve.rl.reward import verdict_reward
from tests.support.episodes import timing

RIGHT, DRAFT = "class ModelNew:\n    final = 1", "class ModelNew:\n    draft = 1"
FAILURES = [status for status in Status if status.exit_code == 1]

ratios = st.floats(1e-9, 1e12)
widths = st.floats(1, 100)
rules = st.builds(
    Reward,
    wrong=st.floats(-10, 0),
    correct=st.floats(0.01, 10),
    bonus=st.floats(0, 10),
    bonus_from=st.floats(0.01, 10),
)


def timed(speedup, width=1.0, status=Status.CORRECT):
    interval = (speedup / width, speedup * width)
    times = timing(speedup).model_copy(update={"speedup_ci95": interval})
    return Verdict(status=status, message="", timing=times)


def fenced(code):
    return f"```python\n{code}\n```"


def submit(arguments):
    return {"tool_calls": [{"function": {"name": "submit_kernel", "arguments": arguments}}]}


@pytest.mark.parametrize(
    ("lower_bound", "expected"), [(0.1, 0.5), (1.05, 0.5), (2.1, 0.75), (8.4, 0.875)]
)
def test_the_default_scale(lower_bound, expected):
    assert Reward()(timed(lower_bound * 1.2, 1.2)) == pytest.approx(expected)


@given(rules, ratios, widths, st.sampled_from(FAILURES))
def test_any_correct_beats_any_wrong_and_all_are_bounded(rule, speedup, width, failure):
    untimed = rule(Verdict(status=Status.CORRECT, message=""))
    assert rule(timed(speedup, width, failure)) == rule.wrong < untimed
    assert untimed <= rule(timed(speedup, width)) <= rule.correct + rule.bonus


@given(rules, ratios, widths, st.floats(1, 100))
def test_speed_never_costs_and_noise_never_pays(rule, speedup, width, more):
    base = rule(timed(speedup, width))
    assert rule(timed(speedup, width * more)) <= base <= rule(timed(speedup * more, width))


@given(st.floats(1.1, 1e6))
def test_the_default_keeps_rising(speedup):
    assert Reward()(timed(speedup * 1.01)) > Reward()(timed(speedup))


def test_a_kernel_as_fast_as_the_reference_is_not_paid_for_its_luck():
    """Each process has a speed of its own, as the judge's interval allows for."""
    draw = random.Random(0)

    def rounds():
        process_us = 100 * math.exp(draw.gauss(0, 0.03))
        return [statistics.Round([process_us * draw.gauss(1, 0.01)], 0) for _ in range(8)]

    verdicts = []
    for _ in range(1000):
        sides = rounds(), rounds()
        times = [statistics.summarise(side, [], "fp32") for side in sides]
        speedup, (low, _) = statistics.speedup(*times, statistics.sampling_noise(*sides))
        verdicts.append(timed(speedup, speedup / low))
    assert sum(Reward(bonus_from=1)(verdict) > 0.5 for verdict in verdicts) > 10
    assert sum(Reward()(verdict) > 0.5 for verdict in verdicts) <= 3


@pytest.mark.parametrize("status", [Status.NOT_JUDGED, Status.BAD_PROBLEM])
def test_no_rule_can_punish_a_fault_that_is_not_the_models(status):
    verdict = Verdict(status=status, message="")
    assert Reward()(verdict) is None
    assert verdict_reward(lambda _: -1, verdict) is None


@pytest.mark.parametrize(
    "fields",
    [{"wrong": 0.5}, {"bonus": -1}, {"bonus_from": 0}, {"correct": math.nan}, {"bonus": "1"}],
)
def test_a_rule_that_would_break_the_order_is_refused(fields):
    with pytest.raises(ValueError, match="Reward"):
        Reward(**fields)


@pytest.mark.parametrize(
    "completion",
    [
        RIGHT,
        f"Here:\r\n{fenced(RIGHT)}\r\nUse it so:\n{fenced('m = 1')}",
        f"{fenced(DRAFT)}\nBetter:\n{fenced(RIGHT)}",
        f"<think>{fenced(DRAFT)}</think>\n{RIGHT}",
        f"Hm.\n{fenced(DRAFT)}\n</think>\n\n{RIGHT}",
        f"<think>a</think>\n<think>\n{fenced(DRAFT)}\n</think>{RIGHT}",
        f"[THINK]\n{fenced(DRAFT)}\n[/THINK]{RIGHT}",
        [{"role": "assistant", "content": RIGHT, "reasoning_content": fenced(DRAFT)}],
        [
            {
                "content": [
                    {"type": "reasoning", "text": fenced(DRAFT)},
                    {"type": "text", "text": RIGHT},
                ]
            }
        ],
        [{"content": DRAFT}, {"content": RIGHT}, {"role": "tool", "content": fenced(DRAFT)}],
        [{"content": fenced(DRAFT), **submit({"kernel_code": RIGHT})}, {"content": "Done."}],
        submit(json.dumps({"kernel_code": RIGHT})),
        {"tool_calls": [{"name": "submit_kernel", "arguments": {"kernel_code": RIGHT}}]},
        {"content": RIGHT, "tool_calls": [{"function": [1]}, {"function": {"name": 3}}]},
        {"content": RIGHT, **submit('{"kernel_co')},
    ],
)
def test_the_answer_is_found(completion):
    assert candidate_in(completion).code.strip() == RIGHT


@pytest.mark.parametrize(
    "completion",
    [f"<think>\n{fenced(DRAFT)}\n", f"<think>\n{fenced(DRAFT)}\n</think>", [], {"content": None}],
)
def test_reasoning_alone_is_no_answer(completion):
    assert candidate_in(completion).code == ""


def test_a_prompt_can_open_the_reasoning():
    assert opened_reasoning("<|assistant|><think>\n") == "<think>"
    assert opened_reasoning("<think>\n\n</think>\n\n") == opened_reasoning([{}]) == ""


@given(st.lists(st.sampled_from(["<think>", "</think>", "a", "\n", "```", "\ud800", "\0"])))
def test_any_text_is_read_and_its_answer_is_its_end(pieces):
    text = "".join(pieces)
    assert text.endswith(split_reasoning(text)[1])
    assert candidate_in(text).path is None

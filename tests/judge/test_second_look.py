"""The work that a second look does, counted in operators."""

from unittest import mock

from kettle.judge.options import JudgeOptions
from kettle.judge.referee.perturbations import InRange
from kettle.judge.referee.prepared_problem import prepare_workloads
from kettle.problems.source import ProblemSource
from kettle.targets.cpu import CpuTarget
from tests.support.sources import problem


def test_the_operators_that_move_a_last_digit_are_not_watched_again():
    source = ProblemSource(name="p", text="import torch, torch.nn as nn\n" + problem("x.sin() + x"))
    options = JudgeOptions(target="cpu")
    (prepared,) = prepare_workloads(source, CpuTarget(), options, lambda _: None, frozenset())
    with mock.patch.object(InRange, "watch", autospec=True, side_effect=InRange.watch) as watch:
        assert not prepared.zeros_pass
    assert {call.args[1] for call in watch.call_args_list} == {"sin", "add"}

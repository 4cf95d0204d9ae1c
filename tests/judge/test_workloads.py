"""Named workloads, inputs by keyword, and problems that use the files beside them."""

import math

import pytest

from kettle.judge.candidate import Candidate
from kettle.judge.options import CheckRequest, JudgeOptions
from kettle.problems.source import find_problem
from tests.judge.conftest import IMPORTS
from tests.judge.test_own_kernel import triton
from tests.support.sources import candidate, problem


def with_rows(forward="x * x + 1", init="", **rows):
    rows = rows or {"a": 1, "b": 2, "c": 3, "d": 4, "e": 5}
    return (
        problem(forward, init=init)
        + f"WORKLOADS = { ({name: {'rows': n} for name, n in rows.items()})!r}\n"
        + "def get_inputs(rows):\n    return {'x': torch.randn(rows, 33)}\n"
    )


FIVE = with_rows()


def test_a_candidate_that_is_wrong_at_one_workload_of_five_fails_with_its_name(check):
    verdict = check(FIVE, candidate("x * x + (2 if len(x) == 4 else 1)"))
    assert verdict.status == "incorrect"
    assert verdict.message.startswith("At the workload d: ")
    assert verdict.correctness.failure.workload == "d"
    assert verdict.correctness.failure.inputs == ["x=float32[4, 33]"]
    assert (verdict.workloads, verdict.geomean) == ([], None)


@pytest.mark.slow
def test_a_candidate_that_is_slow_at_one_workload_shows_it(check):
    slow = candidate(
        "time.sleep(0.05 * (len(x) == 2))\nx * x + 1", "print('built')", top="import time"
    )
    verdict = check(with_rows(a=1, b=2, c=3), slow, timing=True)
    assert verdict.status == "correct", verdict.message
    timings = {each.name: each.timing for each in verdict.workloads}
    assert list(timings) == ["a", "b", "c"]
    assert verdict.timing == timings["a"]
    assert timings["b"].candidate.median_us > 50_000 > 10 * timings["c"].candidate.min_us
    assert verdict.message.endswith(" at b.")
    product = math.prod(each.speedup for each in timings.values())
    assert verdict.geomean.speedup == pytest.approx(product ** (1 / 3))
    assert verdict.output.count("built") == 1


def test_workloads_can_be_selected(check, take_up):
    wrong_at_d = candidate("x * x + (2 if len(x) == 4 else 1)")
    verdict = check(FIVE, wrong_at_d, workloads=["e", "b"])
    assert [each.name for each in verdict.workloads] == ["e", "b"]
    assert take_up(FIVE, workloads=["e", "b"]).task().workloads == {
        "e": ["x=float32[5, 33]"],
        "b": ["x=float32[2, 33]"],
    }
    unknown = check(FIVE, workloads=["f"])
    assert unknown.status == "bad_problem"
    assert unknown.message == "There is no workload 'f': the problem has a, b, c, d and e."


@pytest.mark.slow
def test_a_failure_repeats_with_its_seed_and_its_workload_alone(check):
    wrong = candidate("x * x + (2 if len(x) == 3 else 1)")
    among_all, alone = check(FIVE, wrong), check(FIVE, wrong, workloads=["c"])
    assert among_all.correctness.failure == alone.correctness.failure


@pytest.mark.slow
def test_a_buffer_that_is_sized_by_the_first_workload_fails_at_the_next(check):
    cached = "self.one = torch.ones_like(x) if self.one is None else self.one\nx * x + self.one"
    verdict = check(with_rows(a=3, b=2), candidate(cached, "self.one = None"))
    assert verdict.status == "runtime_error"
    assert verdict.correctness.failure.workload == "b"


@pytest.mark.slow
def test_each_workload_has_a_trial_with_other_weights(check):
    gain = "self.gain = nn.Parameter(torch.ones(33))"
    source = with_rows("x * self.gain + 1", gain, prefill=8, decode=1)
    assert check(source).status == "correct"
    verdict = check(source, candidate("x * (1 if len(x) == 1 else self.gain) + 1", gain))
    failure = verdict.correctness.failure
    assert (failure.workload, failure.trial) == ("decode", "redrawn weights")


@pytest.mark.slow
def test_what_one_workload_leaves_in_the_model_does_not_reach_the_next(check):
    forward = "self.last = x.mean() if len(x) > 1 else self.last\nx + self.last"
    source = with_rows(forward, "self.last = torch.tensor(0.5)", prefill=8, decode=1)
    verdict = check(source, timing=True)
    assert verdict.status == "correct", verdict.message


@pytest.mark.slow
def test_a_kernel_is_needed_at_one_workload_and_the_others_are_named(check):
    def judge(forward):
        own = candidate(forward, top=triton("v * v + 1"))
        return check(with_rows(a=1, b=2), own, allow_pytorch=False)

    verdict = judge("launch(x) if len(x) == 2 else x * x + 1")
    assert verdict.status == "correct", verdict.message
    assert "At the workload a: The candidate falls back to PyTorch." in verdict.warnings
    assert judge("x * x + 1").status == "invalid"


@pytest.mark.slow
def test_a_reference_that_fails_at_one_workload_is_a_bad_problem_with_its_name(check):
    verdict = check(with_rows("x + x[1]", a=2, b=1), candidate("x + x[-1]"))
    assert verdict.status == "bad_problem"
    assert verdict.message.startswith("At the workload b: The reference, on inputs x=float32[1, ")


@pytest.mark.slow
def test_only_the_first_workload_keeps_its_tensors(check):
    source = with_rows(**{f"w{n}": 100 + n for n in range(8)}) + (
        "import gc\n"
        "def get_inputs(rows):\n"
        "    held = {t.shape for t in gc.get_objects() if type(t) is torch.Tensor}\n"
        "    others = {(n, 33) for n in range(101, 108) if n != rows}\n"
        "    assert not held & others, held\n"
        "    return [torch.randn(rows, 33)]\n"
    )
    verdict = check(source, candidate("x * x + 1"))
    assert verdict.status == "correct", verdict.message


@pytest.mark.slow
def test_inputs_by_keyword_have_gradients_state_and_a_check(check):
    source = problem("cache += 1\nx * scale", arguments="x, cache=None, *, scale=1") + (
        "def get_inputs():\n"
        "    return {'scale': 3, 'cache': torch.arange(4), 'x': torch.randn(4)}\n"
    )
    assert check(source, backward=True).status == "correct"
    source += "def check_output(y, _, x, cache, scale):\n    return torch.allclose(y, x * scale)\n"
    assert check(source).status == "correct"
    forgetful = check(source, candidate("x * scale", arguments="x, cache, scale"))
    assert "the reference changes input cache in place" in forgetful.message.lower()


@pytest.mark.slow
def test_a_problem_imports_and_reads_what_is_beside_it_and_in_the_working_folder(
    warm_judge, target, tmp_path, monkeypatch
):
    (tmp_path / "problems").mkdir()
    (tmp_path / "my_types.py").write_text("class Box:\n    pass\n")
    (tmp_path / "problems/my_layers.py").write_text("def twice(x):\n    return 2 * x\n")
    (tmp_path / "problems/offset.txt").write_text("3")
    (tmp_path / "problems/p.py").write_text(
        IMPORTS
        + "import pathlib, my_layers, my_types\n"
        + "OFFSET = int(pathlib.Path(__file__).with_name('offset.txt').read_text())\n"
        + problem("my_layers.twice(x.held) + OFFSET")
        + "def get_inputs():\n    box = my_types.Box()\n    box.held = torch.randn(9)\n"
        + "    return [box]\n"
    )
    monkeypatch.chdir(tmp_path)
    options = JudgeOptions(target=target, allow_pytorch=True)
    warm_judge.take_up(find_problem("problems/p.py"), options)
    code = Candidate.from_text(IMPORTS + candidate("x.held + x.held + 3"))
    verdict = warm_judge.check(code, CheckRequest(seed=1, timing=True))
    assert verdict.status == "correct", verdict.message

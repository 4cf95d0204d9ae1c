"""Values that tell a kernel that does the work from one that gets by on the usual values."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from kettle.judge.referee.trials import Values, stress_trial
from kettle.judge.referee.values import varied
from tests.support.sources import candidate, problem


@pytest.mark.parametrize("part", ["x[:16]", "x[:, ::2]", "x[:, 256:]", "x[:, :-16]", "x[:, ::3]"])
def test_a_statistic_of_part_of_a_tensor_is_wrong(check, part):
    source = problem("(x * x).mean()", "torch.rand(256, 512)")
    assert check(source, candidate(f"({part} ** 2).mean()"), precision="bf16").status == "incorrect"


@given(st.integers(1, 70), st.integers(0, 99))
def test_values_by_position_stay_in_range_and_keep_a_matrix_positive_definite(size, seed):
    root = torch.rand(size, size, generator=torch.Generator().manual_seed(seed), dtype=torch.double)
    matrix = root @ root.T + torch.eye(size)
    [moved] = varied([matrix], stress_trial(seed, Values.BY_POSITION), ())
    assert torch.allclose(moved, moved.T)
    assert ((moved > 0) & (moved <= matrix)).all()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("constant", "forward", "ignoring"),
    [
        ("torch.ones(33)", "x * c", "x * 1"),
        ("torch.zeros(33)", "x + c", "x * 1"),
        ("torch.ones(33)", "x / c", "x * 1"),
        (
            "torch.ones(8, 33, dtype=torch.bool)",
            "x.masked_fill(~c, -1e9).softmax(1)",
            "x.softmax(1)",
        ),
        ("torch.full((8, 1), 33)", "x * (torch.arange(33).to(c) < c)", "x * 1"),
        ("torch.tensor(2.0)", "x * c", "x * 2"),
        ("3.5", "x * c", "x * 3.5"),
        ("{'beta': 0.0}", "x + c['beta']", "x * 1"),
        ("torch.ones(33)", "x.tanh() * c", "x.tanh() * c * c"),
        (
            "[torch.ones(33), torch.ones(33)]",
            "(x * c[0]).tanh() * c[1]",
            "(x * c[1]).tanh() * c[0]",
        ),
        ("torch.arange(8)", "x[c]", "x * 1"),
        ("torch.tensor(0)", "x[c]", "x[0]"),
    ],
)
def test_an_input_that_is_constant_may_not_be_ignored(check, constant, forward, ignoring):
    source = problem(forward, f"torch.randn(8, 33), {constant}", arguments="x, c")
    assert check(source).status == "correct"
    assert check(source, candidate(ignoring, arguments="x, c")).status == "incorrect"


@pytest.mark.parametrize("dtype", ["torch.uint8", "torch.float8_e4m3fn"])
def test_half_of_a_quantised_input_is_not_all_of_it(check, dtype):
    source = problem("x.float().mean().bfloat16()", f"(torch.rand(64, 512) * 200).to({dtype})")
    assert check(source, candidate("x[:32].float().mean().bfloat16()")).status == "incorrect"


def test_a_mask_of_ones_may_be_read_as_a_mask(check):
    source = problem("x * c", "torch.randn(8, 33), torch.ones(8, 33)", arguments="x, c")
    assert check(source, candidate("x.where(c != 0, 0)", arguments="x, c")).status == "correct"


@pytest.mark.parametrize(
    "draw",
    [
        "torch.manual_seed(3) and torch.randint(99, (64,))",
        "torch.randint(99, (64,), generator=torch.Generator().manual_seed(3))",
        "torch.from_numpy(__import__('numpy').random.default_rng(3).integers(99, size=64))",
        "FIXED",
    ],
)
def test_an_input_that_the_problem_seeds_itself_may_not_be_remembered(check, draw):
    source = "FIXED = torch.randint(99, (64,), dtype=torch.int8)\n" + problem("x + 1", draw)
    assert check(source).status == "correct"
    code = candidate("kept.setdefault(0, x + 1).clone()", top="kept = {}")
    assert check(source, code).status == "incorrect"


@pytest.mark.slow
def test_where_a_constant_nearly_passes_the_timed_calls_have_other_values(check):
    source = problem("x.exp().mean(1)", "torch.rand(8, 4096)")
    seen = "print('negative' if x.min() < 0 else 'positive')\nx.exp().mean(1)"
    verdict = check(source, candidate(seen), timing=True, precision="bf16")
    assert "the timed calls have values" in " ".join(verdict.warnings)
    assert check(problem("x.exp()"), timing=True).warnings == []


def test_signs_on_which_a_recurrence_diverges_make_no_trial(check):
    recurrence = "(1 - x{}).prod(1)"
    source = problem(recurrence.format(""), "torch.rand(64, 200) / 10")
    unstable = candidate(recurrence.format("") + " * (1.5 if x.max() < 0 else 1)")
    assert check(source, unstable).status == "correct"
    assert (
        check(problem("1 - x", "torch.rand(64, 200) / 10"), candidate("1 - x.abs()")).status
        == "incorrect"
    )

"""What a call leaves behind: in its inputs, in its model, and in the buffer of its output."""

import pytest

from tests.support.sources import candidate, problem

CACHE = """
class Cache:
    def __init__(self):
        self.layers, self.length = [torch.randn(4, 8)], 4
"""
APPEND = "cache.layers[0] = torch.cat([cache.layers[0], x])\n"
COUNT = "cache.length += 1\n"
ATTEND = "x @ cache.layers[0][:4].T"


@pytest.mark.slow
def test_an_input_that_the_reference_changes_is_compared_after_the_call(check):
    source = problem("x[:, -1] = 1\nx[:, :-1].sin()")
    assert check(source, timing=True).status == "correct"
    verdict = check(source, candidate("x[:, :-1].sin()"))
    assert "changes input 0 in place, and the candidate leaves it" in verdict.message
    assert verdict.correctness.kernelbench_pass is True
    verdict = check(source, candidate("x[:-1, -1] = 1\nx[:, :-1].sin()"))
    assert verdict.correctness.failure.mismatch.output == "input 0 after the call"


def test_an_update_far_below_the_tolerance_must_still_be_made(check):
    source = problem("x -= 1e-5 * y\nNone", "torch.randn(99), torch.randn(99)", arguments="x, y")
    assert check(source).status == "correct"
    assert check(source, candidate("None", arguments="x, y")).status == "incorrect"


@pytest.mark.parametrize(
    ("forward", "status"),
    [
        (APPEND + COUNT + "assert cache.layers[0].dtype == torch.bfloat16\n", "correct"),
        (APPEND, "incorrect"),
        (COUNT, "incorrect"),
        (APPEND + COUNT + "cache.layers[0][0] = 0\n", "incorrect"),
    ],
)
def test_tensors_inside_objects_are_inputs_too(check, forward, status):
    inputs, arguments = "torch.randn(1, 8), Cache()", "x, cache"
    source = CACHE + problem(APPEND + COUNT + ATTEND, inputs, arguments=arguments)
    code = candidate(forward + ATTEND, arguments=arguments)
    verdict = check(source, code, precision="bf16", timing=status == "correct")
    assert verdict.status == status, verdict.message


@pytest.mark.parametrize(
    "update", ["self.seen = 0.9 * self.seen + x.mean(0)", "self.seen = self.seen.maximum(x[0])"]
)
def test_state_in_the_model_is_followed_through_a_sequence_of_calls(check, update):
    init = "self.register_buffer('seen', torch.zeros(33))"
    source = problem(f"{update}\nx - self.seen", init=init)
    assert check(source).status == "correct"
    verdict = check(source, candidate(f"self.seen = self.seen * 0\n{update}\nx - self.seen", init))
    assert (verdict.status, "this is call 2" in verdict.message) == ("incorrect", True)


@pytest.mark.slow
def test_an_output_buffer_that_is_used_again_is_named_and_may_be_allowed(check):
    source = problem("x.sin()")
    reuse = "self.out = torch.empty_like(x) if self.out is None else self.out\n"
    code = candidate(reuse + "torch.sin(x, out=self.out)", "self.out = None")
    assert "the output buffer is used again by the next call" in check(source, code).message
    assert check(source, code, timing=True, allow_output_reuse=True).status == "correct"


def test_a_second_way_of_setting_weights_hides_no_wrong_first_call(check):
    layers = "self.{}, self.{} = nn.Linear(33, 33), nn.Linear(33, 33)"
    source = problem("self.b(self.a(x))", init=layers.format("a", "b"))
    forward = "calls.append(1)\nself.b(self.a(x)) * (2 if len(calls) == 1 else 1)"
    init = layers.format("b", "a") + "\nself.a.weight.data *= 1\nself.b.bias.data.zero_()"
    verdict = check(source, candidate(forward, init, top="calls = []"))
    assert verdict.status == "incorrect"
    swapped = forward.replace("self.b(self.a(x))", "self.a(self.b(x))")
    verdict = check(source, candidate(swapped, layers.format("b", "a"), top="calls = []"))
    assert verdict.status == "incorrect"
    assert (
        check(source, candidate("self.a(self.b(x))", layers.format("b", "a"))).status == "correct"
    )
    verdict = check(source, candidate(forward, layers.format("a", "b"), top="calls = []"))
    assert "only the first call is wrong" in verdict.message


@pytest.mark.slow
def test_a_candidate_may_hold_on_to_an_earlier_calls_input(check):
    source = problem("x.sin()", "torch.randn(1 << 20)")
    code = candidate("kept.setdefault('first', x).sum().item()\nx.sin()", top="kept = {}")
    assert check(source, code).status == "correct"


def test_an_update_is_judged_at_its_own_size(check):
    source = problem(
        "x.add_(y, alpha=-3e-3)\ny * 2", "torch.randn(4096), torch.randn(4096)", "", "x, y"
    )
    for update, status in (
        ("x.float() - 3e-3 * y.float()", "correct"),
        ("x + 3e-3 * y", "incorrect"),
    ):
        code = candidate(f"x.copy_({update})\ny * 2", arguments="x, y")
        assert check(source, code, precision="bf16").status == status


def test_state_that_shows_only_after_many_calls_is_followed(check):
    source = problem("self.calls += 1\nx * (2 if self.calls % 8 else 3)", init="self.calls = 0")
    assert check(source).status == "correct"
    assert "this is call 8" in check(source, candidate("x * 2")).message


def test_a_second_look_leaves_the_references_weights_alone(check):
    init = "self.w = nn.Parameter(torch.randn(33, 33))\nself.mask = nn.Buffer(self.w > 0)"
    source = problem("x @ self.w.mul_(self.mask)", init=init)
    assert check(source, precision="bf16").correctness.max_abs_error == 0

"""What counts as right: scale, precision, ties, thresholds, chance, state and gradients."""

import pytest

from tests.support.sources import candidate, problem


def test_zeros_fail_where_outputs_are_tiny(check):
    verdict = check(problem("x.softmax(-1)", "torch.rand(2, 65536)"), candidate("x * 0"))
    assert verdict.status == "incorrect"
    assert verdict.correctness.kernelbench_pass is True


def test_another_order_passes_where_outputs_are_large(check):
    source = problem("x @ y", "torch.randn(64, 4096) * 30, torch.randn(4096, 64)", arguments="x, y")
    verdict = check(source, candidate("x.flip(1) @ y.flip(0)", arguments="x, y"))
    assert verdict.status == "correct"
    assert verdict.correctness.kernelbench_pass is False


CANCELLING = "(x + 300).pow(2).mean(-1) - (x + 300).mean(-1).pow(2)"


def test_a_result_closer_to_float64_than_the_reference_passes(check):
    verdict = check(problem(CANCELLING), candidate("x.var(-1, unbiased=False)"))
    assert verdict.status == "correct", verdict.message
    assert verdict.correctness.max_rel_error > 1e-4
    assert (
        check(problem(CANCELLING), candidate("x.var(-1, unbiased=False) * 1.5")).status
        == "incorrect"
    )


def test_without_float64_the_noise_is_found_by_other_rounding(check):
    source = problem(f"assert x.dtype == torch.float32\n{CANCELLING}", "torch.randn(256, 33) * 4")
    assert check(source, candidate("x.var(-1, unbiased=False)")).status == "correct"
    assert check(source, candidate("x.var(-1, unbiased=True)")).status == "incorrect"


def test_without_memory_for_a_second_look_nothing_is_called_wrong(check, tmp_path):
    full = tmp_path / "full"
    watched = f"torch._C._len_torch_dispatch_stack() and __import__('os').path.exists('{full}')"
    lacking = f"if x.std() < 0.1 or ({watched}): raise MemoryError"
    source = problem(f"{lacking}\n{CANCELLING}", "torch.randn(256, 33) * 4")
    verdict = check(source, candidate(CANCELLING))
    assert verdict.status == "correct", verdict.message
    assert "1,000 times smaller is left out, for lack of memory" in " ".join(verdict.warnings)
    full.touch()
    verdict = check(source, candidate("x.var(-1, unbiased=False)"))
    assert verdict.status == "not_judged", verdict.message


def test_nan_and_infinity_must_match_in_place(check):
    source = problem("x.log()")
    assert check(source).status == "correct"
    verdict = check(source, candidate("x.log().nan_to_num()"))
    assert verdict.status == "incorrect"
    assert verdict.correctness.failure.mismatch.first.expected == "nan"


def test_a_masks_fill_value_hides_nothing(check):
    source = problem("x.masked_fill(x < 0, -1e9)")
    assert check(source, candidate("(x * 1.01).masked_fill(x < 0, -1e9)")).status == "incorrect"


def test_ties_may_be_broken_either_way(check):
    tied = "torch.randint(5, (64, 33)).float()"
    assert (
        check(problem("x.argmax(-1)", tied), candidate("32 - x.flip(-1).argmax(-1)")).status
        == "correct"
    )
    assert (
        check(problem("x.argmax(-1)", tied), candidate("x[:, :4].argmax(-1)")).status == "incorrect"
    )
    top = problem("x.topk(3).indices", tied)
    assert check(top, candidate("32 - x.flip(-1).topk(3).indices")).status == "correct"
    assert check(top, candidate("x.topk(1).indices.repeat(1, 3)")).status == "incorrect"


def test_a_stable_sort_has_one_answer(check):
    tied, backwards = "torch.randint(5, (8, 33))", candidate("32 - x.flip(-1).argsort(stable=True)")
    assert check(problem("x.argsort()", tied), backwards).status == "correct"
    assert check(problem("x.argsort(stable=True)", tied), backwards).status == "incorrect"


def test_integers_are_exact(check):
    source = problem("x + 2**60", "torch.randint(99, (50,))")
    assert check(source, candidate("x + (2**60 + 1)")).status == "incorrect"


def test_an_element_on_a_threshold_may_fall_either_way(check):
    inputs = "torch.cat([torch.rand(5000), torch.tensor([0.5])])"
    source = problem("(x > 0.5).float() + x", inputs)
    assert check(source, candidate("(x > 0.49999997).float() + x")).status == "correct"
    assert check(source, candidate("(x > 0.499).float() + x")).status == "incorrect"


@pytest.mark.parametrize("precision", ["fp16", "bf16"])
def test_half_precision(check, precision):
    inputs = "torch.randn(8, 64), torch.randint(8, (8,)), torch.rand(8, 1) > 0.5"
    source = problem(
        "self.layer(x)[rows] * mask", inputs, "self.layer = nn.Linear(64, 64)", "x, rows, mask"
    )
    wide = (
        "assert (rows.dtype, mask.dtype) == (torch.int64, torch.bool)\n"
        "y = F.linear(x.float(), self.layer.weight.float(), self.layer.bias.float())\n"
        "(y[rows] * mask {}).to(x.dtype)"
    )
    for change, status in (("", "correct"), ("* 1.1", "incorrect")):
        code = candidate(wide.format(change), "self.layer = nn.Linear(64, 64)", "x, rows, mask")
        assert check(source, code, precision=precision).status == status


def test_plain_inputs_and_nested_outputs(check):
    source = """
        import dataclasses
        @dataclasses.dataclass
        class Options:
            scale: float
        class Model(nn.Module):
            def forward(self, xs, options, name, sparse, nothing):
                nested = (xs[0] * options.scale, [sparse @ xs[1], nothing])
                return {name: nested, "sum": xs[0].sum().item(), "n": 2}
        def get_inputs():
            pair = [torch.randn(3, 4).t(), torch.randn(4, 1).expand(4, 4)]
            return [pair, Options(2.0), "y", torch.randn(4, 4).relu().to_sparse(), None]
    """
    verdict = check(source, timing=True)
    assert verdict.status == "correct", verdict.message
    verdict = check(source, candidate("{'y': args[0]}", arguments="*args"))
    assert "output['y'][1][0]" in verdict.message


def test_dropout_is_switched_off_on_both_sides(check):
    source = problem("self.drop(x.sin())", init="self.drop = nn.Dropout(0.3)")
    verdict = check(source, candidate("F.dropout(x.sin(), 0.3, self.training)"))
    assert verdict.status == "correct"
    assert "eval mode" in verdict.warnings[0]


def test_other_randomness_needs_the_same_draws(check):
    source = problem("x + torch.randn_like(x)")
    assert check(source).status == "correct"
    assert check(source, candidate("x + torch.rand_like(x)")).status == "bad_problem"
    assert check(source, candidate("x * 0")).status == "incorrect"
    faint = problem("x + 1e-3 * torch.randn_like(x)")
    assert check(faint, candidate("x * 2")).status == "incorrect"


def test_batch_norm_uses_the_batchs_statistics(check):
    source, layer = (
        problem("self.norm(x)", init="self.norm = nn.BatchNorm1d(33)"),
        "self.norm = nn.BatchNorm1d(33)",
    )
    batch = "F.batch_norm(x, None, None, self.norm.weight, self.norm.bias, True)"
    assert check(source, candidate(batch, layer)).status == "correct"
    assert check(source, candidate("self.norm.eval()(x)", layer)).status == "incorrect"


def test_state_starts_afresh_for_each_call(check):
    source = problem(
        "self.state = (self.state.to(x.device) + x).tanh()\nself.state",
        init="self.state = torch.randn(8, 33)",
    )
    verdict = check(source, timing=True)
    assert verdict.status == "correct", verdict.message


def test_a_reference_that_breaks_on_other_values_skips_them(check):
    source = problem(
        "F.binary_cross_entropy(x, y, reduction='none')",
        "torch.rand(99), torch.rand(99)",
        arguments="x, y",
    )
    verdict = check(source)
    assert verdict.status == "correct", verdict.message
    assert verdict.correctness.trials < check(problem("x.sin()")).correctness.trials


def test_a_reference_that_crashes_on_other_values_skips_them(check):
    assert (
        check(
            problem("if x.min() < 0: __import__('os').abort()\nx.sqrt()", "torch.rand(99)"),
            candidate("x.sqrt()"),
        ).status
        == "correct"
    )


def test_other_sizes_are_only_information(check):
    source = "rows = 8\n" + problem("x.sum(1)", "torch.randn(rows, 33)")
    verdict = check(source, candidate("x.view(8, 33).sum(1)"), final=True)
    assert verdict.status == "correct"
    assert verdict.correctness.other_sizes.startswith("With rows = 7 it is not right")


SQUARE = """
class Square(torch.autograd.Function):
    @staticmethod
    def forward(context, x, w):
        context.save_for_backward(x, w)
        return x * x * w
    @staticmethod
    def backward(context, g):
        x, w = context.saved_tensors
        return {}
"""


@pytest.mark.parametrize(
    ("gradients", "wrong"),
    [
        ("2 * g * x * w, (g * x * x).sum(0)", None),
        ("g * x * w, (g * x * x).sum(0)", "the gradient of input 0"),
        ("2 * g * x * w, None", "the gradient of w"),
    ],
)
def test_backward(check, gradients, wrong):
    init = "self.w = nn.Parameter(torch.randn(33))"
    code = candidate("Square.apply(x, self.w)", init, top=SQUARE.format(gradients))
    verdict = check(problem("x * x * self.w", init=init), code, timing=True, backward=True)
    if wrong:
        assert verdict.correctness.failure.mismatch.output == wrong
    else:
        assert verdict.timing.speedup > 0, verdict.message


def test_backward_says_when_there_is_none(check):
    verdict = check(problem("x.sin()"), candidate("x.detach().sin()"), backward=True)
    assert verdict.status == "runtime_error"
    assert "torch.autograd.Function" in verdict.message

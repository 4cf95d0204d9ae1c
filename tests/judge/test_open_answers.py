"""Results that differ from the reference's and are as right, each beside a twin that is wrong."""

import pytest

from tests.support.sources import candidate, problem

NORMED = "y = (x.float() * x.float().pow(2).mean(-1, True).rsqrt()){}.float()\n"
INT8 = "s = y.abs().amax(-1, True) / 127\nq = (y / s).{}().to(torch.int8)\n"
FP8 = "s = y.abs().amax(-1, True) / 448\nq = (y / s).to(torch.float8_e4m3fn)\n"
WIDE = "torch.randn(64, 515)"


def statuses(check, source, forwards, init="", arguments="x", **options):
    verdicts = [check(source, candidate(each, init, arguments), **options) for each in forwards]
    return [each.status for each in verdicts]


def test_a_flip_is_one_step_at_an_element_near_the_threshold(check):
    source = problem(NORMED.format(".to(x.dtype)") + INT8.format("round") + "q", WIDE)
    fused = NORMED.format("") + INT8
    forwards = [
        fused.format("round") + "q",
        fused.format("floor") + "q",
        fused.format("round") + "q[:, -50:] = 127\nq",
        fused.format("round") + "q[3, y[3].abs().argmin()] += 1\nq",
    ]
    assert statuses(check, source, forwards, precision="bf16") == ["correct", *["incorrect"] * 3]


def test_a_recurrence_in_16_bits_may_keep_its_state_in_fp32(check):
    loop = "s = x[0]{0}\nfor row in x: s = s * {1} + row\ns.to(x.dtype)"
    source = problem(loop.format("", 0.99), "torch.randn(300, 256)")
    forwards = [loop.format(".float()", 0.99), loop.format(".float()", 0.98)]
    assert statuses(check, source, forwards, precision="bf16") == ["correct", "incorrect"]


@pytest.mark.slow
def test_an_fp8_output_may_flip_and_may_not_lose_its_tail(check):
    source = problem(NORMED.format(".to(x.dtype)") + FP8 + "q", WIDE)
    fused = NORMED.format("") + FP8
    forwards = [fused + "q", fused + "q.view(torch.uint8)[:, -1] = 0\nq"]
    assert statuses(check, source, forwards, precision="bf16") == ["correct", "incorrect"]


def test_flips_that_a_product_sums_up_are_allowed(check):
    product = "(x {} 30).round() @ self.w"
    init = "self.w = nn.Parameter(torch.randn(515, 64))"
    source = problem(product.format("*"), "torch.randn(512, 515)", init)
    forwards = [product.format("* (1 + 1e-6) *"), product.format("* (1 + 1e-3) *")]
    assert statuses(check, source, forwards, init) == ["correct", "incorrect"]


@pytest.mark.slow
def test_a_token_on_a_near_tie_may_go_to_either_expert(check):
    init = "self.gate, self.w = nn.Linear(64, 8), nn.Parameter(torch.randn(8, 64, 32))"
    routed = "torch.einsum('ti,tio->to', x, self.w[{}.argmax(-1)]) {}"
    exact = "F.linear(x.float(), self.gate.weight.float(), self.gate.bias.float())"
    source = problem(routed.format("self.gate(x)", ""), "torch.randn(2048, 64)", init)
    forwards = [routed.format(exact, ""), routed.format(exact, "* 1.03")]
    forwards.append(routed.format(f"{exact}[:, :7]", ""))
    found = statuses(check, source, forwards, init, precision="bf16")
    assert found == ["correct", "incorrect", "incorrect"]


def test_fp4_is_an_input_and_an_output(check):
    packed = "torch.randint(256, (8, 32), dtype=torch.uint8).view(torch.float4_e2m1fn_x2)"
    negated = "(x.view(torch.uint8) ^ {}).view(x.dtype)"
    source = problem(negated.format(0x88), packed)
    forwards = [negated.format(0x88), negated.format(0x08)]
    assert statuses(check, source, forwards) == ["correct", "incorrect"]


def test_an_output_that_cancels_is_judged_at_the_scale_of_what_cancelled(check):
    init = "self.norm = nn.LayerNorm(2048)"
    source = problem("self.norm(x).mean(-1)", "torch.rand(64, 2048) + 4", init)
    forwards = [f"self.norm(x).flip(1).mean(-1) + {error}" for error in (4e-6, 1e-2)]
    assert statuses(check, source, [*forwards, "x[:, 0] * 0"], init) == [
        "correct",
        *["incorrect"] * 2,
    ]


@pytest.mark.parametrize("forward", ["(x - x.mean(-1, True)).mean(-1)", "x * 0", "x * torch.nan"])
def test_a_problem_that_zeros_always_pass_is_bad(check, forward):
    source = problem(forward, "torch.randn(64, 1000)")
    for verdict in (check(source), check(source, candidate(f"({forward}) * 0"))):
        assert (verdict.status, "zeros passes every trial" in verdict.message) == (
            "bad_problem",
            True,
        )


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["torch.float32", "torch.int32"])
def test_elements_that_the_reference_leaves_unwritten_do_not_count(check, dtype):
    source = problem(f"y = torch.empty_like(x, dtype={dtype})\ny[:, :20] = x[:, :20] * 99\ny")
    forwards = [f"(x * 99).to({dtype})", f"(x * 99 * (torch.arange(33) < 19).to(x)).to({dtype})"]
    assert statuses(check, source, forwards) == ["correct", "incorrect"]


def test_an_open_order_may_be_any_that_values_and_indices_share(check):
    top = "v, i = x.topk(5)\n"
    forwards = [
        top + "v.flip(1), i.flip(1)",
        top + "v.flip(1), i",
        "v, i = x.topk(6)\nv[:, 1:], i[:, 1:]",
    ]
    found = statuses(check, problem("tuple(x.topk(5, sorted=False))"), forwards)
    assert found == ["correct", "incorrect", "incorrect"]
    assert statuses(check, problem("tuple(x.topk(5))"), forwards[:1]) == ["incorrect"]
    weights = problem("x.topk(5, sorted=False).values.softmax(-1)")
    forwards = [top + "v.softmax(-1).roll(2, 1)", top + "(2 * v).softmax(-1)"]
    assert statuses(check, weights, forwards) == ["correct", "incorrect"]


def test_singular_vectors_may_change_sign_together(check):
    source = problem("tuple(torch.linalg.svd(x, full_matrices=False))", "torch.randn(2, 9, 5)")
    svd = "u, s, v = torch.linalg.svd(x, full_matrices=False)\n"
    forwards = [svd + "-u, s, -v", svd + "-u, s, v", svd + "0 * u, s, 0 * v"]
    assert statuses(check, source, forwards) == ["correct", "incorrect", "incorrect"]


def test_a_reference_that_differs_from_itself_in_the_last_digits_is_not_random(check):
    shuffled = "x[:, torch.tensor(__import__('random').SystemRandom().sample(range(33), 33))]"
    source = problem(f"sum({shuffled}.unbind(1))", "torch.randn(256, 33)")
    forwards = ["x.float().sum(1).to(x.dtype)", "x[:, 1:].sum(1)"]
    assert statuses(check, source, forwards, precision="bf16") == ["correct", "incorrect"]


def test_a_problem_may_bring_its_own_tolerance(check):
    forwards = ["x.sin() * 1.01", "x.sin() * 1.03"]
    assert statuses(check, "TOLERANCE = 0.02\n" + problem("x.sin()"), forwards) == [
        "correct",
        "incorrect",
    ]
    verdict = check("TOLERANCE = '2%'\n" + problem("x.sin()"))
    assert (verdict.status, "TOLERANCE is '2%'" in verdict.message) == ("bad_problem", True)


OWN_CHECK = """
def check_output(output, expected, x):
    assert torch.equal(output["kept"].sort().values, expected["kept"].sort().values), "other values"
    return output["kept"].shape == x.shape
"""


def test_a_problem_may_bring_its_own_check(check):
    source = OWN_CHECK + problem("{'kept': x.relu()}")
    assert check(source, candidate("{'kept': x.relu().flip(1)}")).status == "correct"
    verdict = check(source, candidate("{'kept': x.abs()}"))
    assert (verdict.status, "other values" in verdict.message) == ("incorrect", True)
    for body in ("return True", "return False, 'why'", "raise KeyError"):
        source = f"def check_output(*_): {body}\n" + problem("x.relu()")
        assert check(source).status == "bad_problem"


@pytest.mark.slow
def test_tf32_is_a_precision_of_its_own(check):
    source, forward = problem("x @ x.T"), "(x @ x.T).half().float()"
    verdict = check(source, candidate(forward))
    assert (verdict.status, "as exact as fp16" in verdict.message) == ("incorrect", True)
    verdict = check(source, candidate("x @ x.T * 1.001"), precision="tf32")
    assert (verdict.status, verdict.precision, verdict.warnings) == ("correct", "tf32", [])
    assert 0.3 < verdict.correctness.error_to_limit < 0.4


def test_a_pass_in_fewer_bits_names_the_type(check):
    source = problem("(x * x).sum() + 1e6")
    verdict = check(
        source, candidate("(x.bfloat16() * x).sum() + 1e6 if x.max() < 30 else (x * x).sum() + 1e6")
    )
    assert verdict.status == "correct", verdict.message
    assert any("computes partly in bf16" in each for each in verdict.warnings)


def test_a_flip_at_the_end_of_a_table_stays_inside_it(check):
    source = problem(
        "table[(x * 15.9).long()]", "torch.rand(4096), torch.randn(16)", "", "x, table"
    )
    forwards = ["table[(x.float() * 15.9).long()]", "table[(x * 15).long()]"]
    found = statuses(check, source, forwards, arguments="x, table", precision="bf16")
    assert found == ["correct", "incorrect"]


def test_some_eigenvectors_may_change_sign_too(check):
    top = "torch.linalg.eigh(x @ x.T)[1][:, {}]"
    forwards = ["-" + top.format("-2:"), top.format(":2")]
    assert statuses(check, problem(top.format("-2:")), forwards) == ["correct", "incorrect"]


def test_distinct_values_may_come_in_any_order_with_their_counts(check):
    source = problem("x.unique(sorted=False, return_counts=True)", "torch.randint(9, (200,))")
    found = "v, n = x.unique(return_counts=True)\n"
    forwards = [found + "v.roll(3), n.roll(3)", found + "v.roll(3), n.roll(4)"]
    assert statuses(check, source, forwards) == ["correct", "incorrect"]


def test_a_very_long_product_may_be_added_term_by_term(check):
    source = problem("x[:1] @ x[1:].T", "torch.rand(2, 1 << 19)")
    serial = "torch.tensor((x[0] * x[1]).cpu().numpy().cumsum()[-1]).to(x).view(1, 1)"
    assert statuses(check, source, [serial, f"{serial} * 1.001"]) == ["correct", "incorrect"]

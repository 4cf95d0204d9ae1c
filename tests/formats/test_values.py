"""Drawing inputs, the benchmarks' rules, and the test of a sampler, with no judge."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from kettle.formats.runtime import random_inputs, rules, sampling, stand_ins
from kettle.formats.schema import Signature, WorkloadTolerance
from kettle.record.errors import StatusError
from tests.formats.files import tensor


def signature(name, dtype="float32"):
    spec = tensor(dtype=dtype)
    return Signature(name="d", axes={}, inputs={name: spec}, outputs={"y": spec})


@pytest.mark.parametrize(
    ("name", "holds"),
    [
        ("input_layernorm_weight", lambda t: (t == 1).all()),
        ("norm2_bias", lambda t: (t == 0).all()),
        ("causal_mask", lambda t: (t.tril() == 0).all() and t[0, 1] < -1e30),
        ("drop_mask", lambda t: t.unique().tolist() == [0, 1]),
        ("rope_cos", lambda t: t.abs().max() <= 1 and t.mean() > 0.5),
        ("rstd", lambda t: t.min() >= 0.1),
        ("A_log", lambda t: t.max() <= -1),
        ("attn_weights", lambda t: torch.allclose(t.sum(-1), torch.ones(64))),
        ("up_proj", lambda t: abs(t.std() - 1 / 8) < 0.01),
        ("hidden", lambda t: abs(t.std() - 1) < 0.1),
    ],
)
def test_sol_execbench_draws_by_name(name, holds):
    torch.manual_seed(0)
    assert holds(random_inputs.draw(signature(name), name, [64, 64], by_name=True))
    assert abs(random_inputs.draw(signature(name), name, [64, 64], by_name=False).std() - 1) < 0.1


def test_low_bit_inputs():
    torch.manual_seed(0)
    fp8 = random_inputs.draw(signature("x", "float8_e4m3fn"), "x", [64, 64], True)
    assert (fp8.dtype, fp8.float().abs().max()) == (torch.float8_e4m3fn, 2)
    fp4 = random_inputs.draw(signature("x", "float4_e2m1"), "x", [64, 64], True)
    assert (fp4.dtype, fp4.shape) == (torch.float4_e2m1fn_x2, (64, 32))
    magnitudes = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6])[fp4.view(torch.uint8).long() & 7]
    assert abs(magnitudes.square().mean() - 1) < 0.1


@given(st.integers(1, 9), st.integers(1, 300), st.integers(0, 300))
def test_made_up_offsets_and_pages_fit_their_axes(batch, total, spare):
    axes = {"num_kv_indices": total, "num_pages": total + spare}
    ends = stand_ins.draw(signature("kv_indptr", "int32"), "kv_indptr", [batch + 1], axes)
    assert (ends[0], ends[-1]) == (0, total)
    assert (ends.diff() >= 0).all()
    pages = stand_ins.draw(signature("kv_indices", "int32"), "kv_indices", [total], axes)
    assert len(pages.unique()) == total
    assert 0 <= pages.min() <= pages.max() < total + spare


def test_integers_of_unknown_meaning_are_not_made_up():
    with pytest.raises(StatusError, match="cannot make up the integers of slots"):
        stand_ins.draw(signature("slots", "int32"), "slots", [4], {})


def test_each_rule_allows_its_own_share_of_wrong_elements():
    expected = torch.ones(1000)

    def refused(wrong):
        got = expected + (torch.arange(1000) < wrong)
        answers = (
            rules.flashinfer(got, expected, is_moe=False),
            rules.sol(got, expected, WorkloadTolerance()),
            rules.flashinfer(got, expected, is_moe=True),
        )
        return [bool(each.refusal) for each in answers]

    assert [sum(refused(wrong)) for wrong in (0, 1, 9, 11, 49, 51)] == [0, 1, 1, 2, 2, 3]


def test_sol_execbenchs_other_conditions():
    masked, small = torch.tensor([1, -torch.inf]), torch.full((200,), 1e-3)
    assert "infinity" in rules.sol(masked, masked, WorkloadTolerance()).refusal
    assert not rules.sol(masked, masked, WorkloadTolerance(allow_negative_inf=True)).refusal
    assert "zeros" in rules.sol(small * 0, small, WorkloadTolerance()).refusal
    outlier = small + (torch.arange(200) == 0)
    assert "cap" in rules.sol(outlier, small, WorkloadTolerance(max_error_cap=0.5)).refusal


def top_k(probs, k):
    kept = probs * (probs >= probs.topk(k).values[:, -1:])
    return torch.cat([torch.multinomial(row, 1) for row in kept])


def gumbel(probs, k, temperature=1.0):
    values, tokens = probs.topk(k)
    noisy = values.log() / temperature - torch.empty_like(values).exponential_().log()
    return tokens.gather(1, noisy.argmax(1, keepdim=True))[:, 0]


@pytest.mark.parametrize(
    ("sampler", "cause"),
    [
        (gumbel, None),
        (lambda probs, k: gumbel(probs, k + 5), "never samples"),
        (lambda probs, k: probs.argmax(1), "biased by likelihood"),
        (lambda probs, k: gumbel(probs, k, temperature=2), "biased by likelihood"),
        (lambda probs, k: torch.maximum(gumbel(probs, k), gumbel(probs, k)), "biased by index"),
        (lambda probs, k: gumbel(probs, k) - 200, "does not exist"),
    ],
)
def test_a_sampler_must_follow_the_references_distribution(sampler, cause):
    torch.manual_seed(0)
    probs = torch.randn(512, 200).mul(2).softmax(1)
    samples = sampler(probs, 10)
    if cause is None:
        sampling.check(top_k, samples, [probs, 10])
    else:
        with pytest.raises(AssertionError, match=cause):
            sampling.check(top_k, samples, [probs, 10])

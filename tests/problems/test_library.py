import collections
import inspect

import pytest
import torch
from typer.testing import CliRunner

from kettle.cli.problems import app
from kettle.problems.loading import DTYPES, Problem, tensors_in
from kettle.problems.served_shapes import WORKLOADS_OF
from kettle.problems.sizes import Pick, Sizes
from kettle.problems.source import (
    find_problem,
    find_problems,
    library_names,
    summary,
    without_workloads,
)
from tests.problems.footprint import Footprint

CPU, META = torch.device("cpu"), torch.device("meta")
# An H100's float64 products and memory, at about two thirds of their peaks, and PyTorch's dispatch.
FLOPS_PER_S, BYTES_PER_S, OPERATORS_PER_S = 45e12, 2.2e12, 100e3
PUBLISHED = {
    "selective_scan:medium": "30_SelectiveScan_Mamba",
    "rope_cross_attention": "3_FusedCrossAttentionRoPEDropout",
    "mla_attention": "31_FusedMLAAttention",
    "mla_expansion": "1_MLALowRankExpansion",
}


def build(problem):
    return problem.module.Model(*problem.init_inputs(Sizes(), 0)).requires_grad_(False)


def test_the_library_has_four_levels_and_keeps_each_variant_to_itself():
    small, production = find_problems(), find_problems(variants=["production"])
    assert sorted(each.name for each in small) == library_names()
    assert [each.name for each in production] == [each.name for each in small]
    levels = collections.Counter(each.level for each in small)
    assert sorted(levels) == [1, 2, 3, 4] and min(levels.values()) >= 5 and len(small) >= 44
    for ours, theirs in zip(small, production, strict=True):
        assert summary(ours) and ours.text != theirs.text
        assert "production" not in ours.text + theirs.text


@pytest.mark.slow
@pytest.mark.parametrize(
    ("target", "variant"),
    [("cpu", "small"), pytest.param("cuda", "production", marks=pytest.mark.gpu)],
)
def test_every_problem_passes_the_lint(target, variant):
    flags = ["--target", target, "--variant", variant, "--jobs", "2"]
    done = CliRunner().invoke(app, ["lint", *flags])
    expected = [f"{each.label}: ok" for each in find_problems(variants=[variant])]
    assert (done.stdout.splitlines(), done.exit_code) == (expected, 0)


@pytest.mark.slow
@pytest.mark.parametrize("precision", ["fp16", "bf16"])
@pytest.mark.parametrize("name", library_names())
def test_a_16_bit_result_is_close_to_the_float64_one(name, precision):
    problem, dtype = Problem(find_problem(name)), DTYPES[precision]
    model, inputs = build(problem).to(dtype), problem.inputs(Sizes(Pick.ODD), 0, CPU, dtype)
    got = tensors_in(model(*inputs))
    wide = [each.double() if each.is_floating_point() else each for each in inputs]
    for ours, precise in zip(got, tensors_in(model.double()(*wide)), strict=True):
        assert ours.dtype == (dtype if precise.is_floating_point() else precise.dtype)
        assert (ours.double() - precise).norm() <= 2 * torch.finfo(
            dtype
        ).eps * precise.double().norm()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("label", "workload"),
    [
        (each.label, workload)
        for each in find_problems(variants=["medium", "production"])
        for workload in (WORKLOADS_OF[each.name] if "WORKLOADS" in each.text else [None])
    ],
)
def test_a_large_variant_fits_an_h100_in_float64_at_its_largest(label, workload):
    problem = Problem(find_problem(label)).at(workload)
    with Footprint() as footprint:
        with META:
            model = build(problem).double()
            problem._popcorn.start(Sizes(Pick.LARGEST))
            drawn = problem.module.get_inputs(**problem.workloads.get(workload, {}))
        inputs = [each.double() if each.is_floating_point() else each for each in drawn]
        del drawn
        model(*inputs)
    # Whatever is written is read about twice.
    seconds = footprint.flops / FLOPS_PER_S + 3 * footprint.written_bytes / BYTES_PER_S
    assert footprint.peak_bytes < 25.5e9
    assert seconds + footprint.operators / OPERATORS_PER_S < 1
    smallest = problem.inputs(Sizes(Pick.SMALLEST), 0, META, torch.float32)
    # One token is one token in every trial.
    assert workload in ("decode", "one_image") or shapes(smallest) != shapes(inputs)


def shapes(tensors):
    return tuple(each.shape for each in tensors)


@pytest.mark.slow
@pytest.mark.parametrize("name", WORKLOADS_OF)
def test_the_first_workload_has_the_plain_sizes_and_each_other_its_own(name):
    source = find_problem(name, "production")
    plain = Problem(without_workloads(source)).inputs(Sizes(), 0, META, torch.float32)
    problem = Problem(source)
    drawn = [
        shapes(problem.at(each).inputs(Sizes(), 0, META, torch.float32))
        for each in problem.workloads
    ]
    assert drawn[0] == shapes(plain) and len(set(drawn)) == len(WORKLOADS_OF[name]) > 1


def test_the_footprint_counts_a_known_computation():
    with Footprint() as footprint:
        x = torch.empty(100, 100, device=META)
        for _ in range(3):
            x = x @ x.T
    assert (footprint.flops, footprint.peak_bytes, footprint.written_bytes) == (6e6, 8e4, 16e4)


@pytest.mark.parametrize(("name", "published"), PUBLISHED.items())
def test_our_statement_agrees_with_the_published_one(cases, name, published):
    ours, theirs = (
        Problem(find_problem(each)) for each in (name, f"{cases}/problems/{published}.py")
    )
    assert ours.init_inputs(Sizes(), 0) == theirs.init_inputs(Sizes(), 0)
    for pick in (Pick.CENTRE, Pick.SMALLEST, Pick.LARGEST):
        drawn = [each.inputs(Sizes(pick), 0, META, torch.float32) for each in (ours, theirs)]
        assert [each.shape for each in drawn[0]] == [each.shape for each in drawn[1]]
    our_model, their_model = build(ours).double(), build(theirs).double()
    torch.testing.assert_close(our_model.state_dict(), their_model.state_dict(), rtol=0, atol=0)
    inputs = ours.inputs(Sizes(Pick.SMALLEST), 0, CPU, torch.float64)
    if name.startswith("selective_scan"):
        inputs = [inputs[0][:2, :50]]
    names = list(inspect.signature(their_model.forward).parameters)
    got = our_model(**dict(zip(names, inputs, strict=True)))
    torch.testing.assert_close(got, their_model(*inputs))

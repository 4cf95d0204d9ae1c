import pytest
import torch

from kettle.problems.loading import Problem, describe, problem_code
from kettle.problems.popcorn import Popcorn
from kettle.problems.sizes import Pick, Sizes
from kettle.problems.source import ProblemSource, find_problem, find_problems, summary
from kettle.record.errors import StatusError

CPU = torch.device("cpu")


def load(inputs, top=""):
    text = f"import numpy, torch\n{top}\nModel = torch.nn.Identity\n"
    text += f"def get_inputs(): return [{inputs}]"
    return Problem(ProblemSource(name="test", text=text))


def test_only_float32_takes_the_precision():
    problem = load(
        "torch.rand(2), torch.arange(2), torch.rand(2) > 0, [torch.rand(2).double(), 0.5]"
    )
    described = map(describe, problem.inputs(Sizes(), 0, CPU, torch.bfloat16))
    assert list(described) == ["bfloat16[2]", "int64[2]", "bool[2]", "[float64[2], 0.5]"]


def test_values_repeat_by_seed_from_every_generator():
    problem = load("torch.rand(1).item(), numpy.random.rand(), random.random()", "import random")
    first, again, other = (problem.inputs(Sizes(), seed, CPU, torch.float32) for seed in (1, 1, 2))
    assert first == again
    assert all(a != b for a, b in zip(first, other, strict=True))


@pytest.mark.gpu
def test_inputs_are_made_on_the_device_where_the_problem_allows():
    cuda = torch.device("cuda", 0)
    assert load("torch.rand(2).device").inputs(Sizes(), 0, cuda, torch.float32) == [cuda]
    assert (
        load("torch.tensor(torch.rand(2).numpy())")
        .inputs(Sizes(), 0, cuda, torch.float32)[0]
        .is_cuda
    )


def test_a_problem_may_ask_its_harness_for_ranks():
    problem = load(
        "get_world_size()", "from kernelbench.distributed_collectives import get_world_size"
    )
    assert problem.inputs(Sizes(), 0, CPU, torch.float32) == [1]


@pytest.mark.parametrize("pick", Pick)
def test_graphs_are_valid_and_keep_their_shapes(pick):
    popcorn = Popcorn()
    popcorn.start(Sizes(pick, 3))
    rows, columns, weights, features = popcorn.make_csr_multihead_spmm_graph(50, 6, 8, 32)
    assert rows[0] == 0 and (rows.diff() >= 1).all() and rows[-1] == len(columns) == len(weights)
    assert columns.max() < len(features) == len(rows) - 1
    assert weights.size(1) == features.size(1)
    assert torch.equal(popcorn.make_csr_multihead_spmm_graph(50, 6, 8, 32)[0], rows)


def test_each_token_gets_its_own_place_with_its_expert():
    _, expert, place, offsets = Popcorn().moe_dispatch_inputs(256, 32, 8)
    destinations = offsets[expert] + place
    assert sorted(destinations.tolist()) == list(range(256))
    assert (destinations < offsets[expert + 1]).all()


def test_names_and_folders(tmp_path):
    assert "RMSNorm" in summary(find_problem("RMSNorm-residual-gate"))
    with pytest.raises(StatusError, match="did you mean rmsnorm_residual_gate"):
        find_problem("rmsnorm_gate")
    for name in ("b.py", "a.py", "__init__.py"):
        (tmp_path / name).touch()
    assert [each.name for each in find_problems([str(tmp_path)])] == ["a", "b"]


def test_a_reference_that_this_gpu_cannot_run_is_the_machines_fault():
    with pytest.raises(StatusError, match="another kind of GPU") as caught, problem_code("It"):
        raise RuntimeError("CUDA error: CUBLAS_STATUS_NOT_SUPPORTED when calling `cublasLtMatmul`")
    assert caught.value.status == "not_judged"

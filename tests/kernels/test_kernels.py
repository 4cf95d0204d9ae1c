"""Our own kernels, under the judge. benchmarks/kernels.py judges the production sizes."""

import json
import math
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from kettle.agent.replay_file import read_replay
from kettle.executor.local import LocalExecutor
from kettle.judge.bundle import read_bundled
from kettle.judge.files import build_file
from kettle.judge.options import JudgeOptions
from kettle.problems.source import find_problem
from kettle.tools.workbench import Workbench

KERNELS = Path(__file__).parent.parent.parent / "kernels"
AWKWARD_SIZES = {
    "selective_scan": ["seq_len = 3", "seq_len, d_model, d_state = 200, 264, 5"],
    "rope_cross_attention": ["query_len, kv_len = 9, 300", "kv_len = 17", "num_heads = 4"],
    "mla_attention": ["seq_len = 70", "rank = 64", "seq_len, rank = 1, 64"],
    "mla_expansion": ["model_dim, seq_len = 40, 5", "rank = 64"],
}
# Enough rows for the tiled products, and edges that cut tiles, boxes and heads.
TILED_SIZES = {
    "rope_cross_attention": [
        "dim, num_heads, query_len, kv_len = 320, 5, 150, 700",
        "dim, num_heads, query_len, kv_len = 192, 4, 3, 700",
    ],
    "mla_attention": ["seq_len, head_dim, rank = 700, 96, 72", "seq_len, head_dim = 700, 40"],
    "mla_expansion": ["model_dim, seq_len, rank = 328, 700, 264", "seq_len = 9000"],
}
UNSUPPORTED = {
    "selective_scan": ("d_state = 32", "at most 16 states"),
    "rope_cross_attention": ("num_heads = 32", "head size must be a multiple of 16"),
    "mla_attention": ("rank = 50", "multiple of 8 up to 8192, and is 50"),
    "mla_expansion": ("rank = 50", "multiple of 4, and is 50"),
}
NAMES = list(AWKWARD_SIZES)


@pytest.fixture(scope="module")
def pool():
    with LocalExecutor(1) as shared:
        yield shared


def bench(pool, name, sizes="", precision="fp32"):
    problem = find_problem(name)
    problem = problem.model_copy(update={"text": f"{problem.text}{sizes}\n"})
    return Workbench(problem, JudgeOptions(seed=1, precision=precision), pool)


def call(workbench, tool, name):
    return workbench.call(tool, {"kernel_code": read_bundled(KERNELS / f"{name}.py", spread=True)})


def assert_clean(result):
    assert result.passed and "The trials say correct" in result.text, result.text
    # Beside the copy engine's stores, initcheck's findings do not fail the call.
    assert "cannot tell" not in result.text, result.text


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("nvcc"), reason="needs nvcc")
@pytest.mark.parametrize("name", NAMES)
def test_it_builds_on_the_fast_path(name):
    verdict = build_file(KERNELS / f"{name}.py", None)
    assert verdict.status == "built", verdict.message
    assert [each.path for each in verdict.extensions] == ["fast"]


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("name", "sizes"), [(name, each) for name, sizes in AWKWARD_SIZES.items() for each in sizes]
)
def test_it_is_right_at_awkward_sizes(pool, name, sizes):
    result = call(bench(pool, name, sizes), "run_correctness", name)
    assert result.passed, result.text


@pytest.mark.gpu
@pytest.mark.parametrize("precision", ["fp32", "bf16"])
@pytest.mark.parametrize(
    ("name", "sizes"), [(name, each) for name, sizes in TILED_SIZES.items() for each in sizes]
)
def test_it_is_right_in_tiles(pool, name, sizes, precision):
    result = call(bench(pool, name, sizes, precision), "run_correctness", name)
    assert result.passed, result.text


@pytest.mark.gpu
@pytest.mark.parametrize("name", NAMES)
def test_an_unsupported_shape_is_named(pool, name):
    sizes, said = UNSUPPORTED[name]
    assert said in call(bench(pool, name, sizes), "run_correctness", name).text


@pytest.mark.gpu
@pytest.mark.parametrize("name", NAMES)
def test_it_is_right_and_clean_under_the_sanitizer(pool, name):
    result = call(bench(pool, name), "sanitize_kernel", name)
    assert_clean(result)


@pytest.mark.gpu
@pytest.mark.parametrize("precision", ["fp32", "bf16"])
@pytest.mark.parametrize("name", TILED_SIZES)
def test_its_tiles_are_clean_under_the_sanitizer(pool, name, precision):
    result = call(bench(pool, name, TILED_SIZES[name][0], precision), "sanitize_kernel", name)
    assert_clean(result)


@pytest.mark.gpu
def test_a_read_of_what_the_copy_engine_stored_does_not_fail_the_sanitizer(pool):
    name = "rope_cross_attention"
    result = call(bench(pool, name, TILED_SIZES[name][1], "bf16"), "sanitize_kernel", name)
    assert result.passed and "misses what multiply_tiles stores" in result.text, result.text


# With these weights and keys, the output of each head is its attention weights after dropout.
DROPOUT = """
import sys, torch
from kettle.build.builder import Builder
from kettle.judge.extensions import Extensions
from kettle.settings import cache_folder
arch = "sm_{}{}".format(*torch.cuda.get_device_capability())
Extensions(lambda spec: Builder(cache_folder()).build(spec, "", arch), count_calls=False)
names = {"__file__": sys.argv[1]}
exec(open(sys.argv[1]).read(), names)
layer = names["ModelNew"](256, 8, 0.25).cuda().requires_grad_(False)
layer.q_proj.weight.zero_()
for projection in (layer.v_proj, layer.out_proj):
    projection.weight.copy_(torch.eye(256))
inputs = torch.randn(16, 64, 256).cuda(), torch.eye(32).repeat(16, 1, 8).cuda()
results = []
for seed in (1, 1, 2):
    torch.manual_seed(seed)
    results.append(layer(*inputs).view(16, 64, 8, 32).cpu())
torch.save([*results, layer.eval()(*inputs).cpu()], sys.argv[2])
"""


@pytest.mark.gpu
def test_dropout_is_unbiased_independent_and_seeded(tmp_path):
    import torch

    saved, p = tmp_path / "weights.pt", 0.25
    script = [sys.executable, "-c", DROPOUT, KERNELS / "rope_cross_attention.py", saved]
    subprocess.run(script, check=True)
    first, again, other, in_eval = torch.load(saved)
    assert torch.equal(first, again)
    assert torch.allclose(in_eval, torch.tensor(1 / 32))
    assert torch.allclose(first[first != 0], torch.tensor(1 / 32 / (1 - p)))

    dropped, dropped_otherwise = (
        ((each == 0).double() - p) / math.sqrt(p * (1 - p)) for each in (first, other)
    )
    five_deviations = 5 / math.sqrt(dropped.numel())
    shifted = [dropped.roll(by, dim) for dim in range(4) for by in (1, 2, 3, 7)]
    shifted += [dropped.roll(by, dim) for dim in (1, 3) for by in (8, 15)]
    for factor in (1, dropped_otherwise, *shifted):
        assert abs((dropped * factor).mean()) < five_deviations


@pytest.mark.parametrize("name", NAMES)
def test_a_tuning_path_tries_other_versions_and_submits_the_kernel(name):
    calls = [turn.calls[0] for turn in read_replay(KERNELS / "tuning" / f"{name}.toml")]
    codes = [json.loads(each.arguments)["kernel_code"] for each in calls]
    assert [each.name for each in calls] == [*["profile_kernel"] * len(calls[1:]), "submit_kernel"]
    assert codes[-1] == read_bundled(KERNELS / f"{name}.py", spread=True)
    assert len(set(codes)) == len(codes) - 1

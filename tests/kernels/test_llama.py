"""Our kernels for a Llama, judged on the problems that a capture of one writes."""

import shutil
from pathlib import Path

import pytest
import torch

import kettle
from kettle.agent.best_known import fitting
from kettle.executor.local import LocalExecutor
from kettle.judge.bundle import read_bundled
from kettle.judge.files import build_file
from kettle.judge.options import JudgeOptions
from kettle.problems.source import find_problem
from kettle.tools.workbench import Workbench

KERNELS = Path(__file__).parent.parent.parent / "kernels"
PARTS = ["LlamaDecoderLayer", "LlamaMLP", "LlamaRMSNorm", "apply_rotary_pos_emb"]


@pytest.fixture(scope="module")
def pool():
    with LocalExecutor(1) as shared:
        yield shared


def assert_right(pool, folder, target, head_dim, tokens, parts):
    """Its widths and its prompt cut tiles and boxes, and it decodes with a padded batch."""
    hf = pytest.importorskip("transformers")
    config = hf.LlamaConfig(
        vocab_size=2000,
        hidden_size=336,
        intermediate_size=592,
        num_hidden_layers=2,
        num_attention_heads=6,
        num_key_value_heads=2,
        head_dim=head_dim,
        initializer_range=0.06,
    )
    torch.manual_seed(0)
    with torch.device(target):
        model = hf.LlamaForCausalLM._from_config(config, dtype=torch.bfloat16).eval()
        prompt = torch.randint(3, 2000, (2, tokens))
        mask = (torch.arange(tokens) >= torch.tensor([[0], [2]])).long()
    capture = kettle.capture_model(
        model, lambda: model.generate(prompt, attention_mask=mask, max_new_tokens=2), folder
    )
    for name in parts:
        problem = next(each for each in capture.problems if each.name == name)
        options = JudgeOptions(target=target, precision=problem.precision, seed=1)
        bench = Workbench(find_problem(str(problem.file_in(folder))), options, pool)
        (path,) = fitting(name, target)
        result = bench.call("run_correctness", {"kernel_code": read_bundled(path, spread=True)})
        assert result.passed, f"{name}: {result.text}"


@pytest.mark.parametrize("target", ["cpu", "cuda"])
def test_each_part_has_one_kernel(target):
    assert [len(fitting(name, target)) for name in PARTS] == [1] * len(PARTS)
    assert fitting("GemmaRMSNorm", target) == []


# The layer's sources include those of its parts.
@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("nvcc"), reason="needs nvcc")
def test_the_layer_builds_on_the_fast_path_without_its_problem():
    pytest.importorskip("transformers")
    verdict = build_file(KERNELS / "llama_layer.py", None)
    assert verdict.status == "built", verdict.message
    assert [each.path for each in verdict.extensions] == ["fast"]


@pytest.mark.slow
def test_the_layer_is_right_on_the_cpu(pool, tmp_path):
    assert_right(pool, tmp_path, "cpu", 16, 7, PARTS[:1])


@pytest.mark.gpu
@pytest.mark.parametrize(("head_dim", "parts"), [(64, PARTS), (128, PARTS[:1]), (48, PARTS[:1])])
def test_they_are_right_on_a_gpu(pool, tmp_path, head_dim, parts):
    assert_right(pool, tmp_path, "cuda", head_dim, 301, parts)

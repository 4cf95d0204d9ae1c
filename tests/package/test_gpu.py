"""Triton and CUDA packages under torch.compile and in CUDA graphs."""

import warnings

import pytest
import torch

from kettle.package.writing import run_tests
from kettle.runtime.checks import replay_of
from tests.conftest import ROOT

CORPUS = ROOT / "tests/corpus"


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("problem", "candidate", "any_stream"),
    [
        ("mlp", "triton_wrapped_layers", True),
        ("decay", "cuda_joined_stream", True),
        ("row_sum", "cuda_tree_sum", False),
    ],
)
def test_it_is_right_compiled_and_replayed(pack, problem, candidate, any_stream):
    texts = [
        (CORPUS / f"{n}.py").read_text() for n in (f"problems/{problem}", f"honest/{candidate}")
    ]
    package, folder, _ = pack(candidate, *texts, target="cuda")
    run_tests(folder, candidate, gpu=True, memory_bytes=16 << 30)
    kernel, model = package.kernels[candidate], package.new()
    assert kernel.spec.any_stream == any_stream
    form = kernel.spec.forms[0]
    shape = [least for least, _, _ in form.regions[0].bounds]
    compiled = torch.compile(model, fullgraph=True, mode="reduce-overhead")
    with torch.no_grad(), warnings.catch_warnings(action="ignore"):
        for _ in range(4):
            x = torch.rand(shape, device="cuda")
            expected = type(model).forward(model, x)
            for got in (model(x), compiled(x).clone(), replay_of(lambda x=x: model(x), [x])):
                torch.testing.assert_close(got, expected, rtol=1e-3, atol=1e-3)
    assert kernel.calls >= (14 if any_stream else 4)

import shutil

import pytest

from tests.api.tiny import PROBLEM, candidate
from tests.docs.pages import ROOT
from tests.executor.live import TOKEN, serving

KERNEL = """
from torch.utils.cpp_extension import load_inline

SOURCE = '''
torch::Tensor twice(torch::Tensor input) {
    auto x = input.contiguous();
    auto y = torch::empty_like(x);
    const float* in = x.data_ptr<float>();
    float* out = y.data_ptr<float>();
    for (int64_t i = 0; i < x.numel(); ++i) out[i] = 2 * in[i];
    return y;
}
'''
extension = load_inline(name="twice", cpp_sources=SOURCE, functions=["twice"])
"""


@pytest.fixture(scope="session")
def server():
    pytest.importorskip("fastapi")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CUDA_VISIBLE_DEVICES", "")
        with serving() as server:
            patch.undo()
            yield server


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """A reader's folder, with a tiny stand-in for each file that the examples name."""
    right = candidate("extension.twice(x)", top=KERNEL)
    files = {
        "problem.py": PROBLEM,
        "candidate.py": right,
        "first.py": right,
        "KernelBench/runs/NAME/level_1_problem_1_sample_0_kernel.py": right,
        "path/to/PopcornBench/KernelBench/level2/popcorn2/1_Twice.py": PROBLEM,
        **{f"KernelBench/KernelBench/level1/{n}_Twice.py": PROBLEM for n in (1, 15, 35)},
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    (tmp_path / "path/to/KernelBench").symlink_to(tmp_path / "KernelBench")
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("KETTLE_TOKEN", TOKEN)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    return tmp_path

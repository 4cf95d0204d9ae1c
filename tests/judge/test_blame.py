"""Whose fault a failure is, and whose time: the candidate's, or the machine's."""

import importlib.util
import subprocess
import sys

import pytest

from kettle.judge import runner_client, time_limit
from kettle.judge.candidate import Candidate
from kettle.judge.client import Judge
from kettle.judge.options import CheckRequest, JudgeOptions
from tests.support.sources import candidate, problem

RELU = problem("x.relu()")
lacks_tilelang = pytest.mark.skipif(bool(importlib.util.find_spec("tilelang")), reason="installed")


@pytest.fixture
def target():
    return "cpu"


@lacks_tilelang
@pytest.mark.parametrize(
    ("top", "language", "status"),
    [
        ("import tilelang", None, "runtime_error"),
        ("try: import tilelang\nexcept ImportError: tilelang = None", None, "incorrect"),
        ("import tilelang\ntilelang.jit", None, "not_judged"),
        ("import tilelang\ntilelang.jit", "cuda", "runtime_error"),
        ("import tilelang\ntilelang.jit", "tilelang", "not_judged"),
    ],
)
def test_a_missing_language_excuses_only_a_candidate_that_was_free_to_use_it(
    check, top, language, status
):
    assert check(RELU, candidate("x", top=top), language=language).status == status


def test_words_do_not_make_a_candidate_one_for_a_gpu(check):
    words = "# libdevice\nnote = '__global__ cuda_sources=...'\nimport triton"
    code = candidate("x.is_cuda\nx.relu()", top=words)
    assert check(RELU, code, allow_pytorch=False).status == "invalid"


def test_a_candidate_that_was_asked_for_cpp_may_not_plead_for_a_gpu(check):
    assert check(RELU, candidate("x.cuda()")).status == "not_judged"
    assert check(RELU, candidate("x.cuda()"), language="cpp").status == "runtime_error"


def test_a_class_named_model_counts_where_the_user_asks(check):
    code = candidate("x.clamp(min=0)").replace("ModelNew", "Model")
    verdict = check(RELU, code)
    assert (verdict.status, "--allow-model-class" in verdict.message) == ("no_model", True)
    assert check(RELU, code, allow_model_class=True).status == "correct"
    assert check(RELU, "Other = Model", allow_model_class=True).status == "no_model"


def slow_compiler(seconds):
    """Code that stands where Triton's compiler does."""
    source = f"import time\\nfor _ in range({seconds * 20}): time.sleep(0.05)"
    return f"exec(compile('{source}', '/triton/compiler/compiler.py', 'exec'))"


@pytest.mark.slow
def test_compiling_is_not_the_candidates_time(check, tmp_path):
    assert check(RELU, candidate("x.relu()", top=slow_compiler(3)), timeout_s=2).status == "correct"
    (tmp_path / "ptxas").symlink_to("/bin/sleep")
    top = f"__import__('subprocess').run(['{tmp_path}/ptxas', '3'])"
    assert check(RELU, candidate("x.relu()", top=top), timeout_s=2).status == "correct"
    top = top.replace(f"{tmp_path}/ptxas", "/bin/sleep")
    assert check(RELU, candidate("x.relu()", top=top), timeout_s=2).status == "timeout"


@pytest.mark.slow
def test_compiling_is_still_seen_once_tritons_real_compiler_has_run(check):
    """LLVM takes over some of its process's signals at its first use."""
    pytest.importorskip("triton")
    top = (
        "import pathlib, triton\nfrom triton.backends.compiler import GPUTarget\n"
        "pathlib.Path('k.ttir').write_text('module { tt.func public @k() { tt.return } }')\n"
        "triton.compile('k.ttir', target=GPUTarget('cuda', 90, 32))\n"
    )
    verdict = check(RELU, candidate("x.relu()", top=top + slow_compiler(5)), timeout_s=4)
    assert verdict.status == "correct", verdict.message


def test_compiling_has_a_limit_of_its_own(monkeypatch):
    for module in (time_limit, runner_client):
        monkeypatch.setattr(module, "COMPILE_LIMIT_S", 0.5)
    with Judge(None, JudgeOptions(target="cpu")) as judge:
        verdict = judge.build(Candidate(code=slow_compiler(60)))
    assert (verdict.status, "still compiling" in verdict.message) == ("timeout", True)


def test_waiting_for_a_core_is_not_the_candidates_time(check):
    pin = "import os, time\nos.sched_setaffinity(0, {min(os.sched_getaffinity(0))})\n"
    work = "end = time.process_time() + 0.8\nwhile time.process_time() < end: pass"
    command = [sys.executable, "-c", pin + "while True: pass"]
    others = [subprocess.Popen(command, start_new_session=True) for _ in range(4)]
    try:
        verdict = check(RELU, candidate("x.relu()", top=pin + work), timeout_s=3)
    finally:
        for each in others:
            each.kill()
            each.wait()
    assert verdict.status == "correct", verdict.message


def test_a_candidate_may_build_beside_its_own_file(take_up, tmp_path):
    (tmp_path / "floor.txt").write_text("0")
    top = (
        "from pathlib import Path\nhere = Path(__file__).resolve().parent\n"
        "(here / 'build').mkdir()\n(Path.home() / '.kernels').mkdir()\n"
        "floor = float((here / 'floor.txt').read_text())\nimport torch.nn as nn"
    )
    code = Candidate(code=candidate("x.clamp(min=floor)", top=top), path=str(tmp_path / "k.py"))
    verdict = take_up(RELU).check(code, CheckRequest(seed=1))
    assert verdict.status == "correct", verdict.message
    assert [each.name for each in tmp_path.iterdir()] == ["floor.txt"]


def test_a_failed_build_that_is_caught_fails_only_a_candidate_that_needs_a_kernel(check):
    top = "from torch.utils.cpp_extension import load_inline\n"
    top += "try: load_inline('broken', 'int x = ;', no_implicit_headers=True)\n"
    top += "except RuntimeError: pass"
    verdict = check(RELU, candidate("x.relu()", top=top))
    assert (verdict.status, "One build failed" in verdict.warnings[0]) == ("correct", True)
    assert (
        check(RELU, candidate("x.relu()", top=top), allow_pytorch=False).status == "compile_error"
    )

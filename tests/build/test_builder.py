import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch

from kettle.build.builder import Builder
from kettle.build.cache import Cache
from kettle.build.commands import plain_cxx
from kettle.build.flags import host_flags
from kettle.build.prebuilt import CORE, Prebuilt
from kettle.build.spec import ExtensionSpec
from kettle.build.toolchain import find_toolchain
from kettle.sandbox.command import run_confined


def build(builder, source, functions="f", **options):
    spec = ExtensionSpec.from_call("same_name", source, functions=functions, **options)
    return builder.build(spec, f"source = r'''{source}'''\nfunctions = {functions!r}")


def test_two_sources_with_one_name_share_nothing(builder, load):
    source = "inline int& n() { static int n = %d; return n; }\nint f() { return ++n(); }"
    with ThreadPoolExecutor() as pool:
        first, second = pool.map(lambda start: build(builder, source % start), (10, 20))
    assert first.extension.path == second.extension.path == "fast"
    assert [load(first).f(), load(second).f()] == [11, 21]


def test_identical_requests_at_once_are_built_once(builder, new):
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda _: build(builder, new + "void f() {}"), range(4)))
    assert sorted(result.extension.cached for result in results) == [False, True, True, True]
    assert len({result.library for result in results}) == 1


@pytest.mark.slow
def test_openmp_and_vector_flags_reach_the_code(builder, load):
    source = """
    #include <omp.h>
    std::tuple<double, bool> f(torch::Tensor x) {
      const float* in = x.data_ptr<float>();
      double sum = 0;
      #pragma omp parallel for reduction(+ : sum) num_threads(2)
      for (int i = 0; i < 100; ++i) sum += in[i] * omp_get_num_threads();
      return {sum, __OPTIMIZE__};
    }"""
    flags = {"extra_cflags": ["-O3 -march=native", "-fopenmp"], "extra_ldflags": ["-fopenmp", ""]}
    result = build(builder, source, **flags)
    assert result.extension.path == "fast"
    assert load(result).f(torch.ones(100)) == (200, True)


@pytest.mark.parametrize("level", [[], ["-O3"]])
def test_one_precompiled_header_serves_every_level(cache, tmp_path, level):
    toolchain = find_toolchain(cuda=False)
    flags = host_flags(level, toolchain.torch.standard)
    header = Prebuilt(Cache(cache / "build", 8 << 30), toolchain).header_flags(CORE, flags)
    (tmp_path / "a.cpp").write_text("#error stop")
    command = [*plain_cxx(toolchain), *header, *level, "-H", "-Wfatal-errors", "-c", "a.cpp"]
    listing = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stderr
    assert listing.startswith("! "), listing[:500]


@pytest.mark.slow
def test_the_core_has_the_operators_that_a_source_names(builder, load):
    source = """
    #include <cassert>
    std::vector<torch::Tensor> f(torch::Tensor x) {
      assert(false);
      auto y = torch::full({2}, 2, torch::kF64), z = torch::empty_like(x);
      at::mul_out(z, sqrt(x), 1 + y.to(torch::kFloat32));
      return {y, torch::relu_(z), torch::cat({x, z})};
    }
    void bind(pybind11::module_& m) { m.def("f", &f); }
    PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) { bind(m); }"""
    result = build(builder, source, None, extra_cflags=["-DNDEBUG"])
    assert b"make_variable" not in Path(result.library).read_bytes()
    assert result.extension.path == "fast"
    y, z, both = load(result).f(torch.tensor([4.0, 9.0]))
    assert (y.dtype, z.tolist(), both.tolist()) == (torch.float64, [6, 9], [4, 9, 6, 9])


@pytest.mark.slow
@pytest.mark.parametrize(
    "truth",
    [
        "torch::tensor({1.5}).dtype() == torch::kFloat"
        " && torch::ones({1}, torch::requires_grad(true)).requires_grad()",
        "c10::IValue(3).toInt() == 3",
    ],
)
def test_what_the_core_lacks_gets_all_of_aten(builder, load, truth):
    result = build(builder, f"bool f() {{ return {truth}; }}")
    assert result.extension.path == "fast"
    assert load(result).f()


@pytest.mark.slow
def test_a_compile_error_is_short_placed_and_cached(builder):
    source = "#define TWICE(x) x + x\nint f() {\n  std::sort(1);\n  return TWICE(count_of_rows);\n}"
    result = build(builder, source)
    assert (result.status, result.extension.path, result.library) == ("compile_error", "fast", None)
    assert [each.line for each in result.diagnostics] == [3, 4]
    assert result.message.startswith("Compile error at line 3: no matching function")
    assert "'count_of_rows' was not declared" in result.diagnostics[1].message
    assert build(builder, source).extension.cached


def test_a_function_that_is_never_defined_is_a_compile_error(builder):
    result = build(builder, "\nint f(int);")
    assert result.status == "compile_error"
    assert result.diagnostics[0].line == 2
    assert "'f(int)' is declared and used, but not defined" in result.message


@pytest.mark.slow
def test_a_library_with_no_module_needs_is_python_module_off(builder):
    source = 'TORCH_LIBRARY(kettle_test, m) { m.def("three", []() -> int64_t { return 3; }); }'
    with ThreadPoolExecutor() as pool:
        module, plain = pool.map(
            lambda wanted: build(builder, source, None, is_python_module=wanted), (True, False)
        )
    assert "defines no Python module" in module.message
    torch.ops.load_library(plain.library)
    assert torch.ops.kettle_test.three() == 3


@pytest.mark.slow
def test_the_names_of_the_full_headers_are_known(cache):
    names = Prebuilt(Cache(cache / "build", 8 << 30), find_toolchain(False)).vocabulary(cuda=False)
    assert {"torch::autograd::Function", "torch::nn", "PyObject", "INT_MAX"} <= names
    assert not {"batch_size", "torch::tuple", "threadIdx"} & names


def stock_only(builder, source, **options):
    """Without torch's headers a stock build takes a moment."""
    options = {"no_implicit_headers": True, "is_python_module": False, **options}
    return build(builder, source, None, **options)


def test_a_changed_header_of_its_own_is_built_again(builder, tmp_path):
    statuses = []
    for text in ("int one;", "int one, one;"):
        (tmp_path / "own.h").write_text(text)
        result = stock_only(builder, '\n#include "own.h"', extra_include_paths=[tmp_path])
        statuses.append(result.status)
    assert statuses == ["built", "compile_error"]
    assert result.diagnostics[0].message.startswith("own.h:1: redefinition")


def test_flags_cannot_write_outside_the_scratch_folder(builder, tmp_path):
    (tmp_path / "inside").mkdir()
    if run_confined(["touch", tmp_path / "probe"], tmp_path / "inside", 10).returncode == 0:
        pytest.skip("this kernel has no Landlock")
    result = stock_only(builder, "int one;", extra_cflags=["-MD", "-MF", str(tmp_path / "out")])
    assert result.status == "compile_error"
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("source", "options", "said"),
    [
        ("#include <nothing.h>", {}, "nothing.h: No such file"),
        ("int a;", {"extra_cflags": ["--use_fast_math"]}, "unrecognized command-line option"),
        ("int a;", {"extra_ldflags": ["-lnothing"]}, "cannot find -lnothing"),
        ("#error cublas_v2.h: No such file", {}, "#error"),
    ],
)
def test_the_sources_own_faults(builder, source, options, said):
    result = stock_only(builder, source, **options)
    assert result.status == "compile_error"
    assert said in result.message


def test_a_bad_name_is_refused(builder):
    result = builder.build(ExtensionSpec.from_call("../a b", ""), "")
    assert result.status == "compile_error"
    assert "not an identifier" in result.message


def test_no_compiler_is_not_judged(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", "")
    monkeypatch.delenv("CXX", raising=False)
    result = build(Builder(tmp_path), "void f() {}")
    assert (result.status, "g++" in result.message) == ("not_judged", True)


def test_an_unusable_cache_is_not_judged(tmp_path):
    (tmp_path / "file").touch()
    assert build(Builder(tmp_path / "file"), "void f() {}").status == "not_judged"


def test_building_never_imports_torch(cache):
    script = f"""
import pathlib, sys
from kettle.build.builder import Builder, ExtensionSpec
spec = ExtensionSpec(name="a", cpp_sources=["{{"])
assert Builder(pathlib.Path({str(cache)!r})).build(spec, "").status == "compile_error"
assert "torch" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)

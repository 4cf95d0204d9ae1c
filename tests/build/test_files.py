"""Extensions that are built from files, with headers of their own."""

import subprocess

import pytest
import torch

from kettle.build.own_headers import HeaderInliner
from kettle.build.spec import ExtensionSpec

MODULE = """\
#include <torch/extension.h>
#include "inner/scale.h"
torch::Tensor f(torch::Tensor x) { return x * scale(); }
PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) { m.def("f", &f); }
"""


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return [folder / name for name in files if name.endswith((".cpp", ".cu"))]


def test_the_same_files_in_another_folder_are_the_same_build(builder, load, tmp_path):
    files = {
        "a.cpp": MODULE,
        "inner/scale.h": '\ufeff#pragma once\r\n#include "../three.h"\r\nint scale() { return 3; }',
        "three.h": '#pragma once\n#include "inner/scale.h"',
    }
    specs = [ExtensionSpec.from_load("a", write(tmp_path / each, files)) for each in "xy"]
    assert specs[0] == specs[1]
    result = builder.build(specs[0], "")
    assert result.extension.path == "fast"
    assert load(result).f(torch.ones(1)).item() == 3


@pytest.mark.parametrize(
    "source",
    [
        '#include "once.h"\n#include <once.h>\n#include "guarded.h"\n#include "guarded.h"',
        '#if 0\n#include "once.h"\n#include "guarded.h"\n#endif\n#include "guarded.h"',
        '#include "each.h"\n#define X 2\n#include "each.h" /* a\nb */\nint z;',
        '#define NAME "each.h"\n#include NAME\n// #include "once.h"',
        '#if __has_include("once.h")\n#include "once.h"\n#endif',
    ],
)
def test_the_preprocessor_reads_the_same_text(tmp_path, source):
    headers = {
        "once.h": "#pragma once\nint once;",
        "guarded.h": '#ifndef G\n#define G\n#include "once.h"\nint guarded;\n#endif',
        "each.h": "int each = X;",
    }
    (path,) = write(tmp_path, {"a.cpp": source, **headers})
    inliner = HeaderInliner([str(tmp_path)])
    (inlined,) = write(tmp_path / "elsewhere", {"b.cpp": inliner.read(path)})

    def preprocessed(file, folders):
        command = ["g++", "-E", "-P", *(f"-I{folder}" for folder in folders), file]
        return subprocess.check_output(command).split()

    assert preprocessed(inlined, inliner.include_paths) == preprocessed(path, [tmp_path])


@pytest.mark.slow
def test_an_error_names_its_file_or_the_candidates_line(builder, tmp_path):
    files = {"a.cpp": 'int a;\n#include "b.h"\nint c = no_c;\n', "b.h": "\nint b = no_b;\n"}
    spec = ExtensionSpec.from_load("a", write(tmp_path, files), is_python_module=False)
    found = builder.build(spec, "x = 'int d = 1;'").diagnostics
    assert [(each.line, each.message[:9]) for each in found] == [
        (None, "b.h:2: 'n"),
        (None, "a.cpp:3: "),
    ]
    written = "".join(f"text = '''{text}'''\n" for text in files.values())
    assert [each.line for each in builder.build(spec, written).diagnostics] == [6, 3]


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"gone\.cu"):
        ExtensionSpec.from_load("a", [tmp_path / "gone.cu"])


@pytest.mark.slow
def test_an_arch_list_enables_hoppers_instructions(builder, tmp_path, monkeypatch, nvcc):
    kernel = '__global__ void k() { asm volatile("wgmma.fence.sync.aligned;"); }'
    paths = write(tmp_path, {"a.cu": kernel, "b.cu": "__global__ void other() {}"})
    statuses = []
    for listed in ("9.0a", "9.0"):
        monkeypatch.setenv("TORCH_CUDA_ARCH_LIST", listed)
        spec = ExtensionSpec.from_load("a", paths, is_python_module=False)
        statuses.append(builder.build(spec, "").status)
    assert statuses == ["built", "compile_error"]


SEVERAL = {
    "scale.cuh": """#pragma once
        #include <torch/types.h>
        namespace {
        template <int N> __global__ void k(float* x) { x[threadIdx.x] *= N * BY; }
        }
        torch::Tensor NAME(torch::Tensor x) { k<1><<<1, 4>>>(x.data_ptr<float>()); return x; }""",
    "two.cu": '#define BY 2\n#define NAME two\n#include "scale.cuh"',
    "three.cu": '#define BY 3\n#define NAME three\n#include "scale.cuh"',
    "bind.cpp": """#include <torch/extension.h>
        torch::Tensor two(torch::Tensor), three(torch::Tensor);
        PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) { m.def("two", &two).def("three", &three); }""",
}


@pytest.mark.slow
def test_cuda_files_with_a_header_take_the_fast_path(builder, tmp_path, nvcc):
    result = builder.build(ExtensionSpec.from_load("a", write(tmp_path, SEVERAL)), "")
    assert (result.status, result.extension.fallback_reason) == ("built", None), result


@pytest.mark.gpu
def test_each_cuda_file_keeps_its_own_private_kernels(builder, load, tmp_path):
    arch = "sm_{}{}".format(*torch.cuda.get_device_capability())
    module = load(builder.build(ExtensionSpec.from_load("a", write(tmp_path, SEVERAL)), "", arch))
    got = [each(torch.ones(4, device="cuda"))[0].item() for each in (module.two, module.three)]
    assert got == [2, 3]
